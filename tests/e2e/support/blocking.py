"""Lets one test body drive both Python SDKs, by giving the asynchronous one a blocking face."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class Blocking:
    """Makes each call of the wrapped object on an event loop, and waits for its result."""

    def __init__(self, target: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._target, self._loop = target, loop

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._target, name)
        return self._blocking(value) if callable(value) else self._wrap(value)

    def _wrap(self, value: Any) -> Any:
        if type(value) is list:
            return [self._wrap(item) for item in value]
        return Blocking(value, self._loop) if "async" in type(value).__module__ else value

    def _blocking(self, function: Callable[..., Any]) -> Callable[..., Any]:
        async def call(*arguments: Any, **keywords: Any) -> Any:
            result = function(*arguments, **keywords)
            return await result if inspect.isawaitable(result) else result

        def wait(*arguments: Any, **keywords: Any) -> Any:
            return self._wrap(asyncio.run_coroutine_threadsafe(call(*arguments, **keywords), self._loop).result())

        return wait


@contextmanager
def background_loop() -> Iterator[asyncio.AbstractEventLoop]:
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        loop = runner.get_loop()
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        try:
            yield loop
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
