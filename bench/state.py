"""What it costs to keep variables: recovering from a crash, and forking."""

import time
from contextlib import ExitStack, closing

from bench.cloche import Cloche, Sandbox
from bench.latency import REST_S, run_checked, run_first_cell
from bench.memory import MIB, settled_used_bytes

CRASH_FRAME_MB, FORK_FRAME_MB, FORKS_WEIGHED = 1000, 100, 20
SEGFAULT = "import ctypes; ctypes.string_at(0)"


class Frame:
    """A DataFrame of random numbers, so that nothing can compress or merge its pages."""

    def __init__(self, sandbox: Sandbox, megabytes: int) -> None:
        rows = max(1, megabytes * 10**6 // 80)
        run_first_cell(sandbox)
        self._last = sandbox.run(
            f"table = pd.DataFrame(np.random.default_rng(0).random(({rows}, 10)), copy=False); table.iat[-1, -1]"
        )
        self._total = sandbox.run("table.to_numpy().sum()")

    def check_last_value(self, sandbox: Sandbox) -> None:
        run_checked(sandbox, "table.iat[-1, -1]", self._last)

    def check_every_value(self, sandbox: Sandbox) -> None:
        run_checked(sandbox, "table.to_numpy().sum()", self._total)


def recovery_ms(cloche: Cloche, rounds: int) -> list[float]:
    samples = []
    with closing(cloche.start()) as sandbox:
        frame = Frame(sandbox, CRASH_FRAME_MB)
        for _ in range(rounds):
            time.sleep(REST_S)
            started = time.perf_counter()
            sandbox.run_to_error(SEGFAULT, "KernelDied")
            frame.check_last_value(sandbox)
            samples.append((time.perf_counter() - started) * 1000)
        frame.check_every_value(sandbox)
    return samples


def fork_ms(cloche: Cloche, rounds: int) -> list[float]:
    samples = []
    with closing(cloche.start()) as parent:
        frame = Frame(parent, FORK_FRAME_MB)
        for _ in range(rounds):
            time.sleep(REST_S)
            started = time.perf_counter()
            with closing(parent.fork(1)[0]) as child:
                frame.check_last_value(child)
                samples.append((time.perf_counter() - started) * 1000)
                frame.check_every_value(child)
    return samples


def forks_mib(cloche: Cloche, frame_mb: int) -> float:
    """The copy that the forks share is in the file cache, so that is counted here."""
    with ExitStack() as stack:
        parent = stack.enter_context(closing(cloche.start()))
        frame = Frame(parent, frame_mb)
        before = settled_used_bytes(with_cache=True)
        for child in [stack.enter_context(closing(child)) for child in parent.fork(FORKS_WEIGHED)]:
            frame.check_every_value(child)
        return (settled_used_bytes(with_cache=True) - before) / MIB
