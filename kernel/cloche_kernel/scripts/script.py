"""Surrounds each cell with what a script gets from having a process of its own."""

import ctypes
import io
import os
import sys
import warnings
from collections.abc import Coroutine
from contextlib import suppress
from types import ModuleType
from typing import Any, NoReturn

from cloche_kernel.output import Output
from cloche_kernel.patching import when_imported
from cloche_kernel.python.tracebacks import ErrorReport
from cloche_kernel.scripts import class_sources, commands, renames, spawning
from cloche_kernel.scripts.event_loop import EventLoop
from cloche_kernel.scripts.log_setup import LogSetup
from cloche_kernel.scripts.workspace_modules import WorkspaceModules

# By identity, because hashing a variable's class would run its metaclass's code.
_WRITABLE_FILE_TYPES = frozenset(map(id, (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)))
_flush_c_streams = ctypes.CDLL(None).fflush


class Script:
    def __init__(self, module: ModuleType, output: Output) -> None:
        self._namespace = vars(module)
        self._output = output
        self._filename = ""
        self._modules = WorkspaceModules()
        self._event_loop = EventLoop()
        self._log_setup = LogSetup()
        sys.stdout, sys.stderr = output.stdout, output.stderr
        # The originals own no descriptor, so nothing is closed when they go.
        vars(sys).update(__stdout__=output.stdout, __stderr__=output.stderr)
        class_sources.install()
        commands.install()
        renames.install()
        when_imported("multiprocessing", spawning.allow_new_start_method)
        when_imported("multiprocessing.spawn", lambda spawn: spawning.install(spawn, module))

    def start_in(self, folder: str) -> None:
        # No such file exists. Scripts use the name to find their own folder.
        self._filename = self._namespace["__file__"] = os.path.join(folder, "cell.py")
        sys.argv = [self._filename]
        self._modules.start_in(folder)
        if process := sys.modules.get("multiprocessing.process"):
            vars(process)["ORIGINAL_DIR"] = folder

    def begin_cell(self) -> None:
        self._namespace.setdefault("__file__", self._filename)
        self._log_setup.begin_cell()
        # Forgets which warnings were shown. That goes by line number, which says nothing across cells.
        vars(warnings)["_filters_mutated"]()

    def forget_edited_modules(self) -> None:
        self._modules.forget_edited()

    def await_at_top_level(self, coroutine: Coroutine[Any, Any, object]) -> object:
        return self._event_loop.complete(coroutine)

    def flush_files(self) -> None:
        """Flushes the files that a script would leave to its exit."""
        files = [value for value in list(self._namespace.values()) if id(type(value)) in _WRITABLE_FILE_TYPES]
        for file in files:
            with suppress(OSError, ValueError):
                # A pipe may have no reader, and flushing it would block.
                if file.seekable():
                    file.flush()
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        _flush_c_streams(None)

    def end_cell(self) -> None:
        """Gives the next cell working standard streams, whatever this one did to them."""
        # First, because a replacement that is discarded here may close its descriptor.
        sys.stdout, sys.stderr = self._output.stdout, self._output.stderr
        for descriptor, pipe in self._output.pipes.items():
            os.dup2(pipe, descriptor)
        try:
            os.get_inheritable(0)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
        if sys.stdin is None or getattr(sys.stdin, "closed", False):
            sys.stdin = open(0, encoding="utf-8", closefd=False)  # noqa: SIM115

    def exit_child(self, failure: BaseException | None) -> NoReturn:
        """Ends a process that the cell forked and that has reached the cell's end."""
        status = 1
        try:
            if failure is None:
                status = 0
            elif not isinstance(failure, SystemExit):
                sys.stderr.write(ErrorReport(failure).traceback)
            elif failure.code is None or isinstance(failure.code, int):
                status = (failure.code or 0) & 0xFF
            else:
                print(failure.code, file=sys.stderr)
            self.flush_files()
        finally:
            os._exit(status)
