"""Waiting for something that happens in another process."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Tells a hang from an answer on a loaded machine; no test depends on how much of it is used.
PATIENCE_S = 30


def wait_until(probe: Callable[[], T], what: str, patience_s: float = PATIENCE_S) -> T:
    """Returns the first true value of `probe`."""
    deadline = time.monotonic() + patience_s
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up after {patience_s} s of waiting until {what}")
        time.sleep(0.02)
    return value
