"""Fixtures of the checks, and the last line of their report, by which the host judges the run."""

from collections.abc import Iterator

import pytest

pytest.register_assert_rewrite("instance", "machine")

import machine  # noqa: E402
from instance import Instance  # noqa: E402
from support import waiting  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def _swap() -> None:
    """With swap at hand, a memory limit holds only if it covers swap too."""
    machine.output("sh", "-c", "fallocate -l 1G /swap && chmod 600 /swap && mkswap /swap && swapon /swap")


@pytest.fixture(scope="module", autouse=True)
def _leaves_nothing() -> Iterator[None]:
    before = machine.holdings()
    yield
    try:
        waiting.wait_until(lambda: machine.holdings() <= before, "nothing is left", patience_s=120)
    except AssertionError:
        pytest.fail(f"left behind: {machine.holdings() - before}")


@pytest.fixture(scope="module")
def sudo_instance() -> Iterator[Instance]:
    with Instance(machine.by_sudo, warm=True) as instance:
        yield instance


@pytest.fixture
def served(sudo_instance: Instance) -> Iterator[Instance]:
    yield sudo_instance
    if sudo_instance.starter.poll() is None:
        sudo_instance.api.kill_all()


def pytest_unconfigure(config: pytest.Config) -> None:
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    passed, failed, errors = (len(stats.get(outcome, [])) for outcome in ("passed", "failed", "error"))
    print(f"{passed} passed, {failed + errors} failed")
