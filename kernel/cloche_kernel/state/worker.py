"""Runs the pickling in a child process, so that a variable that hangs or crashes it costs that variable only.

A signal handler would not do: a loop in C never runs it, and neither does a wait for threads that the fork lacks.
"""

import ctypes
import gc
import json
import mmap
import os
import select
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

_TICK_MS = 100
_LONGEST_ENTRY_S = 120
_PR_SET_PDEATHSIG = 1
_libc = ctypes.PyDLL(None)
# Fork handlers would reseed `random`, run the user's code, and wait for threads that an earlier fork left behind.
_fork = getattr(_libc, "_Fork", None) or _libc.fork

NO_ENTRY = -1


class Progress(ctypes.Structure):
    """Lives in memory that the worker shares with its parent."""

    entry: int
    beats: int
    written: int
    writing: bool
    _fields_ = (
        ("entry", ctypes.c_int64),
        ("beats", ctypes.c_int64),
        ("written", ctypes.c_int64),
        ("writing", ctypes.c_bool),
    )


class WorkerLost(Exception):
    """Its message says what became of the entry that the worker was at."""


def shared_progress() -> Progress:
    return Progress.from_buffer(mmap.mmap(-1, ctypes.sizeof(Progress)))


def run_in_worker(work: Callable[[], Any], progress: Progress, patience_s: float) -> Any:
    """Returns what `work` does, through JSON. The worker is ended if it makes no progress for `patience_s`."""
    # A collection would copy every page that it visits, and its finalizers could delete the kernel's files.
    gc.disable()
    progress.entry = NO_ENTRY
    reader, writer = os.pipe()
    pid = _fork()
    if pid == 0:
        os.close(reader)
        _be_worker(work, writer)
    os.close(writer)
    if pid < 0:
        os.close(reader)
        # At the limit of processes, saving without this protection is better than not saving.
        return work()
    with open(reader, "rb") as replies:
        try:
            _watch(reader, progress, patience_s)
            reply = replies.readline()
        except BaseException:
            os.kill(pid, signal.SIGKILL)
            _reap(pid)
            raise
    if not reply.endswith(b"\n"):
        raise WorkerLost(f"saving it ended the process ({_reap(pid)})")
    # It is not waited for: freeing its memory takes milliseconds, and this process is about to be thrown away too.
    outcome = json.loads(reply)
    if "error" in outcome:
        raise OSError(outcome["error"])
    return outcome["result"]


def _be_worker(work: Callable[[], Any], writer: int) -> NoReturn:
    try:
        _libc.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
        with suppress(OSError):
            nowhere = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nowhere, 1)
            os.dup2(nowhere, 2)
            # If memory runs out, this is the process that can be spared.
            os.write(os.open("/proc/self/oom_score_adj", os.O_WRONLY), b"1000")
        try:
            outcome = {"result": work()}
        except Exception as error:
            outcome = {"error": f"{type(error).__name__}: {error}"}
        with open(writer, "wb") as replies:
            replies.write(json.dumps(outcome).encode() + b"\n")
    finally:
        os._exit(0)


def _watch(reader: int, progress: Progress, patience_s: float) -> None:
    """Returns once the worker has answered or died. Counts ticks, since the clock runs on in a paused sandbox."""
    answered = select.poll()
    answered.register(reader, select.POLLIN)
    entry = beats = None
    entry_ms = idle_ms = 0
    while not answered.poll(_TICK_MS):
        if progress.writing or progress.entry == NO_ENTRY:
            continue
        entry_ms = entry_ms + _TICK_MS if progress.entry == entry else 0
        idle_ms = idle_ms + _TICK_MS if (progress.entry, progress.beats) == (entry, beats) else 0
        entry, beats = progress.entry, progress.beats
        if idle_ms >= patience_s * 1000 or entry_ms >= _LONGEST_ENTRY_S * 1000:
            raise WorkerLost("saving it took too long")


def _reap(pid: int) -> str:
    try:
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    except ChildProcessError:
        return "cause unknown"  # The code ignores SIGCHLD.
    if code == -signal.SIGKILL:
        return "out of memory"
    return signal.strsignal(-code) or f"signal {-code}" if code < 0 else f"exit status {code}"
