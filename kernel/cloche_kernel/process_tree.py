"""Finds and ends the processes that a command started."""

import os
import signal
from collections.abc import Collection
from contextlib import suppress


def children_by_parent() -> dict[int, list[int]]:
    children: dict[int, list[int]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as status:
            # The name before these fields is in brackets, and may hold anything.
            children.setdefault(int(status.read().rpartition(b")")[2].split()[1]), []).append(int(pid))
    return children


def kill_tree(root: int, number: int = signal.SIGKILL, *, spare: Collection[int] = ()) -> None:
    """Signals a process and its descendants, parents first, but for the branches that begin at `spare`."""
    children = children_by_parent()
    pending = [root]
    while pending:
        pid = pending.pop()
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
        pending += [child for child in children.get(pid, []) if child not in spare]
