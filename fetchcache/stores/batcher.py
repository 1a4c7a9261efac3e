"""One event loop's line to a store: batches each turn's operations, and rides out faults."""

import asyncio
import os
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import suppress
from contextvars import Context
from functools import partial
from itertools import count
from typing import Any

from fetchcache.errors import StoreError
from fetchcache.stores import sweep, unsealing
from fetchcache.stores.health import Health, StoreUnavailable
from fetchcache.stores.protocol import (
    Address,
    Backend,
    Changes,
    Claim,
    Clear,
    Drop,
    Fill,
    Found,
    Mark,
    Operation,
    Peek,
    Read,
    ReadMark,
    Release,
    Renew,
    Scan,
    Turn,
)
from fetchcache.stores.watchdog import Watchdog

_BATCH = 256
_URGENT_BATCH = 2048
_BATCH_BYTES = 1024 * 1024  # more falls out of the CPU's cache, and keeps callers waiting
_URGENT = (Renew, Turn)  # these are about time, so they pass whatever is queued
_CHANGING = frozenset({Fill, Drop, Mark, Clear})
_FINDING = frozenset({Read, Claim})
_READING = frozenset({Read, ReadMark, Changes, Scan, Peek})

_Request = tuple[Any, asyncio.Future[Any] | None]


class Batcher:
    """Sends one loop's operations to a backend, in order and in batches.

    A `Clear` starts in its turn, and then takes turns with what follows it.
    """

    def __init__(self, connect: Callable[[], Backend], health: Health, create: bool = True) -> None:
        self.backend = connect()
        self.loop = asyncio.get_running_loop()
        self.wakers: dict[str, set[asyncio.Event]] = {}
        self.serials = map("{:020x}".format, count(int.from_bytes(os.urandom(10)) // 2))
        self._connect = connect
        self._health = health
        self._create = create
        self._queue: deque[_Request] = deque()
        self._urgent: deque[_Request] = deque()
        self._sent: list[_Request] = []
        self._sweeps: dict[int, AsyncGenerator[int]] = {}  # by the id of their request
        self._ready = asyncio.Event()
        self._expected_size = _BATCH_BYTES // 4  # of a value, so that the first reads are few
        self._closing = False
        self._stopped = False
        self._opened = False
        self._behind = True  # whether the store may have missed invalidations
        self._listener: asyncio.Task[None] | None = None
        self._retry: asyncio.TimerHandle | None = None
        self._probe_is_due = False
        self.task = self._spawn(self._serve())
        self._watchdog = Watchdog(self.task)

    def ask(self, operation: Operation | Clear) -> asyncio.Future[Any]:
        """The operation's result, or `StoreUnavailable`. Cancelling doesn't stop it."""
        future: asyncio.Future[Any] = asyncio.Future(loop=self.loop)
        self.post(operation, future)
        return future

    def post(self, operation: Operation | Clear, future: asyncio.Future[Any] | None = None) -> None:
        health = self._health
        if self._stopped or (
            health.backoff and not (health.can_only_read and type(operation) in _READING)
        ):
            self._refuse([(operation, future)], StoreUnavailable())
        else:
            (self._urgent if type(operation) in _URGENT else self._queue).append(
                (operation, future)
            )
            self._ready.set()

    def listen(self) -> None:
        if not self._closing and (self._listener is None or self._listener.done()):
            self._listener = self._spawn(self._listen())

    def close_soon(self) -> None:
        """Stop once all that is queued has been sent, and all that is owed tried once more."""
        self._closing = True
        self._ready.set()

    def _spawn(self, work: Any) -> asyncio.Task[None]:
        """In an empty context, since it belongs to no caller, and never eagerly."""
        return asyncio.Task(work, loop=self.loop, name="fetchcache store", context=Context())

    async def _listen(self) -> None:
        with suppress(Exception):  # the waiters' timers cover for it, and start it again
            await self.backend.listen(self._wake)

    def _wake(self, group: str | None) -> None:
        for waiting in self.wakers.values() if group is None else [self.wakers.get(group, set())]:
            for event in waiting:
                event.set()

    async def _serve(self) -> None:
        try:
            while (not self._closing or self._ready.is_set()) and not self.task.cancelling():
                await self._ready.wait()
                self._ready.clear()
                try:
                    await self._drain()
                except Exception as error:
                    await self._recover(error)
                if self._closing:
                    await asyncio.sleep(0)  # what was just answered may have a last thing to send
        finally:  # also when asyncio.run ends under a long-lived session
            self._closing = self._stopped = True
            self._refuse_all(StoreUnavailable())
            if self._retry is not None:
                self._retry.cancel()
            await self._disconnect()

    async def _drain(self) -> None:
        await self._send_all()
        is_due = self._probe_is_due or not self._health.can_only_read
        if self._health.backoff and is_due and not self._closing:
            self._probe_is_due = False
            # Try a write here, so that no call waits on a store that may still hang or be full.
            token = os.urandom(16).hex()
            address = Address(token, "")
            writing = [Claim(address, token), Release(address, token, False)]
            self._queue += [(it, None) for it in (writing if self._create else [Read(address)])]
            await self._send_all()
            self._health.backoff = 0.0
            await self._send_all()

    async def _send_all(self) -> None:
        health = self._health
        if self._behind:  # what the store missed goes first, so that no read sees it
            self._behind = False
            self._queue.extendleft((it, None) for it in reversed(health.owed.copy().values()))
        while self._queue or self._urgent:
            if not self._opened:
                await self._watchdog.wait(self.backend.open(self._create))
                self._opened = health.opened = True
                health.had_format_1 = self.backend.had_format_1
            if batch := self._take_batch():
                self._answer(await self._watchdog.wait(self.backend.run(batch)))
            if self._queue and type(self._queue[0][0]) is Clear:
                await self._sweep()

    def _take_batch(self) -> list[Operation]:
        sent, queue, size = self._sent, self._queue, 0
        while self._urgent and len(sent) < _URGENT_BATCH:
            sent.append(self._urgent.popleft())
        most = len(sent) + _BATCH
        while queue and len(sent) < most and size <= _BATCH_BYTES:
            operation = queue[0][0]
            if type(operation) is Clear:
                break
            sent.append(queue.popleft())
            if type(operation) in _FINDING:
                size += self._expected_size
            elif type(operation) is Fill:
                size += len(operation.data)
        return [operation for operation, _ in sent]

    def _answer(self, results: list[Any]) -> None:
        sent, self._sent, size, reads = self._sent, [], 0, 0
        for (operation, future), result in zip(sent, results, strict=False):
            if type(operation) in _FINDING:
                size += len(result.data) if type(result) is Found else 0
                reads += 1
            elif type(operation) in _CHANGING:
                self._confirm(operation)
            if future is not None and not future.done():
                future.set_result(result)
        self._queue.extendleft(reversed(sent[len(results) :]))
        if size >= unsealing.WORTH_SHARING:
            unsealing.share(self.loop, results)
        if reads:  # a few misses among large values don't make the next batch a huge one
            self._expected_size = max(size // reads, self._expected_size // 8)

    def _confirm(self, operation: Fill | Drop | Mark | Clear) -> None:
        if self._health.owed and not isinstance(operation, Fill):
            self._health.settle(operation)
        if operation.change:
            self._health.on_logged(operation.change)

    async def _sweep(self) -> None:
        """One step of the `Clear` at the head of the queue."""
        request = self._queue[0]
        if id(request) not in self._sweeps:
            self._sweeps[id(request)] = sweep.clear(
                partial(sweep.run_all, self.backend), request[0]
            )
        if await self._watchdog.wait(anext(self._sweeps[id(request)], None)) is None:
            del self._sweeps[id(request)]
            self._sent.append(self._queue.popleft())
            self._answer([None])
        else:
            self._queue.rotate(-1)

    async def _recover(self, error: Exception) -> None:
        if isinstance(error, StoreError) and not self._health.opened:
            self._refuse_all(error)
        else:
            self._health.fail(error, self.backend.lacks_room(error))
            unsent, self._queue = self._queue, deque()
            self._refuse_all(StoreUnavailable())
            # Reads last, since they may go on only if no invalidation was refused.
            for request in sorted(unsent, key=lambda it: type(it[0]) in _READING):
                self.post(*request)
        # The address may lead to another server by now, or the path to another file.
        await self._disconnect()
        self.backend, self._opened = self._connect(), False

    async def _disconnect(self) -> None:
        while self._sweeps:
            await self._sweeps.popitem()[1].aclose()
        while self._listener is not None and not self._listener.done():
            self._listener.cancel()  # again, if a client library took the first for its timeout
            await asyncio.wait([self._listener], timeout=0.1)
        with suppress(Exception):
            await self._watchdog.wait(self.backend.aclose())

    def _refuse_all(self, error: Exception) -> None:
        requests = [*self._sent, *self._urgent, *self._queue]
        self._sent, self._urgent, self._queue = [], deque(), deque()
        self._refuse(requests, error)

    def _refuse(self, requests: Iterable[_Request], error: Exception) -> None:
        self._behind = True
        for operation, future in requests:
            if type(operation) in (Drop, Clear) or (type(operation) is Mark and operation.moment):
                self._health.owe(operation)
            if future is not None and not future.done():
                future.set_exception(error)
        if self._health.backoff and self._retry is None and not self._closing:
            self._retry = self.loop.call_later(self._health.backoff, self._probe, context=Context())

    def _probe(self) -> None:
        self._retry, self._probe_is_due = None, True
        if not (self._queue or self._sent):  # or else the last probe is still under way
            self._ready.set()
