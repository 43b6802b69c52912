"""The guest as an operator sees it: the ways to start a program, and what it leaves behind."""

import secrets
import shlex
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from support import host, waiting

T = TypeVar("T")

CLOCHE = "/opt/cloche/build/cloche"
ROOT_CGROUP = Path("/sys/fs/cgroup")
# Emulated code is some twenty times slower, and the host may be busy too.
PATIENCE_S = 600


def wait_until(probe: Callable[[], T], what: str) -> T:
    return waiting.wait_until(probe, what, PATIENCE_S)


def run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE_S)


def output(*command: str) -> str:
    done = run(*command)
    assert done.returncode == 0, done
    return done.stdout


def by_sudo(*command: str) -> list[str]:
    """In a login session, whose cgroup also holds runuser and sudo."""
    return ["runuser", "--login", "tester", "--command", shlex.join(["sudo", *command])]


def in_cgroup(cgroup: Path, *command: str) -> list[str]:
    return ["sh", "-c", 'echo 0 >"$0/cgroup.procs" && exec "$@"', str(cgroup), *command]


def without_systemd(*command: str) -> list[str]:
    """As in a container, where nothing could hand out a scope."""
    return ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /run/systemd && exec "$@"', "-", *command]


def new_unit() -> str:
    return f"check-{secrets.token_hex(4)}.service"


def as_service(unit: str, *command: str) -> list[str]:
    return ["systemd-run", "--quiet", "--wait", "--pipe", "--collect", "--unit", unit, "-p", "Delegate=yes", *command]


def unit_property(unit: str, name: str) -> str:
    return output("systemctl", "show", "--value", "--property", name, unit).strip()


def cgroup_of(pid: int) -> Path:
    (cgroup,) = host.cgroups_of(pid)
    return cgroup


def counters(file: Path) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, file.read_text().splitlines())}


def holdings() -> set[str]:
    """All that instances hold on this machine."""
    first_leased_id = 0x1000 << 16
    statuses = [host.status(int(path.name)) for path in Path("/proc").glob("[0-9]*")]
    processes = [
        f"process {status['Pid']} {status['Name']}"
        for status in statuses
        if status and (status["Name"].startswith("cloche") or int(status["Uid"].split()[0]) >= first_leased_id)
    ]
    cgroups = output("find", str(ROOT_CGROUP), "-ignore_readdir_race", "-name", "cloche-*", "-prune").splitlines()
    units = output("systemctl", "list-units", "--all", "--plain", "--no-legend", "--type=scope").splitlines()
    scopes = [line.split()[0] for line in units if "Cloche" in line]
    loops = [str(path) for path in Path("/sys/block").glob("loop*/loop")]
    mounts = [line.split()[4] for line in Path("/proc/1/mountinfo").read_text().splitlines() if "cloche" in line]
    return {*processes, *cgroups, *scopes, *loops, *mounts}
