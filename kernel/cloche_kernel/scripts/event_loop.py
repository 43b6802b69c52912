"""Runs top-level await, on a loop that is stopped the rest of the time so that asyncio.run works too."""

import asyncio
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from cloche_kernel.patching import Function, wraps_function

_CANCELLATION_GRACE_S = 0.5


class EventLoop:
    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        wraps_function(asyncio, "run")(self._run_apart)

    def complete(self, coroutine: Coroutine[Any, Any, object]) -> object:
        loop = self._current()
        task = loop.create_task(_outcome_of(coroutine))
        try:
            value, failure = loop.run_until_complete(task)
        except BaseException:
            # Otherwise an interrupted cell would carry on during the next one that awaits.
            if task.cancel():
                with suppress(Exception):
                    loop.run_until_complete(asyncio.wait([task], timeout=_CANCELLATION_GRACE_S))
            raise
        if failure is not None:
            raise failure
        return value

    def _current(self) -> asyncio.AbstractEventLoop:
        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        return self._loop

    def _run_apart(self, run: Function, *arguments: Any, **options: Any) -> object:
        running: asyncio.AbstractEventLoop | None = asyncio._get_running_loop()
        if threading.current_thread() is not threading.main_thread() or running not in (None, self._loop):
            return run(*arguments, **options)
        # In a cell that also awaits, the cell's loop stands still meanwhile.
        asyncio._set_running_loop(None)
        try:
            return run(*arguments, **options)
        finally:
            asyncio._set_running_loop(running)
            # asyncio.run leaves the thread without a loop, and get_event_loop would fail in every later cell.
            self._current()


async def _outcome_of(coroutine: Coroutine[Any, Any, object]) -> tuple[object, BaseException | None]:
    """Keeps asyncio's own frames out of the traceback, and SystemExit from stopping the loop half way."""
    try:
        return await coroutine, None
    except BaseException as failure:
        return None, failure
