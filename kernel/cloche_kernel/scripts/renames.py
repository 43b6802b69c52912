"""Hides that the workspace's two names and /tmp are separate mounts, between which Linux refuses to rename."""

import errno
import os
import shutil
import tempfile
from contextlib import suppress
from typing import Any

from cloche_kernel.patching import Function, wraps_function

_WORKSPACE = "/home/user"
_WORKSPACE_ALIAS = "/mnt/data"


def install() -> None:
    for name in ("rename", "replace", "link"):
        original = getattr(os, name)
        replacement = wraps_function(os, name)(_across_mounts)
        for features in (os.supports_dir_fd, os.supports_follow_symlinks):
            if original in features:
                features.add(replacement)


def _across_mounts(operation: Function, src: Any, dst: Any, **options: Any) -> None:
    try:
        operation(src, dst, **options)
        return
    except OSError as error:
        if error.errno != errno.EXDEV or any(options.get(name) is not None for name in ("src_dir_fd", "dst_dir_fd")):
            raise
    source, destination = _without_alias(src), _without_alias(dst)
    try:
        operation(source, destination, **options)
        return
    except OSError as error:
        if error.errno != errno.EXDEV or operation.__name__ == "link":
            raise
        # shutil.move copies anything else by itself when it sees this error.
        if os.path.islink(source) or not os.path.isfile(source) or not os.access(os.path.dirname(source), os.W_OK):
            raise
    _move_by_copying(source, destination)


def _without_alias(path: Any) -> str:
    folder, name = os.path.split(os.fsdecode(path).rstrip("/"))
    folder = os.path.realpath(folder)
    if f"{folder}/".startswith(f"{_WORKSPACE_ALIAS}/"):
        folder = _WORKSPACE + folder.removeprefix(_WORKSPACE_ALIAS)
    return os.path.join(folder, name)


def _move_by_copying(source: str, destination: str) -> None:
    """The destination still changes in one step."""
    descriptor, copy = tempfile.mkstemp(dir=os.path.dirname(destination))
    os.close(descriptor)
    try:
        shutil.copy2(source, copy)
        os.replace(copy, destination)
    except BaseException:
        with suppress(OSError):
            os.unlink(copy)
        raise
    os.unlink(source)
