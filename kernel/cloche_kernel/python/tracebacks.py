"""Describes an exception by the user's own code."""

import itertools
import os
import sys
from traceback import StackSummary, TracebackException

import cloche_kernel
from cloche_kernel.python.cells import FILENAME_PREFIX
from cloche_kernel.scripts.workspace_modules import is_installed

_KERNEL_FOLDER = os.path.dirname(os.path.dirname(cloche_kernel.__file__)) + "/"
_MACHINERY = ("IPython", "importlib", "decorator")


class ErrorReport:
    """Holds no frame, so it keeps none of their variables alive."""

    def __init__(self, error: BaseException) -> None:
        self._summary = TracebackException.from_exception(error, lookup_lines=False, compact=True)
        # Unlike str(error), the summary survives a broken __str__.
        self.value = str(self._summary)
        self.traceback = self._format(_UserFrames)

    def full_traceback(self) -> str:
        return self._format(StackSummary)

    def _format(self, style: type[StackSummary]) -> str:
        pending = [self._summary]
        while pending:
            link = pending.pop()
            link.stack = style(link.stack)
            pending += [other for other in (link.__cause__, link.__context__, *(link.exceptions or [])) if other]
        return "".join(self._summary.format())


class _UserFrames(StackSummary):
    """Prints each run of frames inside libraries as one line."""

    def format(self, **_options: object) -> list[str]:
        lines = []
        shown = [frame for frame in self if not _is_machinery(frame.filename)]
        for inside_library, group in itertools.groupby(shown, lambda frame: bool(_library_of(frame.filename))):
            frames = StackSummary(group)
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
