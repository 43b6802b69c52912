"""`cloche run`, against a server and by itself."""

import os
import signal

import pytest
from support import host
from support.cli import Cli, tree, write_tree
from support.waiting import PATIENCE_S, wait_until

SLEEPER = "import time; print('ready'); time.sleep(600)"


@pytest.fixture
def cloche(server, api, tmp_path):
    yield Cli(tmp_path, server.cli_env)
    assert api.listed() == [], "run left its sandbox behind"


def test_streams_and_status(cloche):
    done = cloche("run", "-c", "import sys; print('out'); print('err', file=sys.stderr); sys.exit(7)")
    assert (done.returncode, done.stdout, done.stderr) == (7, "out\n", "err\n")


def test_words_after_the_file_are_the_programs(cloche, tmp_path):
    (tmp_path / "show.py").write_text("import sys\nif __name__ == '__main__': print(sys.argv[1:])")
    words = ["--out", "x", "-c", "", "[a,b]", "--", "ls", "a b", "--help"]
    assert cloche.output("run", "--memory-mb=256", "--no-root", "show.py", *words) == f"{words}\n"


def test_a_misplaced_option_is_pointed_out(cloche, tmp_path):
    write_tree(tmp_path, {"read.py": "open('data.csv')", "data.csv": ""})
    assert "options go before FILE" in cloche.failure(1, "run", "read.py", "--file", "data.csv")


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.js", "console.log(6 * 7 + '')"), ("a.mjs", "console.log(await '42')"), ("a b.sh", "echo $((6 * 7))")],
)
def test_the_suffix_chooses_the_interpreter(cloche, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert cloche.output("run", name) == "42\n"


def test_bytes_pass_through_exactly(cloche):
    data = os.urandom(5_000_000)
    copy = "import shutil, sys; shutil.copyfileobj(sys.stdin.buffer, sys.stdout.buffer)"
    assert cloche.output("run", "-c", copy, input=data, text=False) == data


def test_input_is_passed_as_it_comes_and_need_not_end(cloche):
    with cloche.start("run", "-c", "print('name?'); print('hello', input())") as process:
        assert process.stdout.readline() == b"name?\n"
        process.stdin.write(b"Ada\n")
        process.stdin.flush()
        assert process.wait(PATIENCE_S) == 0
        assert process.stdout.read() == b"hello Ada\n"


def test_input_that_is_never_read_does_not_hold_it(cloche):
    with open("/dev/zero") as endless:
        assert cloche.output("run", "-c", "import time; time.sleep(0.3); print(1)", stdin=endless) == "1\n"


def test_a_signal_gives_128_plus_its_number(cloche):
    assert "segmentation fault" in cloche.failure(139, "run", "-c", "import os; os.kill(os.getpid(), 11)")


def test_running_out_of_memory_is_named(cloche):
    code = "data = b'x' * (200 << 20)"
    assert cloche.output("run", "--memory-mb", 512, "-c", code) == ""
    assert "memory" in cloche.failure(137, "run", "--memory-mb", 64, "-c", code)


def test_the_time_limit_ends_it_and_files_are_still_fetched(cloche, tmp_path):
    (tmp_path / "slow.sh").write_text("echo part > result; sleep 600 & sleep 600")
    assert "time limit of 1 s" in cloche.failure(124, "run", "--run-timeout-s", 1, "--out", "out", "slow.sh")
    assert tree(tmp_path / "out") == {"result": "part\n"}


def test_the_profile_sets_the_time_limit(tmp_path):
    (tmp_path / "config.toml").write_text("[profiles.brief]\nrun_timeout_s = 0.5")
    words = ["run", "--config", "config.toml", "--profile", "brief", "-c", SLEEPER]
    assert "time limit of 0.5 s" in Cli(tmp_path).failure(124, *words)


def test_a_servers_profile_sets_the_time_limit(start_server, tmp_path):
    server = start_server("--pool-size", "0", config="[profiles.default]\nrun_timeout_s = 0.5")
    assert "time limit of 0.5 s" in Cli(tmp_path, server.cli_env).failure(124, "run", "-c", SLEEPER)


def test_only_created_and_changed_files_are_fetched(cloche, tmp_path):
    program = """
import os, helper
open('data/changed.txt', 'w').write('new')
os.makedirs('deep/er')
open('/mnt/data/deep/er/made.txt', 'w').write(open('data/same.txt').read() + helper.WORD)
os.symlink('/etc/passwd', 'link')
os.mkfifo('pipe')
raise SystemExit(3)
"""
    inputs = {"main.py": program, "lib/helper.py": "WORD = '!'", "data/same.txt": "same", "data/changed.txt": "old"}
    write_tree(tmp_path, inputs)
    messages = cloche.failure(3, "run", "--file", "data", "--file", "lib/.", "--out", "a/b", "main.py")
    assert tree(tmp_path / "a/b") == {"data/changed.txt": "new", "deep/er/made.txt": "same!"}
    assert sorted(os.listdir(tmp_path / "a/b")) == ["data", "deep"]
    assert "skipped '/home/user/link'" in messages


def test_what_cannot_be_fetched_does_not_cost_the_rest(cloche, tmp_path):
    (tmp_path / "odd.sh").write_text(
        "mkdir -m 0 locked; mkdir -p $(printf 'd/%.0s' {1..120}); touch $'\\xff'; echo > z"
    )
    messages = cloche.failure(125, "run", "--out", "out", "odd.sh")
    assert messages.count("could not fetch") == 3
    assert tree(tmp_path / "out") == {"z": "\n"}


def test_a_sparse_file_cannot_fill_the_host(cloche, tmp_path):
    code = "open('small', 'w').write('x'); open('sparse', 'w').truncate(64 << 20)"
    assert "more than the sandbox's disk" in cloche.failure(125, "run", "--disk-mb", 16, "--out", "out", "-c", code)
    assert os.listdir(tmp_path / "out") == ["small"]


def test_bad_inputs_are_refused(cloche, tmp_path):
    write_tree(tmp_path, {"a/x": "", "b/x": ""})
    assert "absent.py: No such file" in cloche.failure(125, "run", "absent.py")
    assert "absent.csv: No such file" in cloche.failure(125, "run", "--file", "absent.csv", "-c", "")
    assert "would both be" in cloche.failure(2, "run", "--file", "a/x", "--file", "b/x", "-c", "")
    assert "absent" in cloche.failure(125, "run", "--profile", "absent", "-c", "")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_removes_the_sandbox(cloche, api, number):
    with cloche.start("run", "-c", SLEEPER, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)) as process:
        assert process.stdout.readline() == b"ready\n"
        assert len(api.listed()) == 1
        process.send_signal(number)
        assert process.wait(PATIENCE_S) == 128 + number


def test_a_reader_that_leaves_ends_the_run(cloche):
    with cloche.start("run", "-c", "while True: print('y')") as process:
        assert process.stdout.read(1) == b"y"
        process.stdout.close()
        assert process.wait(PATIENCE_S) == 128 + signal.SIGPIPE


def test_a_reader_that_stalls_does_not_block_a_signal(cloche):
    with cloche.start("run", "-c", "while True: print('y' * 100000)") as process:
        assert process.stdout.read(1) == b"y"
        process.terminate()
        assert process.wait(PATIENCE_S) == 128 + signal.SIGTERM


def test_it_needs_no_server_and_says_nothing_of_its_own(tmp_path):
    write_tree(tmp_path, {"config.toml": "[profiles.default]\nroot = true", "id.sh": "sudo id -u"})
    done = Cli(tmp_path)("run", "--config", "config.toml", "id.sh")
    assert (done.returncode, done.stdout, done.stderr) == (0, "0\n", "")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_its_own_instance_ends_with_it(tmp_path, number):
    with Cli(tmp_path).start("run", "-c", SLEEPER, process_group=0) as process:
        assert process.stdout.readline() == b"ready\n"
        [launcher] = host.children(process.pid)
        instance = [launcher, *host.children(launcher)]
        if number == signal.SIGINT:
            os.killpg(process.pid, number)  # As a terminal sends it.
            assert (process.wait(PATIENCE_S), process.stderr.read()) == (130, b"")
        else:
            process.kill()
        wait_until(lambda: not any(map(host.is_running, instance)), "the instance has ended")
