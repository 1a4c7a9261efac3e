"""One event loop's line to a store: batches each turn's operations, and rides out faults."""

import asyncio
import os
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import Context
from itertools import count, islice
from typing import Any

from fetchcache.errors import StoreError
from fetchcache.stores.protocol import (
    Address,
    Backend,
    Claim,
    Clear,
    Drop,
    Fill,
    Found,
    Operation,
    Release,
)

_BATCH = 256
_BATCH_BYTES = 1024 * 1024  # more falls out of the CPU's cache, and keeps callers waiting
_MAX_OWED = 100_000
_BACKOFF = (0.25, 4.0)
# A store hangs if it gives no answer in this many quarter-seconds. They are counted, not timed,
# so that a loop which other code blocks doesn't blame the store.
_PATIENCE = 12

_Request = tuple[Operation, asyncio.Future[Any] | None]


class StoreUnavailable(Exception):
    """The store is faulty just now. It never reaches a caller."""


class Health:
    """A store's state, shared by a session's batchers, and the invalidations that it has missed."""

    def __init__(self, on_fault: Callable[[BaseException], None]) -> None:
        self.on_fault = on_fault
        self.opened = False
        self.backoff = 0.0  # above 0 while the store is taken to be down
        self.owed: dict[Address | None, Drop | Clear] = {}

    def fail(self, error: BaseException) -> None:
        self.backoff = min(max(self.backoff * 2, _BACKOFF[0]), _BACKOFF[1])
        self.on_fault(error)

    def owe(self, operation: Operation, clear: Clear) -> None:
        if isinstance(operation, Drop) and len(self.owed) < _MAX_OWED:
            self.owed[operation.address] = operation
        elif isinstance(operation, Drop | Clear):
            self.owed = {None: clear}


class Batcher:
    """Sends one loop's operations to a backend, in order and in batches."""

    def __init__(self, connect: Callable[[], Backend], health: Health, clear: Clear) -> None:
        self.backend = connect()
        self.loop = asyncio.get_running_loop()
        self.wakers: dict[str, set[asyncio.Event]] = {}
        self.tokens = map((os.urandom(10).hex() + "{:012x}").format, count())  # for leases
        self._health = health
        self._clear = clear
        self._queue: deque[_Request] = deque()
        self._ready = asyncio.Event()
        self._expected_size = 0  # of an answer, going by the last batch
        self._closing = False
        self._opened = False
        self._listener: asyncio.Task[None] | None = None
        self._retry: asyncio.TimerHandle | None = None
        # An empty context: these tasks belong to no caller and no flight.
        self.task = self.loop.create_task(self._serve(), context=Context())

    def ask(self, operation: Operation) -> asyncio.Future[Any]:
        """The operation's result, or `StoreUnavailable`. Cancelling doesn't stop it."""
        future = self.loop.create_future()
        self.post(operation, future)
        return future

    def post(self, operation: Operation, future: asyncio.Future[Any] | None = None) -> None:
        if self._health.backoff or self.task.done():
            self._refuse([(operation, future)], StoreUnavailable())
        else:
            self._queue.append((operation, future))
            self._ready.set()

    def listen(self) -> None:
        if not self._closing and (self._listener is None or self._listener.done()):
            self._listener = self.loop.create_task(self._listen(), context=Context())

    def close_soon(self) -> None:
        self._closing = True
        self._ready.set()

    async def _listen(self) -> None:
        with suppress(Exception):  # the waiters' timers cover for it, and start it again
            await self.backend.listen(self._wake)

    def _wake(self, group: str | None) -> None:
        for waiting in self.wakers.values() if group is None else [self.wakers.get(group, set())]:
            for event in waiting:
                event.set()

    async def _serve(self) -> None:
        try:
            while not self._closing or self._ready.is_set():
                await self._ready.wait()
                self._ready.clear()
                await self._drain()
        finally:  # also when asyncio.run ends under a long-lived session
            self._closing = True
            self._refuse_queue(StoreUnavailable())
            if self._retry is not None:
                self._retry.cancel()
            await _stop(self._listener)
            with suppress(Exception):
                await self.backend.aclose()

    async def _drain(self) -> None:
        health = self._health
        if not (self._queue or health.owed):
            return
        try:
            while self._queue or health.owed:
                # What the store missed goes first, so that no read sees an invalidated value.
                owed, health.owed = health.owed, {}
                self._queue.extendleft((operation, None) for operation in owed.values())
                if not self._opened:
                    await _patiently(self.backend.open())
                    self._opened = health.opened = True
                self._answer(await _patiently(self.backend.run(self._batch())))
            health.backoff = 0.0
        except Exception as error:
            if isinstance(error, StoreError) and not health.opened:
                self._refuse_queue(error)
                return
            health.opened = True
            health.fail(error)
            self._refuse_queue(StoreUnavailable())

    def _batch(self) -> list[Operation]:
        batch, size = [], 0
        for operation, _ in islice(self._queue, _BATCH):
            batch.append(operation)
            size += len(operation.data) if type(operation) is Fill else self._expected_size
            if size > _BATCH_BYTES:
                break
        return batch

    def _answer(self, results: list[Any]) -> None:
        size = 0
        for result in results:
            future = self._queue.popleft()[1]
            if future is not None and not future.done():
                future.set_result(result)
            if type(result) is Found:
                size += len(result.data)
        self._expected_size = size // max(1, len(results))

    def _refuse_queue(self, error: Exception) -> None:
        queue, self._queue = self._queue, deque()
        self._refuse(queue, error)

    def _refuse(self, requests: Iterable[_Request], error: Exception) -> None:
        for operation, future in requests:
            self._health.owe(operation, self._clear)
            if future is not None and not future.done():
                future.set_exception(error)
        if self._health.backoff and self._retry is None and not self._closing:
            self._retry = self.loop.call_later(self._health.backoff, self._probe, context=Context())

    def _probe(self) -> None:
        """Try a write in the background, so that no call waits on a store that may still hang."""
        self._retry = None
        if self._queue:  # the last probe is still under way
            return
        token = next(self.tokens)
        address = Address(token, "")
        self._queue += [(Claim(address, token), None), (Release(address, token, False), None)]
        self._ready.set()


async def _patiently(work: Any) -> Any:
    task = asyncio.ensure_future(work)
    try:
        for _ in range(_PATIENCE):
            await asyncio.wait([task], timeout=0.25)
            if task.done():
                return task.result()
        raise TimeoutError
    finally:
        await _stop(task)


async def _stop(task: asyncio.Task[Any] | None) -> None:
    while task is not None and not task.done():
        task.cancel()  # again, if a client library took the first for its own timeout
        await asyncio.wait([task], timeout=0.1)
    if task is not None and not task.cancelled():
        task.exception()
