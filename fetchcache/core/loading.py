"""A flight's work: take a store's record or fetch a new one, and commit it."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import TYPE_CHECKING, Any

from fetchcache.core.calls import CallLoader, for_background
from fetchcache.core.freshness import FRESH, REVALIDATE, TOLERATED, judge
from fetchcache.core.key import CacheKey
from fetchcache.core.protocols import Loader, Tier, TierLease
from fetchcache.core.record import KEEP, SUPERSEDE, Record
from fetchcache.core.singleflight import Flight, Work
from fetchcache.support import clock

if TYPE_CHECKING:
    from fetchcache.core.cache import Cache


class Loading:
    """The part of a cache that runs inside its flights."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._memory = cache.memory
        self._meter = cache.meter
        self._plain_work = self._load  # bound once

    def work(self, key: CacheKey, loader: Loader[Any], refresh: bool, listed: bool = True) -> Work:
        """What a new flight for `key` is to do. One that isn't listed stays out of the store."""
        if (tier := self._cache.tier) is not None and listed:
            if not loader.private:
                return partial(self._load_through, tier, refresh)
            tier.watch(key, loader.codec)
        self._meter.count_miss(key)
        return self._plain_work

    async def _load(self, flight: Flight, lease: TierLease | None = None) -> Record:
        """A flight's work: fetch, fill the lease if there is one, and commit."""
        cache, loader, meter = self._cache, flight.loader, self._meter
        flight.fetched = True
        started = clock.monotonic()
        try:
            record: Record = loader.to_record(cache, flight, await loader.fetch(cache, flight))
        except Exception as error:
            if isinstance(loader, CallLoader):
                loader.note_failure()
            meter.errors += 1
            meter.emit_for("error", flight.key, seconds=clock.monotonic() - started, error=error)
            raise
        record.seconds = record.born - started
        if (waiters := len(flight.waiters)) > 1:
            meter.saved(waiters - 1, record.size, record.seconds)
        if lease is None or (not flight.stopped and await lease.fill(record)):
            self._commit(flight, record)
        return record

    async def _load_through(self, tier: Tier, refresh: bool, flight: Flight) -> Record:
        """A flight's work with a second tier: take its record, or wait for one, or load."""
        lease, failed = tier.lease(flight, refresh), True
        loader = flight.loader
        try:
            if isinstance(loader, CallLoader):
                loader.note_claim(True)
            while (record := await lease.claim()) is not None:
                self._commit(flight, record)  # even if stale: to revalidate, or to fall back on
                verdict = judge(record, loader.limits(self._cache), clock.monotonic())
                if verdict is FRESH or verdict is TOLERATED:
                    self._memory.hit(record)
                    joiners = max(0, len(flight.waiters) - 1)
                    self._meter.saved(joiners, record.size, record.seconds)
                    return record
                if verdict is REVALIDATE and not flight.detached and for_background(loader, record):
                    return record
            self._meter.count_miss(flight.key)
            return await self._load(flight, lease)
        except asyncio.CancelledError:
            failed = False
            raise
        finally:
            lease.release(failed)
            if isinstance(loader, CallLoader):
                loader.note_claim(False)

    def _commit(self, flight: Flight, record: Record) -> None:
        """Keep what a flight brought, unless it was invalidated or refreshed over meanwhile."""
        # `forget` voids, then takes this lock to remove. So either `void` shows here, or the
        # removal comes after the put.
        memory = self._memory
        lock = memory.lock
        lock.acquire()  # at a third of the cost of `with`
        try:
            if flight.void or (
                record.tags and self._cache.dropped.since(record.requested_at, record.tags)
            ):
                return
            if record.state is KEEP:
                if record.claims and flight.fetched:
                    self.count_claims(record)
                memory.put(record)
            elif record.state is SUPERSEDE:
                memory.remove(flight.key)
        finally:
            lock.release()

    def count_claims(self, record: Record) -> None:
        older = self._memory.get(record.key)
        self._meter.claims += max(0, record.claims - (older.claims if older else 0))
