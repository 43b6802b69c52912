"""When a sandbox hibernates, what that frees, and what wakes it."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import host
from support.api import ENVD, INTERPRETER, error_message, succeeded
from support.server import Server
from support.state import (
    checkpoint_file,
    checkpoint_files,
    extension,
    hibernate,
    is_hibernated,
    keep,
    kept,
    try_run,
)
from support.waiting import wait_until

DAY_S = 24 * 3600
BRIEFLY_IDLE = {"idle_s": 0.5}


def await_hibernation(box):
    wait_until(lambda: is_hibernated(box), "it hibernates")


def expire(box):
    succeeded(box.control("POST", "/timeout", json={"timeout": 0}), 204)
    wait_until(lambda: box.info()["state"] == "paused", "its lifetime ends")


def test_an_idle_sandbox_leaves_no_process_or_cgroup_and_comes_back(server, api):
    box = api.create(BRIEFLY_IDLE, envVars={"REGION": "east"})
    anchor = box.spawn("sleep 600")
    box.output("import pandas as pd; table = pd.DataFrame({'n': range(1000)}); table.to_csv('table.csv')")
    cgroups = host.sandbox_cgroups(server.launcher_pid, box.id)
    pids, ends = host.members(cgroups), box.info()["endAt"]
    assert pids
    box.check(f"kill {anchor}")

    await_hibernation(box)
    wait_until(lambda: not any(map(host.is_running, pids)), "its processes have ended")
    wait_until(lambda: not any(map(Path.exists, cgroups)), "its cgroups are gone")
    assert (box.info()["state"], box.info()["endAt"]) == ("running", ends)

    run = box.run("int(table.n.sum()), len(pd.read_csv('table.csv'))")
    assert (run.text, run.stderr) == ("(499500, 1000)", "")
    assert box.check("echo $REGION $E2B_SANDBOX_ID") == f"east {box.id}\n"
    await_hibernation(box)


def test_any_request_to_the_sandbox_wakes_it(box):
    keep(box, 5)
    requests = {
        "a cell": lambda: try_run(box, "1"),
        "the contexts": lambda: box.request(INTERPRETER, "GET", "/contexts"),
        "the processes": lambda: box.rpc("process.Process/List", {}),
        "a download": lambda: box.download("kept.txt"),
        "an upload": lambda: box.upload("other.txt", "text"),
        "the variables": lambda: extension(box, "GET", "variables"),
        "connect": lambda: box.control("POST", "/connect", json={}),
        "wake": lambda: extension(box, "POST", "wake", json={}),
    }
    for name, request in requests.items():
        assert hibernate(box) == []
        assert is_hibernated(box)
        assert request().is_success, name
        assert not is_hibernated(box), name
    assert (kept(box), box.read("other.txt")) == ((5, 5), b"text")


def test_asking_about_it_or_having_no_token_does_not_wake_it(api, box):
    hibernate(box)
    assert api.listed(state="running") == [box.id]
    succeeded(box.control("GET", "/metrics"))
    succeeded(box.control("POST", "/timeout", json={"timeout": 600}), 204)
    assert api.http.get("/health", headers=box.routing(ENVD)).is_success
    assert api.http.get("/files", params={"path": "/etc/passwd"}, headers=box.routing(ENVD)).status_code == 401
    assert is_hibernated(box)


def test_requests_that_arrive_together_wake_it_once(box):
    box.output("count = 0")
    hibernate(box)
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda _: box.run("count += 1; count").text, range(6)))
    assert sorted(results) == list("123456")


def test_no_cell_is_lost_to_a_hibernation_that_begins_as_it_arrives(api):
    box = api.create({"idle_s": 0.02})
    box.output("seen = []")
    for number in range(20):
        box.output(f"seen.append({number})")
        time.sleep(number * 0.005)
    await_hibernation(box)
    assert box.run("seen == list(range(20))").text == "True"


def test_it_stays_awake_while_anything_but_its_kernels_lives(api):
    wait = "while [ ! -e release ]; do sleep 0.1; done"
    thread = f"import os, threading; threading.Thread(target=os.system, args=[{wait!r}]).start()"
    starts = {
        "a command": lambda box: box.spawn(wait),
        "an orphan": lambda box: box.check(f"setsid sh -c '{wait}' >/dev/null 2>&1 &"),
        "a cell's child": lambda box: box.output(f"import subprocess; _ = subprocess.Popen({wait!r}, shell=True)"),
        "a cell's thread": lambda box: box.output(thread),
    }
    busy = {}
    for name, start in starts.items():
        busy[name] = api.create(BRIEFLY_IDLE)
        start(busy[name])
    never, clock = api.create({"idle_s": 0}), api.create({"idle_s": 1.5})

    await_hibernation(clock)
    assert [name for name, box in busy.items() if is_hibernated(box)] == []
    for box in busy.values():
        box.write("release", "")
    for box in busy.values():
        await_hibernation(box)
    assert not is_hibernated(never)


def test_a_long_cell_is_not_idleness(api):
    box = api.create(BRIEFLY_IDLE)
    assert box.run("import time; time.sleep(1.5); 6 * 7").text == "42"


def test_a_paused_sandbox_hibernates_only_if_it_has_no_processes_to_lose(api):
    busy, quiet = api.create({"idle_s": 1}), api.create({"idle_s": 1})
    pid = busy.spawn("sleep 600")
    busy.pause()
    keep(quiet, 5)
    quiet.pause()
    await_hibernation(quiet)
    assert not is_hibernated(busy)
    assert try_run(quiet, "1").status_code == 502

    for box in (busy, quiet):
        box.resume()
    assert kept(quiet) == (5, 5)
    assert busy.sh(f"kill -0 {pid}").exit_code == 0


def test_one_that_expires_under_on_timeout_hibernate_wakes_with_a_new_lifetime(api):
    box = api.create({"on_timeout": "hibernate"}, timeout=600)
    keep(box, 5)
    box.spawn("sleep 600")
    expire(box)
    assert is_hibernated(box)
    expired = box.info()["endAt"]

    assert kept(box) == (5, 5)
    assert box.info()["state"] == "running"
    assert box.info()["endAt"] > expired


def test_the_lifetime_runs_on_in_hibernation(server, api):
    box = api.create()
    hibernate(box)
    succeeded(box.control("POST", "/timeout", json={"timeout": 1}), 204)
    wait_until(lambda: api.listed() == [], "its lifetime ends")
    wait_until(lambda: not checkpoint_file(server, box).exists(), "its checkpoint is deleted")


def test_retain_days_ends_a_hibernation(server, api):
    brief = {"on_timeout": "hibernate", "retain_days": 2 / DAY_S}
    lasting, awake = api.create(brief | {"retain_days": 0}), api.create(brief)
    expired, idle = api.create(brief), api.create(brief)
    expire(lasting)
    expire(expired)
    hibernate(idle)
    wait_until(lambda: set(api.listed()) == {lasting.id, awake.id}, "the retention ends")
    files = [checkpoint_file(server, box) for box in (expired, idle)]
    wait_until(lambda: not any(map(Path.exists, files)), "their checkpoints are deleted")
    assert checkpoint_file(server, lasting).exists()


@pytest.mark.parametrize("woken", [False, True])
def test_deleting_a_sandbox_deletes_its_checkpoint(server, box, woken):
    others = checkpoint_files(server)
    hibernate(box)
    assert checkpoint_file(server, box).stat().st_mode & 0o777 == 0o600
    if woken:
        box.check("true")
    box.kill()
    assert checkpoint_files(server) <= others
    assert box.control("GET").status_code == 404


def test_hibernated_sandboxes_do_not_count_towards_max_sandboxes(start_server):
    server = start_server("--max-sandboxes", "1", "--pool-size", "0")
    first = server.api.create()
    keep(first, 5)
    hibernate(first)
    second = server.api.create()
    assert "max_sandboxes" in error_message(try_run(first, "1"), 429)
    second.kill()
    assert kept(first) == (5, 5)


@pytest.fixture
def gauged_server():
    """A server that reads the host's free memory from a file of the test's, and a function that sets the figure.

    The real figure moves by gigabytes with whatever else the machine is doing.
    """
    server = Server("--pool-size", "0")
    gauge, real = server.folder / "meminfo", Path("/proc/meminfo").read_text()
    gauge.touch()

    def set_available(megabytes):
        with gauge.open("r+") as file:
            file.write(re.sub(r"MemAvailable: *\d+", f"MemAvailable: {megabytes * 1024:12}", real))

    set_available(4096)
    cover = 'mount --bind "$0" /proc/meminfo && exec "$@"'
    server.command = ["unshare", "--mount", "--propagation", "private", "sh", "-c", cover, str(gauge), *server.command]
    with server:
        yield server, set_available


def test_a_host_short_of_memory_hibernates_the_longest_idle_first(gauged_server):
    server, set_available = gauged_server
    busy, recent, stale = (server.api.create() for _ in range(3))
    busy.spawn("sleep 600")
    keep(stale, 1)
    keep(recent, 2)

    set_available(100)
    await_hibernation(recent)
    assert is_hibernated(stale)
    assert checkpoint_file(server, stale).stat().st_mtime_ns <= checkpoint_file(server, recent).stat().st_mtime_ns
    assert "memory" in error_message(server.api.try_create(), 503)
    assert "memory" in error_message(try_run(stale, "1"), 503)
    assert not is_hibernated(busy)

    set_available(4096)
    assert (kept(stale), kept(recent)) == ((1, 1), (2, 2))
