"""The two ways to wait. The rest of the client is written once, as coroutines that use either."""

from __future__ import annotations

import asyncio
import select
import socket
import time
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Waiter(Protocol):
    async def ready(self, connection: socket.socket, *, write: bool) -> None:
        """Waits until the socket can be read, or written."""

    async def sleep(self, seconds: float) -> None: ...

    async def call(self, function: Callable[[], T]) -> T:
        """Calls a function that may block."""


class ThreadWaiter:
    """Blocks the calling thread, so a coroutine that uses it never suspends."""

    async def ready(self, connection: socket.socket, *, write: bool) -> None:
        poll = select.poll()
        poll.register(connection, select.POLLOUT if write else select.POLLIN)
        poll.poll()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    async def call(self, function: Callable[[], T]) -> T:
        return function()


class LoopWaiter:
    """Waits in the running event loop. It keeps no state, so a socket can move between loops."""

    async def ready(self, connection: socket.socket, *, write: bool) -> None:
        loop = asyncio.get_running_loop()
        add = loop.add_writer if write else loop.add_reader
        remove = loop.remove_writer if write else loop.remove_reader
        is_ready, descriptor = asyncio.Event(), connection.fileno()
        add(descriptor, is_ready.set)
        try:
            await is_ready.wait()
        finally:
            remove(descriptor)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def call(self, function: Callable[[], T]) -> T:
        return await asyncio.to_thread(function)


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that waits only through `ThreadWaiter`. It needs no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    raise AssertionError("a blocking call tried to wait in an event loop")
