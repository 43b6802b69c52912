"""The process service on the wire: what the SDKs never send, or hide."""

import json

from support.api import bash, error_message, read_frames, succeeded
from support.waiting import wait_until

START = "process.Process/Start"


def listed(box):
    return succeeded(box.rpc("process.Process/List", {})).json().get("processes", [])


def test_the_order_and_shape_of_events(box):
    start, data, end, last = box.stream_rpc(START, bash(r"printf '\xff\0'; exit 3"))
    assert start["event"]["start"]["pid"] > 1
    assert data == {"event": {"data": {"stdout": "/wA="}}}
    assert end == {
        "event": {"end": {"exitCode": 3, "exited": True, "status": "exit status 3", "error": "exit status 3"}}
    }
    assert last == {}


def test_a_tag_selects_a_process_and_sigterm_reaches_it(box):
    pid = box.spawn("trap 'exit 9' TERM; touch ready; while true; do sleep 0.05; done", tag="worker")
    assert [(process["pid"], process["tag"]) for process in listed(box)] == [(pid, "worker")]
    wait_until(lambda: box.exists("ready"), "the trap is set")
    selector = {"process": {"tag": "worker"}}
    assert succeeded(box.rpc("process.Process/SendSignal", selector | {"signal": "SIGNAL_SIGTERM"})).json() == {}
    assert box.stream_rpc("process.Process/Connect", selector)[-2]["event"]["end"]["exitCode"] == 9


def test_signals_reach_only_processes_that_were_started_here(box):
    kernel = int(box.run("import os; kept = 1; os.getpid()").text)
    for pid in (1, kernel):
        reply = box.rpc("process.Process/SendSignal", {"process": {"pid": pid}, "signal": "SIGNAL_SIGKILL"})
        assert error_message(reply, 404, "not_found")
    assert box.run("kept").text == "1"


def test_the_end_waits_for_trailing_output_but_not_for_a_background_child(box):
    assert box.sh("echo early; echo late > >(sleep 0.1; cat)").stdout == "early\nlate\n"
    assert box.sh("sleep 600 & echo started").stdout == "started\n"
    assert box.sh("pgrep -x sleep").exit_code == 0


def test_orphans_are_reaped(box):
    box.check("for _ in 1 2 3; do (sleep 0.1 &); done")
    wait_until(lambda: box.sh("pgrep -x sleep").exit_code == 1, "no sleep is left, even as a zombie")


def test_a_command_that_nobody_reads_runs_to_its_end(box):
    box.spawn("head -c 64M /dev/zero; touch done")
    wait_until(lambda: box.exists("done"), "the command ends")


def test_a_silent_stream_is_kept_alive(box):
    with box.open_rpc(START, bash("sleep 600"), headers={"Keepalive-Ping-Interval": "1"}) as reply:
        frames = read_frames(reply.iter_bytes())
        next(frames)
        assert json.loads(next(frames)[1]) == {"event": {"keepalive": {}}}


def test_the_deadline_of_start_kills_a_background_command(box):
    with box.open_rpc(START, bash("sleep 600"), headers={"Connect-Timeout-Ms": "500"}) as reply:
        assert b"start" in next(read_frames(reply.iter_bytes()))[1]
    without_deadline = box.spawn("sleep 600")
    wait_until(lambda: [process["pid"] for process in listed(box)] == [without_deadline], "only the first is killed")


def test_two_clients_follow_one_process(box):
    pid = box.spawn("read line; echo $line", stdin=True)
    selector = {"process": {"pid": pid}}
    with (
        box.open_rpc("process.Process/Connect", selector) as first,
        box.open_rpc("process.Process/Connect", selector) as second,
    ):
        streams = [read_frames(reply.iter_bytes()) for reply in (first, second)]
        for stream in streams:
            next(stream)
        succeeded(box.rpc("process.Process/SendInput", selector | {"input": {"stdin": "aGkK"}}))
        assert [json.loads(next(stream)[1])["event"]["data"] for stream in streams] == [{"stdout": "aGkK"}] * 2


def test_what_programs_written_for_e2b_expect(box):
    programs = "python python3 node git curl pgrep tput cc"
    assert len(box.check(f"command -v {programs}").split()) == len(programs.split())
    assert box.check("umask; touch file; stat -c %U:%G file") == "0022\nuser:user\n"
    assert box.check("echo 'int main() { return 5; }' | cc -x c - -o five && ./five; echo $?") == "5\n"
    assert box.check("getent hosts localhost >/dev/null && getent hosts $(uname -n) >/dev/null; echo $?") == "0\n"
