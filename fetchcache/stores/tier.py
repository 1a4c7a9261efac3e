"""A store as the cache's second tier, shared by every worker of one session.

A store's fault never fails a fetch: `StoreUnavailable` ends here, and the call goes on alone.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from fetchcache.core.cache import Cache
from fetchcache.core.events import log
from fetchcache.core.key import EVERY_VARIANT, CacheKey
from fetchcache.core.protocols import RecordCodec, RecordDecoder, TierLease
from fetchcache.core.record import Record
from fetchcache.core.singleflight import Flight
from fetchcache.errors import SessionClosedError, StoreError
from fetchcache.stores import labels, marks
from fetchcache.stores.batcher import Batcher
from fetchcache.stores.changes import ChangeLog
from fetchcache.stores.flights import FlightLease, ReadOnlyLease
from fetchcache.stores.health import Health, StoreUnavailable, uninterrupted
from fetchcache.stores.labels import EVERYTHING, Scope
from fetchcache.stores.lease import Lease
from fetchcache.stores.protocol import (
    ANY_VALUE,
    Address,
    Backend,
    Clear,
    Drop,
    Filled,
    Invalidation,
    Mark,
    Operation,
    Turn,
)
from fetchcache.stores.records import Records
from fetchcache.support.hashing import digest

_WATCH_BYTES = 500
MAX_OWED = 200_000
# A plain read is cheaper than a claim, but a miss then costs one more round trip.
READ_AFTER_HITS = 16

_new = tuple.__new__  # at a third of the cost of a named tuple's own


@lru_cache(maxsize=1024)
def _member(variant: str) -> str:
    return "" if variant == EVERY_VARIANT else digest(repr(variant))


class StoreTier:
    """One session's entries in SQLite or Redis."""

    def __init__(self, cache: Cache, session_id: str, connect: Callable[[str], Backend]) -> None:
        self._cache = cache
        self._session = digest(session_id)
        self._connect = partial(connect, self._session)
        if cache.ttl is None:
            raise ValueError(
                "a store needs a ttl, to say how long its entries stay good: math.inf keeps them"
            )
        self.changes = ChangeLog(cache)
        self.records = Records(cache, self.changes)
        self.health = Health(self._count_fault, self.changes.on_logged)
        self.batchers: dict[asyncio.AbstractEventLoop, Batcher] = {}
        self.leases: dict[Flight, Lease] = {}
        self.expects_hits = False
        self._hits_in_a_row = 0
        self._reading_ahead: set[Address] = set()
        cache.memory.surcharge = _WATCH_BYTES

    def _count_fault(self, error: BaseException) -> None:
        meter = self._cache.meter
        if not meter.store_errors:
            log.warning("the store failed (%s); fetching without it for now", type(error).__name__)
        meter.store_errors += 1
        meter.emit("store_error", "store", "", error=error)

    def batcher(self) -> Batcher:
        """The running loop's line to the store."""
        loop = asyncio.get_running_loop()
        batcher = self.batchers.get(loop)
        if batcher is None or (batcher.task.done() and not self._cache.closed):
            for old in [old for old, it in self.batchers.copy().items() if it.task.done()]:
                self.batchers.pop(old, None)
            batcher = Batcher(self._connect, self.health, create=not self._cache.offline)
            self.batchers[loop] = batcher
            if self._cache.closed:
                batcher.close_soon()
        return batcher

    def address(self, key: CacheKey, codec: RecordDecoder | None) -> Address:
        """Where `key` lives in the store, which is part of the format."""
        if key.variant:
            member = _member(key.variant)
            return _new(Address, (digest(f"{self._session}{repr(key.table)!r}None"), member))
        assert codec is not None
        name = codec.store_name(key.namespace)
        return _new(Address, (digest(f"{self._session}{name!r}{key.name!r}"), ""))

    def watch(self, key: CacheKey, codec: RecordCodec) -> None:
        self.watched_address(key, codec)

    def watched_address(self, key: CacheKey, codec: RecordCodec) -> Address:
        address = self.address(key, codec)
        self.changes.watch(address.group, key)
        return address

    async def catch_up(self) -> None:
        if not self._cache.closed:
            await self.changes.catch_up(self.batcher())

    async def run(self, operations: Sequence[Operation]) -> list[Any]:
        """For a caller who can't go on without the store."""
        if self._cache.closed:
            raise SessionClosedError("the session closed while its store was being read")
        try:
            return await asyncio.gather(*map(self.batcher().ask, operations))
        except StoreUnavailable:
            raise StoreError(f"the store failed ({self.health.cause})") from None

    def turn(self, name: str, interval: float = 0.0, pause: float = 0.0) -> asyncio.Future[Any]:
        """`Turn`, queued at once. It gives None if the store is down, and never raises."""
        result = asyncio.get_running_loop().create_future()

        def pass_on(asked: asyncio.Future[Any]) -> None:
            answer = None if asked.exception() else asked.result()
            if not result.done():
                result.set_result(answer)

        if self._cache.closed:
            result.set_result(None)
        else:
            turn = Turn(digest(f"{self._session} turn {name}"), interval, pause)
            self.batcher().ask(turn).add_done_callback(pass_on)
        return result

    def lease(self, flight: Flight, replace: bool) -> TierLease:
        return (
            ReadOnlyLease(self, flight)
            if self._cache.offline
            else FlightLease(self, flight, replace)
        )

    def give_up(self, flight: Flight) -> None:
        if lease := self.leases.get(flight):
            lease.release(open=False)

    def note_claim(self, was_hit: bool) -> None:
        self._hits_in_a_row = self._hits_in_a_row + 1 if was_hit else 0
        self.expects_hits = self._hits_in_a_row >= READ_AFTER_HITS

    async def read_ahead(self, key: CacheKey, codec: RecordDecoder) -> Record | None:
        """Bring a record into memory with no flight, unless anything changes meanwhile."""
        cache, changes = self._cache, self.changes
        if cache.closed:
            return None
        batcher = self.batcher()
        address, version = self.address(key, codec), changes.version
        flights = cache.flights.tables.get(batcher.loop)
        if address in self._reading_ahead or (flights and flights.find(key)):
            return None  # the rest of a crowd share a flight
        self._reading_ahead.add(address)
        try:
            record = await self.records.read(batcher, address, key, codec)
        except StoreUnavailable:
            record = None
        finally:
            self._reading_ahead.discard(address)
        if record is None:
            self.note_claim(was_hit=False)
        with cache.memory.lock:
            newer = cache.memory.get(key)  # which a flight, if one started now, would overwrite
            if newer or record is None or changes.version != version or cache.closed:
                return newer
            if record.tags and cache.dropped.since(record.requested_at, record.tags):
                return None
            changes.watch(address.group, key)
            cache.memory.put(record)
        return record

    async def read(self, key: CacheKey, codec: RecordCodec) -> Record | None:
        try:
            return await self.records.read(self.batcher(), self.address(key, codec), key, codec)
        except StoreUnavailable:
            if self._cache.offline:  # it has no fetch to fall back on, so this is no mere miss
                raise StoreError(f"the store failed ({self.health.cause})") from None
            return None

    async def write(
        self, record: Record, encoded: tuple[bytes, float] | None, lease: Lease, replaces: str
    ) -> Filled | None:
        """None if there was no fill. Then the store is rid of the value that this `replaces`."""
        batcher, address = self.batcher(), lease.address
        if encoded is not None and lease.held:
            change = ""
            if replaces == ANY_VALUE:
                self.changes.track(batcher, Drop(address, change := self._line(address.group)))
            with suppress(StoreUnavailable):
                if filled := await self.records.save(batcher, lease, record, encoded, change):
                    return filled
        if replaces:
            self._send(Drop(address, self._line(address.group)), None)
        return None

    async def put(self, record: Record, codec: RecordCodec) -> None:
        encoded, key = codec.encode(record), record.key
        await self._cache.catch_up()
        lease = Lease(self.batcher(), self.watched_address(key, codec), labels.fingerprint(key))
        self._cache.remember(record)
        try:
            with suppress(StoreUnavailable):
                await lease.claim(ANY_VALUE)
            filled = await self.write(record, encoded, lease, replaces=ANY_VALUE)
        finally:
            lease.release(open=False)
        # A call may have read the older value from the store just before this one landed.
        may_have_read = filled not in (None, Filled.VOID) or len(self.batchers) > 1
        if may_have_read and self._cache.memory.get(key) is not record:
            self._cache.forget(key)

    async def invalidate(self, key: CacheKey, codec: RecordCodec | None) -> None:
        await self._confirmed(self._drop(key, codec))

    def discard(
        self, keys: Collection[CacheKey], tags: Collection[str], moment: float
    ) -> Awaitable[object]:
        drops = [self._drop(key, None) for key in keys]
        for tag in tags:
            if self.health.had_format_1:
                self.batcher().post(marks.for_format_1(tag, moment))
            mark = Mark(tag, moment, marks.DROP_SECONDS, self._line(f"{tag} {moment!r}"))
            drops.append(self._ask(mark))
        return asyncio.shield(asyncio.gather(*drops, return_exceptions=True))

    async def clear(self, scope: Scope = EVERYTHING) -> None:
        scope.mark  # noqa: B018 (a function with no name across processes fails here)
        clearing = self._ask(Clear.by(self.changes.author(), scope))
        forget = partial(labels.forget, self._cache, scope.has_key)
        clearing.add_done_callback(lambda _: self._forget_again(forget))
        await self._confirmed(clearing)

    def _drop(self, key: CacheKey, codec: RecordCodec | None) -> asyncio.Future[Any]:
        address = self.address(key, codec)
        dropping = self._ask(Drop(address, self._line(address.group)))
        dropping.add_done_callback(lambda _: self._forget_again(partial(self._cache.forget, key)))
        return dropping

    def _line(self, change: str) -> str:
        return f"{self.changes.author()} {change}"

    def _ask(self, operation: Invalidation) -> asyncio.Future[Any]:
        future = asyncio.get_running_loop().create_future()
        self._send(operation, future)
        return future

    def _send(self, operation: Invalidation, future: asyncio.Future[Any] | None) -> None:
        batcher, health = self.batcher(), self.health
        if len(health.owed) >= MAX_OWED:
            log.error("the store has missed %d invalidations, so it will be cleared", MAX_OWED)
            health.owed = {at: it for at, it in health.owed.copy().items() if type(it) is Clear}
            self._send(Clear.by(self.changes.author(), EVERYTHING), None)
        self.changes.track(batcher, operation)
        batcher.post(operation, future)

    async def _confirmed(self, asked: asyncio.Future[Any]) -> None:
        try:
            await uninterrupted(asked)  # its callbacks are for when it lands
        except StoreUnavailable:
            raise StoreError(
                f"the store didn't confirm this invalidation ({self.health.cause}). It has acted"
                " in memory, and is sent again for as long as the session is open."
            ) from None

    def _forget_again(self, forget: Callable[[], None]) -> None:
        """1. This thread forgets a key. 2. Another reads it from the store. 3. The drop lands."""
        if len(self.batchers) > 1:
            forget()

    def close(self) -> Awaitable[object]:
        here = self.batchers.get(asyncio.get_running_loop())
        if self.health.owed and (here is None or here.task.done()):
            self.batchers.pop(asyncio.get_running_loop(), None)
            here = self.batcher()
        for loop, batcher in self.batchers.copy().items():
            if batcher is not here:
                with suppress(RuntimeError):  # that loop has closed
                    loop.call_soon_threadsafe(batcher.close_soon)
        if here is None or here.task.done():
            return asyncio.gather()
        self.changes.check(here)
        here.close_soon()
        here.task.add_done_callback(self._report_losses)
        return asyncio.shield(here.task)

    def _report_losses(self, _: object) -> None:
        owed, self.health.owed = self.health.owed, {}
        if owed:
            log.error(
                "the session closed with %d invalidations that the store never confirmed (%s), so"
                " it may serve outdated entries: clear them once it is back",
                len(owed),
                self.health.cause,
            )
