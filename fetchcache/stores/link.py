"""One event loop's line to a store: batches each turn's operations, and rides out faults."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from itertools import islice
from typing import Any

from fetchcache import clock
from fetchcache.errors import StoreError
from fetchcache.stores.protocol import Address, Backend, Clear, Drop, Fill, Operation

_BATCH = 256
_BATCH_BYTES = 8 * 1024 * 1024
_MAX_OWED = 100_000
_BACKOFF = (0.5, 8.0)
# A store hangs if it gives no answer in this many quarter-seconds. They are counted, not timed,
# so that a loop which other code blocks doesn't blame the store.
_PATIENCE = 12


class Down(Exception):
    """The store is faulty just now. It never reaches a caller."""


class Health:
    """A store's state, shared by a session's links, and the invalidations that it has missed."""

    def __init__(self, on_fault: Callable[[BaseException], None]) -> None:
        self.on_fault = on_fault
        self.opened = False
        self.down_until = 0.0
        self.backoff = 0.0
        self.owed: dict[Address | None, Drop | Clear] = {}

    def fail(self, error: BaseException) -> None:
        self.backoff = min(max(self.backoff * 2, _BACKOFF[0]), _BACKOFF[1])
        self.down_until = clock.monotonic() + self.backoff
        self.on_fault(error)

    def owe(self, operation: Operation, clear: Clear) -> None:
        if isinstance(operation, Drop) and len(self.owed) < _MAX_OWED:
            self.owed[operation.address] = operation
        elif isinstance(operation, Drop | Clear):
            self.owed = {None: clear}


class Link:
    def __init__(self, connect: Callable[[], Backend], health: Health, clear: Clear) -> None:
        self.backend = connect()
        self.loop = asyncio.get_running_loop()
        self.wakers: dict[str, set[asyncio.Event]] = {}
        self._health = health
        self._clear = clear
        self._queue: deque[tuple[Operation, asyncio.Future[Any] | None]] = deque()
        self._ready = asyncio.Event()
        self._closing = False
        self._opened = False
        self._listener: asyncio.Task[None] | None = None
        self._retry: asyncio.TimerHandle | None = None
        # An empty context: these tasks belong to no caller and no flight.
        self.task = self.loop.create_task(self._serve(), context=Context())

    def ask(self, operation: Operation) -> asyncio.Future[Any]:
        """The operation's result, or `Down`. It runs even if the future is cancelled."""
        future = self.loop.create_future()
        self.post(operation, future)
        return future

    def post(self, operation: Operation, future: asyncio.Future[Any] | None = None) -> None:
        self._queue.append((operation, future))
        if self.task.done() or (self._health.backoff and self._is_down()):
            self._refuse(Down())
        else:
            self._ready.set()

    def listen(self) -> None:
        if not self._closing and (self._listener is None or self._listener.done()):
            self._listener = self.loop.create_task(self._listen(), context=Context())

    def close_soon(self) -> None:
        self._closing = True
        self._ready.set()

    def _is_down(self) -> bool:
        return clock.monotonic() < self._health.down_until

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
            self._refuse(Down())
            if self._retry is not None:
                self._retry.cancel()
            await _stop(self._listener)
            with suppress(Exception):
                await self.backend.aclose()

    async def _drain(self) -> None:
        health = self._health
        # What the store missed goes first, so that no read sees a value that was invalidated.
        owed, health.owed = health.owed, {}
        self._queue.extendleft((operation, None) for operation in owed.values())
        try:
            while self._queue:
                if not self._opened:
                    await _patiently(self.backend.open())
                    self._opened = health.opened = True
                for result in await _patiently(self.backend.run(self._batch())):
                    future = self._queue.popleft()[1]
                    if future is not None and not future.done():
                        future.set_result(result)
                health.backoff = 0.0
        except Exception as error:
            if isinstance(error, StoreError) and not health.opened:
                self._refuse(error)
                return
            health.opened = True
            health.fail(error)
            self._refuse(Down())

    def _batch(self) -> list[Operation]:
        batch, size = [], 0
        for operation, _ in islice(self._queue, _BATCH):
            batch.append(operation)
            if type(operation) is Fill and (size := size + len(operation.data)) > _BATCH_BYTES:
                break
        return batch

    def _refuse(self, error: Exception) -> None:
        while self._queue:
            operation, future = self._queue.popleft()
            self._health.owe(operation, self._clear)
            if future is not None and not future.done():
                future.set_exception(error)
        if self._health.owed and self._retry is None and not self._closing:
            self._retry = self.loop.call_later(self._health.backoff, self._pay, context=Context())

    def _pay(self) -> None:
        self._retry = None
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
