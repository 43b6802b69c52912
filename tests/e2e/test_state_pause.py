"""Pauses: the one that freezes, and the one that keeps only files."""

import time

import pytest
from support import host
from support.api import INTERPRETER, error_message, succeeded
from support.state import boot_id, checkpoint_file, extension, hibernate, is_hibernated, keep, kept, try_run
from support.waiting import wait_until

# Each spinner marks that it has begun: a cell's thread, a cell's child, a command, and an orphan in its own session.
SPIN = "touch {}; while :; do :; done"
SPIN_IN_A_CELL = f"""
import subprocess, threading
def spin():
    open("thread", "w")
    while True: pass
threading.Thread(target=spin, daemon=True).start()
child = subprocess.Popen({SPIN.format("child")!r}, shell=True)
"""


def test_a_pause_freezes_every_process(server, api):
    box = api.create({"cpus": 0.5})
    box.output(SPIN_IN_A_CELL)
    box.spawn(SPIN.format("command"))
    box.check(f"setsid sh -c '{SPIN.format('orphan')}' >/dev/null 2>&1 &")
    wait_until(lambda: box.check("ls") == "child\ncommand\norphan\nthread\n", "all four spin")

    box.pause()
    pids = host.members(host.sandbox_cgroups(server.launcher_pid, box.id))
    frozen = {pid: host.cpu_ticks({pid}) for pid in pids}
    time.sleep(0.5)
    assert {pid: host.cpu_ticks({pid}) for pid in pids} == frozen

    box.resume()
    wait_until(lambda: sum(host.cpu_ticks({pid}) > frozen[pid] + 2 for pid in pids) >= 4, "all four spin again")


def test_every_pause_keeps_variables_files_and_processes(box):
    box.output("""
import pathlib, subprocess
sleeper, log = subprocess.Popen(["sleep", "600"]), pathlib.Path("rounds.txt")
def note(n): log.write_text((log.read_text() if log.exists() else "") + str(n))
""")
    for number in (1, 2, 3):
        box.output(f"note({number})")
        box.pause()
        box.resume()
    assert box.output("print(log.read_text(), sleeper.poll())") == "123 None\n"


def test_a_cell_whose_stream_a_pause_dropped_runs_to_its_end(box):
    code = """
import os, time
open("began", "w")
while not os.path.exists("go"):
    time.sleep(0.05)
print("x" * 3_000_000)
finished = True
"""
    with box.stream(INTERPRETER, "POST", "/execute", json={"code": code}):
        wait_until(lambda: box.exists("began"), "the cell runs")
        box.pause()
    succeeded(box.control("POST", "/connect", json={}), 201)
    box.write("go", "")
    assert box.run("finished").text == "True"


def test_the_variables_of_a_paused_sandbox_are_refused_until_it_resumes(box):
    box.pause()
    assert "paused" in error_message(extension(box, "GET", "variables"), 409)


def test_a_files_only_pause_frees_the_memory_and_boots_afresh(server, box):
    keep(box, 5)
    box.spawn("sleep 600")
    boot = boot_id(box)
    cgroups = host.sandbox_cgroups(server.launcher_pid, box.id)
    pids = host.members(cgroups)
    assert pids

    succeeded(box.control("POST", "/pause", json={"memory": False}), 204)
    assert (box.info()["state"], is_hibernated(box)) == ("paused", True)
    wait_until(lambda: not any(map(host.is_running, pids)), "its processes have ended")
    assert try_run(box, "1").status_code == 502
    assert box.control("POST", "/pause", json={"memory": False}).status_code == 409

    box.resume()
    assert "paused with its files only" in box.run("kept").error["value"]
    assert kept(box) == (None, 5)
    assert box.rpc("process.Process/List", {}).json().get("processes", []) == []
    assert boot_id(box) != boot


@pytest.mark.parametrize("hibernated", [False, True])
def test_connect_without_memory_reboots_a_paused_sandbox_only(box, hibernated):
    keep(box, 5)
    boot = boot_id(box)
    succeeded(box.control("POST", "/connect", json={"memory": False}))
    assert (kept(box), boot_id(box)) == ((5, 5), boot)

    box.pause()
    if hibernated:
        hibernate(box)
    connected = succeeded(box.control("POST", "/connect", json={"memory": False}), 201).json()
    assert (connected["envdAccessToken"], connected["trafficAccessToken"]) == (box.token, box.traffic_token)
    assert kept(box) == (None, 5)
    assert boot_id(box) != boot


def test_auto_pause_keeps_processes_and_traffic_resumes_it(api):
    box = api.create(autoPause=True, autoResume={"enabled": True}, timeout=600)
    box.output("import subprocess; sleeper = subprocess.Popen(['sleep', '600'])")
    for _ in range(2):
        succeeded(box.control("POST", "/timeout", json={"timeout": 0}), 204)
        wait_until(lambda: box.info()["state"] == "paused", "the lifetime pauses it")
        assert box.run("sleeper.poll() is None").text == "True"
        assert (box.info()["state"], is_hibernated(box)) == ("running", False)


def test_auto_pause_can_keep_only_files(server, api):
    box = api.create({"on_timeout": "hibernate"}, autoPause=True, autoPauseMemory=False)
    keep(box, 5)
    succeeded(box.control("POST", "/timeout", json={"timeout": 0}), 204)
    wait_until(lambda: box.info()["state"] == "paused", "the lifetime pauses it")
    assert checkpoint_file(server, box).exists()
    assert try_run(box, "1").status_code == 502
    box.resume()
    assert kept(box) == (None, 5)


@pytest.mark.parametrize(
    "lifecycle",
    [{"options": {"on_timeout": "hibernate"}}, {"autoPause": True, "autoPauseMemory": False}],
    ids=["hibernate", "files only"],
)
def test_a_connect_during_the_timeouts_pause_is_not_undone(api, lifecycle):
    box = api.create(**lifecycle)
    box.check("head -c 8M /dev/urandom >ballast")
    for _ in range(3):
        succeeded(box.control("POST", "/timeout", json={"timeout": 0}), 204)
        assert box.control("POST", "/connect", json={}).is_success
        time.sleep(0.2)
        assert box.info()["state"] == "running"
