"""Kernels that die, runs that are interrupted, and several contexts in one sandbox."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.api import INTERPRETER, succeeded
from support.waiting import wait_until

SLEEP = "import time; open('began', 'w').close(); time.sleep(600)"


def new_context(box, **fields):
    return succeeded(box.request(INTERPRETER, "POST", "/contexts", json=fields)).json()["id"]


def default_context(box):
    return box.request(INTERPRETER, "GET", "/contexts").json()[0]["id"]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import os; os._exit(7)", "7"),
        ("import ctypes; ctypes.string_at(0)", "SEGV"),
        ("import os; os.abort()", "ABRT"),
        ("import os; os.kill(os.getpid(), 9)", "KILL"),
    ],
)
def test_a_dead_kernel_is_reported_with_its_cause_and_replaced(box, code, cause):
    box.run("kept = 1")
    pid = box.spawn("sleep 600")
    run = box.run(f"print('last words'); {code}")
    assert (run.stdout, run.error_name) == ("last words\n", "KernelDied")
    assert cause in run.error["value"]
    assert "variables" in run.error["value"]

    after = box.run("kept")
    assert (after.text, after.stderr) == ("1", "")
    assert box.sh(f"kill -0 {pid}").exit_code == 0


def test_a_death_between_runs_is_one_line_on_the_next_runs_stderr(box):
    pid = box.run("import os; os.getpid()").text
    box.check("until pkill -KILL -x cloche-standby; do sleep 0.01; done")
    box.check(f"kill -KILL {pid}; while kill -0 {pid}; do sleep 0.01; done")
    run = box.run("6 * 7")
    assert run.text == "42"
    assert run.stderr.count("\n") == 1
    assert "variables" in run.stderr
    assert box.run("os").error_name == "NameError"
    assert box.run("pass").stderr == ""


def test_a_kernels_death_is_seen_though_its_children_hold_its_pipes(box):
    assert box.run("import os, time\nif os.fork() == 0: time.sleep(600)\nos._exit(1)").error_name == "KernelDied"


def test_a_disconnect_interrupts_the_run_and_keeps_the_variables(box):
    with box.stream(INTERPRETER, "POST", "/execute", json={"code": f"kept = 1; {SLEEP}"}):
        wait_until(lambda: box.exists("began"), "the cell runs")
    assert box.run("kept").text == "1"


def test_a_queued_run_whose_client_left_never_starts(box):
    with (
        box.stream(INTERPRETER, "POST", "/execute", json={"code": SLEEP}),
        box.stream(INTERPRETER, "POST", "/execute", json={"code": "started = True"}) as queued,
    ):
        wait_until(lambda: box.exists("began"), "the first cell runs")
        queued.close()
        box.check("sleep 0.2")
    assert box.run("'started' in dir()").text == "False"


def test_output_arrives_while_the_cell_runs(box):
    with box.stream(INTERPRETER, "POST", "/execute", json={"code": f"print('early'); {SLEEP}"}) as reply:
        lines = map(json.loads, reply.iter_lines())
        assert next(line["text"] for line in lines if line["type"] == "stdout") == "early\n"
        assert next(lines) == {"type": "keepalive"}


def test_runs_in_one_context_take_turns(box):
    box.run("import time; total = 0")
    step = "seen = total; time.sleep(0.02); total = seen + 1; total"
    with ThreadPoolExecutor(8) as pool:
        assert sorted(int(run.text) for run in pool.map(box.run, [step] * 8)) == list(range(1, 9))


def test_contexts_run_side_by_side_and_share_only_files(box):
    other = new_context(box)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(box.run, "import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\nmine = 1")
        assert box.run("open('go', 'w').close()", context_id=other).error is None
        assert waiting.result().error is None
    assert box.run("mine", context_id=other).error_name == "NameError"
    assert box.run("import os; os._exit(1)", context_id=other).error_name == "KernelDied"
    assert box.run("mine").text == "1"


@pytest.mark.parametrize(("method", "suffix"), [("POST", "/restart"), ("DELETE", "")])
def test_a_restart_or_removal_ends_the_run_in_progress(box, method, suffix):
    context = new_context(box)
    kernel = box.run("import os; os.getpid()", context_id=context).text
    with ThreadPoolExecutor() as pool:
        running = pool.submit(box.run, SLEEP, context_id=context)
        wait_until(lambda: box.exists("began"), "the cell runs")
        succeeded(box.request(INTERPRETER, method, f"/contexts/{context}{suffix}"))
        assert running.result().error_name == "KernelDied"
    wait_until(lambda: not box.exists(f"/proc/{kernel}"), "the kernel is gone")


def test_a_restart_clears_variables_and_keeps_files_and_commands(api):
    box = api.create(envVars={"REGION": "east"})
    box.run("import os; lost = 1; open('kept', 'w').close(); os.environ['REGION'] = 'west'; os.chdir('/tmp')")
    pid, context = box.spawn("sleep 600"), default_context(box)
    succeeded(box.request(INTERPRETER, "POST", f"/contexts/{context}/restart"))
    run = box.run("import os; 'lost' in dir(), os.listdir(), os.environ['REGION']")
    assert (run.text, run.stderr) == ("(False, ['kept'], 'east')", "")
    assert default_context(box) == context
    assert box.sh(f"kill -0 {pid}").exit_code == 0


def test_a_removed_default_context_comes_back_empty(box):
    box.run("lost = 1")
    succeeded(box.request(INTERPRETER, "DELETE", f"/contexts/{default_context(box)}"))
    assert box.run("'lost' in dir()").text == "False"
