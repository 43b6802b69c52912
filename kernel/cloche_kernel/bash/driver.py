"""Runs cells in one shell. When a cell ends that shell, another takes over its variables, functions and folder."""

import os
import select
import shlex
import signal
import sys
import time
from collections.abc import Mapping

from cloche_kernel.channel import Channel
from cloche_kernel.process_tree import children_by_parent, kill_tree

_SESSION = os.path.join(os.path.dirname(__file__), "session.sh")
_WAKE_DESCRIPTOR, _STATUS_DESCRIPTOR = 210, 211
# One line, so that the line numbers in the shell's messages are the cell's own. The redirections hide the driver's
# descriptors from the cell, and undo an `exec >file` when it ends.
_LOOP = (
    f"source {shlex.quote(_SESSION)}; "
    '{ source "$__cloche_request"; } 2>/dev/null; '
    "while { __cloche_next_cell; } 2>/dev/null; do "
    'builtin eval -- "$__cloche_code" >&212 2>&213 210<&- 211>&- 212>&- 213>&-; done'
)
_COMPLETE_STATE = b"# complete\n"
# Half of what the agent allows, so that a command that ignores the interrupt does not cost the kernel.
_INTERRUPT_GRACE_S = 1.0


class _MemoryFile:
    """A file that the shell opens by path, and that works on a full disk."""

    def __init__(self, name: str) -> None:
        self._descriptor = os.memfd_create(name)
        self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"

    def read(self) -> bytes:
        with open(self.path, "rb") as file:
            return file.read()

    def write(self, content: bytes) -> None:
        with open(self.path, "wb") as file:
            file.write(content)


class _Pipe:
    def __init__(self) -> None:
        self.reader, self.writer = os.pipe()

    def drain(self, wait_s: float = 0) -> bytes:
        return os.read(self.reader, 1 << 16) if select.select([self.reader], [], [], wait_s)[0] else b""


class _Session:
    def __init__(self) -> None:
        self._request, self._state = _MemoryFile("request"), _MemoryFile("state")
        self._last_state = b""
        self._pid = -1
        self._wake_shell, self._statuses, self._signals = _Pipe(), _Pipe(), _Pipe()
        os.set_blocking(self._signals.writer, False)
        signal.set_wakeup_fd(self._signals.writer, warn_on_full_buffer=False)
        for number in (signal.SIGINT, signal.SIGCHLD):
            signal.signal(number, lambda _number, _frame: None)
        self._start_shell()

    def ignore_interrupts_until(self, descriptor: int) -> None:
        """Returns once the descriptor is readable. A signal that comes with a request is meant for that request."""
        while descriptor not in select.select([descriptor, self._signals.reader], [], [])[0]:
            self._signals.drain()

    def run(self, code: str, variables: Mapping[str, str]) -> int | None:
        """Returns the cell's status, or None if it was interrupted."""
        if self._exit_status() is not None:
            self._start_shell()
        lines = [f"__cloche_override {shlex.quote(name)} {shlex.quote(value)}" for name, value in variables.items()]
        lines.append(f"__cloche_code={shlex.quote(code)}")
        self._request.write("\n".join(lines).replace("\0", "").encode("utf-8", "replace"))
        earlier_jobs = children_by_parent().get(self._pid, [])
        os.write(self._wake_shell.writer, b"\n")

        kill_at: float | None = None
        while (status := self._reported_status()) is None and (status := self._exit_status()) is None:
            select.select([self._signals.reader, self._statuses.reader], [], [], None if kill_at is None else 0.05)
            if signal.SIGINT in self._signals.drain() and kill_at is None:
                kill_at = time.monotonic() + _INTERRUPT_GRACE_S
                kill_tree(self._pid, signal.SIGINT, spare=earlier_jobs)
            elif kill_at is not None and time.monotonic() > kill_at:
                kill_tree(self._pid, spare=earlier_jobs)

        # A shell that was killed, or replaced by exec, has left the state of the cell before.
        if (state := self._state.read()).endswith(_COMPLETE_STATE):
            self._last_state = state
        # Not left to the next run: if that were interrupted, the agent would kill the shell as one of its commands.
        if self._exit_status() is not None:
            self._start_shell()
        return status if kill_at is None else None

    def _start_shell(self) -> None:
        self._request.write(self._last_state)
        self._wake_shell.drain()
        self._pid = os.posix_spawn(
            "/bin/bash",
            ["bash", "-c", _LOOP, "bash", self._request.path, self._state.path],
            # A saved state includes the environment, less whatever the cells have unset.
            {} if self._last_state else os.environ,
            file_actions=[
                (os.POSIX_SPAWN_DUP2, self._wake_shell.reader, _WAKE_DESCRIPTOR),
                (os.POSIX_SPAWN_DUP2, self._statuses.writer, _STATUS_DESCRIPTOR),
            ],
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
        # It reports once before its first cell. Until then an interrupt would find no trap.
        while not self._statuses.drain(wait_s=0.05):
            if self._exit_status() is not None:
                sys.exit("bash ended as it started")

    def _reported_status(self) -> int | None:
        line = self._statuses.drain()
        return int(line) if line else None

    def _exit_status(self) -> int | None:
        """None while the shell lives."""
        try:
            pid, status = os.waitpid(self._pid, os.WNOHANG)
        except ChildProcessError:
            return 0
        code = os.waitstatus_to_exitcode(status)
        return None if pid == 0 else code if code >= 0 else 128 - code


def serve() -> None:
    channel = Channel()
    channel.open()
    session = _Session()
    channel.send_ready()
    while True:
        session.ignore_interrupts_until(channel.descriptor)
        if (request := channel.receive()) is None:
            return
        channel.begin_run()
        status = session.run(request["code"], request.get("env") or {})
        if status is None:
            channel.send_error("KeyboardInterrupt", "", "")
        elif status != 0:
            channel.send_error("ExitStatus", f"exit status {status}", "")
        channel.end_run()
