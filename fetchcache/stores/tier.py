"""A store as the cache's second tier, shared by every worker of one session.

A store's fault never fails a call: `StoreUnavailable` ends here, and the call goes on alone.
"""

from __future__ import annotations

import asyncio
import math
import os
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from fetchcache.core.cache import Cache
from fetchcache.core.events import log
from fetchcache.core.key import EVERY_VARIANT, CacheKey
from fetchcache.core.protocols import RecordCodec
from fetchcache.core.record import KEEP, SUPERSEDE, Record
from fetchcache.core.singleflight import Flight
from fetchcache.stores import backend_factory, envelope
from fetchcache.stores.batcher import Batcher, Health, StoreUnavailable
from fetchcache.stores.lease import Lease
from fetchcache.stores.protocol import (
    ANY_VALUE,
    CHANGES_SECONDS,
    EVERYTHING,
    Address,
    Changes,
    Clear,
    Drop,
    Found,
    Read,
    tag_of,
)
from fetchcache.support import clock
from fetchcache.support.hashing import digest

_TRUST_SECONDS = 2.0  # how long memory is believed after the log of changes was read
_LONGEST_LIFE = 10 * 365 * 86400.0
_WATCH_BYTES = 500


class StoreTier:
    """One session's entries in SQLite or Redis, and the log through which workers keep in step."""

    def __init__(self, cache: Cache, session_id: str, url: str) -> None:
        self._cache = cache
        self._session = digest(session_id)
        self._connect = partial(backend_factory(url), self._session)
        if cache.ttl is None or math.isinf(cache.ttl):
            raise ValueError("a store needs a finite ttl, to say how long its entries stay good")
        self.health = Health(self._count_fault)
        self.batchers: dict[asyncio.AbstractEventLoop, Batcher] = {}
        self.leases: dict[Flight, Lease] = {}
        self._writer = os.urandom(8).hex()  # marks this cache's own lines in the log
        self._watched: dict[str, CacheKey] = {}  # what to forget when the log names a group
        self._watch_limit = 1024
        self._cursor: str | None = None
        self._caught_up_at = 0.0
        self._catching_up: dict[Batcher, asyncio.Future[Any]] = {}
        cache.memory.surcharge = _WATCH_BYTES
        cache.trusted_until = -math.inf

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
            clear = Clear(self.change(EVERYTHING))
            batcher = self.batchers[loop] = Batcher(self._connect, self.health, clear)
        return batcher

    def change(self, group: str) -> str:
        """A line for the log."""
        return f"{self._writer} {group}"

    def address(self, key: CacheKey, codec: RecordCodec | None) -> Address:
        """Where `key` lives in the store, which is part of the format. It is watched from now."""
        if key.variant:
            group = digest(f"{self._session}{repr(key.table)!r}None")
            member = "" if key.variant == EVERY_VARIANT else digest(repr(key.variant))
            key = key.with_variant(EVERY_VARIANT)
        else:
            assert codec is not None
            group = digest(f"{self._session}{codec.store_name(key.namespace)!r}{key.name!r}")
            member = ""
        if len(self._watched) >= self._watch_limit:
            self._unwatch_unused()
        self._watched[group] = key
        return Address(group, member)

    def _unwatch_unused(self) -> None:
        places: list[Any] = [*self._cache.flights.listings(), self._cache.tables]
        for group, key in self._watched.copy().items():
            tables = [place.get(key.table, ()) for place in places]
            if not any(table if key.variant else key.row in table for table in tables):
                self._watched.pop(group, None)
        self._watch_limit = 1024 + len(self._watched) * 5 // 4

    def watch(self, key: CacheKey, codec: RecordCodec) -> None:
        self.address(key, codec)

    async def catch_up(self) -> None:
        if self._cache.closed:
            return
        batcher = self.batcher()
        reading = self._catching_up.get(batcher)
        if reading is None:
            reading = self._catching_up[batcher] = batcher.ask(Changes(self._cursor))
            reading.add_done_callback(partial(self._apply_changes, batcher, clock.monotonic()))
        with suppress(StoreUnavailable):
            await asyncio.shield(reading)

    def _apply_changes(
        self, batcher: Batcher, asked_at: float, reading: asyncio.Future[Any]
    ) -> None:
        cache = self._cache
        del self._catching_up[batcher]
        if reading.exception() is not None:
            cache.trusted_until = clock.monotonic() + min(self.health.backoff, _TRUST_SECONDS)
            return
        expired = self._cursor is not None and asked_at - self._caught_up_at > CHANGES_SECONDS
        self._cursor, changes = reading.result()
        for change in [f"? {EVERYTHING}"] if changes is None or expired else changes:
            writer, _, group = change.partition(" ")
            if writer != self._writer and group == EVERYTHING:
                cache.forget_tables()
            elif writer != self._writer and (watched := self._watched.get(group)):
                cache.forget(watched)
        self._caught_up_at = asked_at
        cache.trusted_until = asked_at + _TRUST_SECONDS

    def lease(self, flight: Flight, replace: bool) -> FlightLease:
        return FlightLease(self, flight, replace)

    async def read(self, key: CacheKey, codec: RecordCodec) -> Record | None:
        asked_at = clock.monotonic()
        with suppress(StoreUnavailable):
            if found := await self.batcher().ask(Read(self.address(key, codec))):
                return self.decode(key, codec, found, asked_at)
        return None

    def decode(
        self, key: CacheKey, codec: RecordCodec, found: Found, asked_at: float
    ) -> Record | None:
        """The record in what a store found, or None if that is no use."""
        try:
            facts, body = envelope.unseal(found.data)
            record = codec.decode(key, body)
        except Exception:  # corrupt, or no longer of the function's type
            return None
        if self._cache.dropped.since(record.requested_at, record.tags):
            return None
        # By the store's own clock, so that workers' clocks needn't agree.
        record.born = asked_at - (facts.ttl + facts.grace - found.life)
        record.expires = record.born + facts.ttl
        record.stored_at, record.seconds = facts.stored_at, facts.seconds
        record.claims = facts.claims
        return record

    async def write(
        self, record: Record, encoded: tuple[bytes, float] | None, lease: Lease, replaces: str
    ) -> bool | None:
        """Whether the fill landed or another worker overruled it. None if there was no fill."""
        change = self.change(lease.address.group)
        if encoded is not None and lease.held:
            assert record.expires is not None
            body, grace = encoded
            ttl = min(record.expires - clock.monotonic(), _LONGEST_LIFE)
            facts = envelope.Facts(ttl, grace, record.stored_at, record.seconds, record.claims)
            data = envelope.seal(lease.token, facts, body)
            with suppress(StoreUnavailable):
                return await lease.fill(data, ttl + grace, change if replaces == ANY_VALUE else "")
        if replaces:  # the store must not go on serving the older value
            self.batcher().post(Drop(lease.address, change))
        return None

    async def put(self, record: Record, codec: RecordCodec) -> None:
        encoded = codec.encode(record)
        await self._cache.catch_up()
        lease = Lease(self.batcher(), self.address(record.key, codec))
        self._cache.remember(record)
        try:
            with suppress(StoreUnavailable):
                await lease.claim(ANY_VALUE, tuple)
            await self.write(record, encoded, lease, replaces=ANY_VALUE)
        finally:
            lease.release(open=False)
        if self._cache.memory.get(record.key) is not record:
            self._forget_again(partial(self._cache.forget, record.key))

    async def invalidate(self, key: CacheKey, codec: RecordCodec | None) -> None:
        with suppress(StoreUnavailable):
            await self._drop(key, codec)

    def discard(
        self, keys: Collection[CacheKey], tags: Collection[str], moment: float
    ) -> Awaitable[object]:
        return asyncio.gather(*(self._drop(key, None) for key in keys), return_exceptions=True)

    def _drop(self, key: CacheKey, codec: RecordCodec | None) -> asyncio.Future[Any]:
        address = self.address(key, codec)
        dropping = self.batcher().ask(Drop(address, self.change(address.group)))
        dropping.add_done_callback(lambda _: self._forget_again(partial(self._cache.forget, key)))
        return dropping

    async def clear(self) -> None:
        with suppress(StoreUnavailable):
            await self.batcher().ask(Clear(self.change(EVERYTHING)))
        self._forget_again(self._cache.forget_tables)

    def _forget_again(self, forget: Callable[[], None]) -> None:
        """1. This thread forgets a key. 2. Another reads it from the store. 3. The drop lands."""
        if len(self.batchers) > 1:
            forget()

    def close(self) -> Awaitable[object]:
        here = self.batchers.get(asyncio.get_running_loop())
        for loop, batcher in self.batchers.copy().items():
            if batcher is here:
                batcher.close_soon()
            else:
                with suppress(RuntimeError):  # that loop has closed
                    loop.call_soon_threadsafe(batcher.close_soon)
        return asyncio.wait([here.task]) if here else asyncio.sleep(0)


class FlightLease:
    """A flight's lease, in terms of records."""

    __slots__ = ("_codec", "_flight", "_lease", "_reject", "_tier")

    def __init__(self, tier: StoreTier, flight: Flight, replace: bool) -> None:
        self._tier = tier
        self._flight = flight
        self._codec: RecordCodec = flight.loader.codec
        self._reject = ANY_VALUE if replace else ""  # the tag of the value that won't do
        address = tier.address(flight.key, self._codec)
        self._lease = tier.leases[flight] = Lease(tier.batcher(), address)

    async def claim(self) -> Record | None:
        lease = self._lease
        try:
            while found := await lease.claim(self._reject, self._upstream):
                self._reject = tag_of(found.data)
                record = self._tier.decode(self._flight.key, self._codec, found, lease.asked_at)
                if record is not None:
                    return record
        except StoreUnavailable:
            pass
        return None

    async def fill(self, record: Record) -> bool:
        if record.state is not KEEP and record.state is not SUPERSEDE:
            return True
        encoded = self._codec.encode(record) if record.state is KEEP else None
        written = await self._tier.write(record, encoded, self._lease, self._reject)
        self._flight.written = written is True
        return written is not False

    def release(self, failed: bool) -> None:
        self._lease.release(open=failed)
        del self._tier.leases[self._flight]

    def _upstream(self) -> Iterable[Lease]:
        leases = self._tier.leases
        return (leases[other] for other in self._flight.upstream() if other in leases)
