"""Turns SIGINT into KeyboardInterrupt, but only where the kernel is prepared for one."""

import _signal  # type: ignore[import-not-found]  # signal's wrappers are slow, and this runs for every cell.
from collections.abc import Callable
from types import FrameType

from cloche_kernel.channel import Channel


class Interrupts:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._armed = False
        self._missed = False
        # From the arrival of a request until its answer.
        self.busy = False

    def install(self) -> None:
        _signal.signal(_signal.SIGINT, self._on_signal)

    def attempt(self, work: Callable[[], object]) -> BaseException | None:
        """Runs work so that it can be interrupted, and returns what it raised."""
        try:
            try:
                self._armed = True
                if self._missed:
                    self._missed = False
                    raise KeyboardInterrupt
                work()
            finally:
                self._armed = False
        except BaseException as failure:
            return failure
        return None

    def end_run(self) -> None:
        """Undoes what would have ended with a script's process: its own handler, and a forgotten alarm."""
        _signal.alarm(0)
        self.install()
        self.busy = False
        self._missed = False

    def _on_signal(self, _number: int, _frame: FrameType | None) -> None:
        if self._armed or self._channel.in_forked_child():
            raise KeyboardInterrupt
        # The signal can overtake the request that it is meant for.
        if self.busy or (not self._channel.running and self._channel.has_request()):
            self._missed = True
