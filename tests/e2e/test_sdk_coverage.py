"""Fails when an SDK gains a public method that no test calls. tests/js has the same check for the JS SDK."""

import inspect
import re
from pathlib import Path

import pytest
from e2b import AsyncCommandHandle, AsyncWatchHandle, CommandHandle, WatchHandle
from e2b import sandbox_async as aio
from e2b import sandbox_sync as sync
from e2b_code_interpreter import AsyncSandbox, Sandbox

TESTS = "".join(path.read_text() for path in Path(__file__).parent.glob("test_sdk_*.py") if path != Path(__file__))

# The classes that the tests reach through a variable or attribute of each name.
CLASSES = {
    "sbx|sdk": (Sandbox, AsyncSandbox),
    "commands": (sync.commands.command.Commands, aio.commands.command.Commands),
    "pty": (sync.commands.pty.Pty, aio.commands.pty.Pty),
    "files": (sync.filesystem.filesystem.Filesystem, aio.filesystem.filesystem.Filesystem),
    "git": (sync.git.Git, aio.git.Git),
    "handle": (CommandHandle, AsyncCommandHandle),
    "writer": (aio.commands.command_input_handle.AsyncCommandInputHandle,),
    "watch": (WatchHandle, AsyncWatchHandle),
    "pages": (sync.paginator.SandboxPaginator, aio.paginator.AsyncSandboxPaginator),
}


def untested(receiver, sdk_class):
    members = inspect.getmembers(sdk_class, lambda member: callable(member) or isinstance(member, property))
    public = [name for name, _ in members if not name.startswith("_")]
    assert public
    return [name for name in public if not re.search(rf"\b({receiver})\.{name}\b", TESTS)]


@pytest.mark.parametrize("receiver", CLASSES)
def test_every_public_method_is_tested(receiver):
    assert [name for sdk_class in CLASSES[receiver] for name in untested(receiver, sdk_class)] == []


def test_a_new_method_would_be_noticed():
    class Newer(Sandbox):
        def teleport(self): ...

    assert untested("sbx|sdk", Newer) == ["teleport"]
