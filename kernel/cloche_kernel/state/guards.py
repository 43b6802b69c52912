"""Bounds the code that runs while variables are loaded: it may neither hang nor change files.

These guard against accidents, such as a __setstate__ that opens its log with "w". They are no security boundary.
"""

import errno
import functools
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_TICK_S = 0.25
_PATIENCE_S, _LEAST_PATIENCE_S = 5.0, 2.0
# Large libraries take long to import, the more so from a cold disk.
_IMPORT_PATIENCE_S = 60.0

_CHANGING_FLAGS = os.O_WRONLY | os.O_TRUNC | os.O_CREAT | os.O_APPEND
# For each audit event that changes files, the positions of its arguments that name them.
_CHANGED_ARGUMENTS = {
    **dict.fromkeys(("os.remove", "os.rmdir", "os.mkdir", "os.truncate", "shutil.rmtree"), (0,)),
    **dict.fromkeys(("os.chmod", "os.chown", "os.utime"), (0,)),
    "os.rename": (0, 1),
    "os.link": (1,),
    "os.symlink": (1,),
}
# Libraries write here as they are imported.
_UNPROTECTED = ("/dev/", "/proc/", "/var/cache/")


class Stalled(BaseException):
    """No Exception, so that the stalled code's own handlers let it pass."""


class StallGuard:
    """While it is entered, `call` raises Stalled once `progress` has not changed for some seconds."""

    def __init__(self, progress: Callable[[], int]) -> None:
        self._progress = progress
        self._last_progress = -1
        self._patience_s = _PATIENCE_S
        self._idle_s = 0.0
        self._armed = False

    def __enter__(self) -> None:
        self._previous_handler = signal.signal(signal.SIGALRM, self._tick)
        signal.setitimer(signal.ITIMER_REAL, _TICK_S, _TICK_S)

    def __exit__(self, *_failure: object) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, self._previous_handler or signal.SIG_DFL)

    def call(self, function: Callable[[], object]) -> object:
        self._idle_s, self._armed = 0.0, True
        try:
            return function()
        finally:
            self._armed = False

    def _tick(self, _number: int, frame: FrameType | None) -> None:
        progress = self._progress()
        if progress != self._last_progress:
            self._last_progress, self._idle_s = progress, 0.0
        self._idle_s += _TICK_S * (self._patience_s / _IMPORT_PATIENCE_S if _is_importing(frame) else 1)
        if self._armed and self._idle_s > self._patience_s:
            self._patience_s = _LEAST_PATIENCE_S
            raise Stalled("loading it took too long")


def _is_importing(frame: FrameType | None) -> bool:
    while frame is not None and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None


class _FileGuard:
    def __init__(self) -> None:
        self.active = False
        self._scratch: set[str] = set()

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self.active:
            return
        if event == "open":
            path, mode, flags = arguments
            if flags & os.O_EXCL and mode is None and not isinstance(path, int):
                # How tempfile makes its files, and tries its folder.
                self._scratch.add(_absolute(path))
            elif flags & _CHANGING_FLAGS:
                self._refuse(path)
        for position in _CHANGED_ARGUMENTS.get(event, ()):
            self._refuse(arguments[position])

    def _refuse(self, target: Any) -> None:
        if isinstance(target, int):
            return
        path = _absolute(target)
        if not (path in self._scratch or path.startswith(_UNPROTECTED) or "/__pycache__" in path):
            raise PermissionError(errno.EPERM, f"restoring variables may not change {path}")


def _absolute(path: Any) -> str:
    return os.path.abspath(os.fsdecode(path))


@functools.cache
def _installed_file_guard() -> _FileGuard:
    # An audit hook can never be removed and slows some calls, so only a kernel that needs one gets it.
    guard = _FileGuard()
    sys.addaudithook(guard.audit)
    return guard


@contextmanager
def files_protected() -> Iterator[None]:
    guard = _installed_file_guard()
    guard.active = True
    try:
        yield
    finally:
        guard.active = False
