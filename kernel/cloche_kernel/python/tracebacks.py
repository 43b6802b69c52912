"""Describes an exception by the user's own code."""

import itertools
import os
import sys
import traceback
from dataclasses import dataclass

import cloche_kernel
from cloche_kernel.python.cells import FILENAME_PREFIX
from cloche_kernel.scripts.workspace_modules import is_installed

_KERNEL_FOLDER = os.path.dirname(os.path.dirname(cloche_kernel.__file__)) + "/"
_MACHINERY = ("IPython", "importlib", "decorator")


@dataclass(frozen=True, slots=True)
class ErrorReport:
    name: str
    value: str
    traceback: str


def describe(error: BaseException) -> ErrorReport:
    summary = traceback.TracebackException.from_exception(error, lookup_lines=False, compact=True)
    pending = [summary]
    while pending:
        link = pending.pop()
        link.stack = _UserFrames(frame for frame in link.stack if not _is_machinery(frame.filename))
        pending += filter(None, [link.__cause__, link.__context__, *(link.exceptions or [])])
    # Unlike str(error), the summary survives a broken __str__.
    return ErrorReport(type(error).__name__, str(summary), "".join(summary.format()))


def describe_fully(error: BaseException) -> traceback.TracebackException:
    """Every frame, without keeping the frames' variables alive."""
    return traceback.TracebackException.from_exception(error, lookup_lines=False, compact=True)


class _UserFrames(traceback.StackSummary):
    """Prints each run of frames inside libraries as one line."""

    def format(self, **_options: object) -> list[str]:
        lines = []
        for inside_library, group in itertools.groupby(self, lambda frame: bool(_library_of(frame.filename))):
            frames = traceback.StackSummary(group)
            if inside_library:
                names = ", ".join(dict.fromkeys(_library_of(frame.filename) for frame in frames))
                lines.append(f"  [{len(frames)} {'frame' if len(frames) == 1 else 'frames'} in {names}]\n")
            else:
                lines += frames.format()
        return lines


def _is_machinery(filename: str) -> bool:
    return filename.startswith(_KERNEL_FOLDER) or _library_of(filename) in _MACHINERY


def _library_of(filename: str) -> str:
    """The top-level module that a file belongs to, or nothing if the file is the user's."""
    if filename.startswith(FILENAME_PREFIX):
        return ""
    if filename.startswith("<frozen "):
        return filename.removeprefix("<frozen ").removesuffix(">").partition(".")[0]
    if filename.endswith((".pyx", ".pxi", ".pxd")) and not filename.startswith("/"):
        return filename.partition("/")[0]
    if not is_installed(filename):
        return ""
    root = max((entry for entry in sys.path if entry and filename.startswith(entry + "/")), key=len, default=None)
    relative = os.path.basename(filename) if root is None else filename[len(root) + 1 :]
    return relative.partition("/")[0].removesuffix(".py")
