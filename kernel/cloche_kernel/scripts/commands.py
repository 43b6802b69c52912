"""Runs shell commands so that an interrupt ends them and the cell."""

import os
import signal
from contextlib import suppress

from cloche_kernel.patching import Function, wraps_function
from cloche_kernel.process_tree import kill_tree


def install() -> None:
    # The C library's system() ignores SIGINT while it waits, so a timeout would cost the kernel.
    @wraps_function(os, "system")
    def system(_original: Function, command: str | bytes | os.PathLike[str]) -> int:
        return run_command("/bin/sh", os.fsdecode(command))


def run_command(shell: str, command: str) -> int:
    """Returns the wait status."""
    # Python ignores these two, and a pipeline such as `yes | head` relies on the first.
    pid = os.posix_spawn(shell, [shell, "-c", command], os.environ, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
    try:
        return os.waitpid(pid, 0)[1]
    except ChildProcessError:
        return -1  # As system() answers when the code ignores SIGCHLD.
    except BaseException:
        kill_tree(pid)
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)
        raise
