"""The one path of a call: look up, join or start a flight, load, and commit."""

from __future__ import annotations

import asyncio
from asyncio import get_running_loop
from collections.abc import Awaitable, Callable, Collection, Hashable
from functools import partial
from math import inf
from typing import Any, TypeVar

from fetchcache.core.cycles import reenters
from fetchcache.core.events import Event, Meter, Stats
from fetchcache.core.freshness import (
    ANY_AGE,
    EXPIRED,
    FRESH,
    REVALIDATE,
    TOLERATED,
    Limits,
    judge,
)
from fetchcache.core.key import CacheKey
from fetchcache.core.memory import Memory
from fetchcache.core.protocols import (
    AFTER_FAILURE,
    HIT,
    JOINED,
    LOADED,
    REVALIDATING,
    STALE_HIT,
    Loader,
    Outcome,
    RecordCodec,
    Tier,
    TierLease,
)
from fetchcache.core.record import FAILED, KEEP, SUPERSEDE, Record
from fetchcache.core.singleflight import Flight, Flights, FlightTable, current_flight
from fetchcache.core.tags import DroppedTags
from fetchcache.errors import OfflineError, SessionClosedError
from fetchcache.support import clock

T = TypeVar("T")


class Cache:
    """A session's memory and flights, and the second tier beneath them if it has one."""

    def __init__(
        self,
        max_bytes: int,
        ttl: float | None,
        hook: Callable[[Event], object] | None,
        offline: bool = False,
    ) -> None:
        self.ttl = ttl
        self.max_age = ttl or inf  # for a caller that sets no ttl of its own
        self.offline = offline
        self.meter = Meter(hook)
        self.memory = Memory(max_bytes, self.meter)
        self.tables = self.memory.tables
        self.flights = Flights()
        self.dropped = DroppedTags()
        self.tier: Tier | None = None
        self.closed = False
        # Until when memory can be believed without asking what other workers have changed.
        self.trusted_until = inf

    def stats(self) -> Stats:
        self.memory.collect_hits()
        return self.meter.snapshot(self.memory.entries, self.memory.bytes)

    async def get(self, key: CacheKey, loader: Loader[T], refresh: bool = False) -> T:
        """The answer for `key`: from what is kept, from a flight under way, or newly fetched."""
        if self.offline:
            return await self.get_stored(key, loader)
        while True:
            if self.tier is not None and clock.monotonic() >= self.trusted_until:
                await self.tier.catch_up()
            records = None if refresh else self.tables.get(key.table)
            record = records.get(key.row) if records else None
            if record is not None and (outcome := self._serve(record, key, loader, True)):
                return loader.answer(record, outcome)
            flight = self._join_or_start(key, loader, refresh)
            leader = flight.loader
            try:
                record = await flight.wait()
            except Exception as error:
                if not self.closed and not loader.shares_failure(leader, error):
                    continue
                if refresh or (record := self._fall_back(key, loader, error)) is None:
                    raise
                return loader.answer(record, AFTER_FAILURE)
            if not flight.fetched:  # a store's record met its leader's limits, but maybe not ours
                if outcome := self._serve(record, key, loader, False):
                    return loader.answer(record, outcome)
            elif record.state is FAILED and (stale := self._fall_back(key, loader, None)):
                return loader.answer(stale, AFTER_FAILURE)
            else:
                return loader.answer(record, LOADED if leader is loader else JOINED)

    async def get_stored(self, key: CacheKey, loader: Loader[T]) -> T:
        """As `get`, but it never fetches: a miss is an `OfflineError`."""
        limits = ANY_AGE if self.offline else loader.limits(self)
        record = await self.peek(key, None if loader.private else loader.codec, limits)
        if record is None:
            raise OfflineError(f"nothing is stored for this call in {key.namespace}")
        self.memory.hit(record)
        is_fresh = judge(record, limits, clock.monotonic()) is FRESH
        return loader.answer(record, HIT if is_fresh else STALE_HIT)

    async def peek(self, key: CacheKey, codec: RecordCodec | None, limits: Limits) -> Record | None:
        """The record within `limits`, from memory or, with a codec, a store. It isn't counted."""
        limits = ANY_AGE if self.offline else limits
        await self.catch_up()
        record = self.memory.get(key)
        if not _will_do(record, limits) and self.tier is not None and codec is not None:
            record = await self.tier.read(key, codec)
        return record if _will_do(record, limits) else None

    async def catch_up(self) -> None:
        if self.tier is not None and clock.monotonic() >= self.trusted_until:
            await self.tier.catch_up()

    def _serve(
        self, record: Record, key: CacheKey, loader: Loader[Any], counts: bool
    ) -> Outcome | None:
        """How `record` answers this caller with no wait, if it does."""
        verdict = judge(record, loader.limits(self), clock.monotonic())
        if verdict is FRESH or verdict is TOLERATED:
            if counts:
                self.memory.hit(record)
            return HIT if verdict is FRESH else STALE_HIT
        if verdict is not REVALIDATE:
            return None
        table = self.flights.here()
        if table.find(key) is None and not self.closed:
            self._start(table, key, loader, False).detached = True
        self._count_stale(record, None)
        return REVALIDATING

    def _fall_back(
        self, key: CacheKey, loader: Loader[Any], error: BaseException | None
    ) -> Record | None:
        """The record that `stale_if_error` allows in place of a failure."""
        record, limits = self.memory.get(key), loader.limits(self)
        if record is None or not limits.stale_if_error:
            return None
        if judge(record, limits, clock.monotonic()) is EXPIRED:
            return None
        self._count_stale(record, error)
        return record

    def _join_or_start(self, key: CacheKey, loader: Loader[Any], refresh: bool) -> Flight:
        if self.closed:
            raise SessionClosedError("the session closed while this call was waiting")
        table = self.flights.tables.get(get_running_loop()) or self.flights.here()
        inside = current_flight.get()
        if inside is not None and reenters(inside, key, loader, table):
            self.meter.count_miss(key)
            return table.start(key, loader, self._load, listed=False)
        if refresh:
            self.flights.void(key)
        elif (flight := table.find(key)) is not None:
            self.meter.coalesced += 1
            if self.meter.hook is not None:
                self.meter.emit_for("join", key)
            return flight
        return self._start(table, key, loader, refresh)

    def _start(
        self, table: FlightTable, key: CacheKey, loader: Loader[Any], refresh: bool
    ) -> Flight:
        if self.tier is not None:
            if not loader.private:
                return table.start(key, loader, partial(self._load_through, self.tier, refresh))
            self.tier.watch(key, loader.codec)
        self.meter.count_miss(key)
        return table.start(key, loader, self._load)

    async def _load(self, flight: Flight, lease: TierLease | None = None) -> Record:
        """A flight's work: fetch, fill the lease if there is one, and commit."""
        loader, meter = flight.loader, self.meter
        flight.fetched = True
        started = clock.monotonic()
        try:
            record: Record = loader.to_record(self, flight, await loader.fetch(self, flight))
        except Exception as error:
            meter.errors += 1
            meter.emit_for("error", flight.key, seconds=clock.monotonic() - started, error=error)
            raise
        record.seconds = record.born - started
        if (waiters := len(flight.waiters)) > 1:
            meter.saved(waiters - 1, record.size, record.seconds)
        if lease is None or await lease.fill(record):
            self._commit(flight, record)
        return record

    async def _load_through(self, tier: Tier, refresh: bool, flight: Flight) -> Record:
        """A flight's work with a second tier: take its record, or wait for one, or load."""
        lease, failed = tier.lease(flight, refresh), True
        try:
            while (record := await lease.claim()) is not None:
                self._commit(flight, record)  # even if stale: to revalidate, or to fall back on
                verdict = judge(record, flight.loader.limits(self), clock.monotonic())
                if verdict is FRESH or verdict is TOLERATED:
                    self.memory.hit(record)
                    joiners = max(0, len(flight.waiters) - 1)
                    self.meter.saved(joiners, record.size, record.seconds)
                    return record
                if verdict is REVALIDATE and not flight.detached:
                    return record
            self.meter.count_miss(flight.key)
            return await self._load(flight, lease)
        except asyncio.CancelledError:
            failed = False
            raise
        finally:
            lease.release(failed)

    def _commit(self, flight: Flight, record: Record) -> None:
        """Keep what a flight brought, unless it was invalidated or refreshed over meanwhile."""
        # `forget` voids, then takes this lock to remove. So either `void` shows here, or the
        # removal comes after the put.
        memory = self.memory
        memory.lock.acquire()  # at a third of the cost of `with`
        try:
            if flight.void or (
                record.tags and self.dropped.since(record.requested_at, record.tags)
            ):
                return
            if record.state is KEEP:
                if record.claims and flight.fetched:
                    self._count_claims(record)
                memory.put(record)
            elif record.state is SUPERSEDE:
                memory.remove(flight.key)
        finally:
            memory.lock.release()

    def _count_claims(self, record: Record) -> None:
        older = self.memory.get(record.key)
        self.meter.claims += max(0, record.claims - (older.claims if older else 0))

    def _count_stale(self, record: Record, error: BaseException | None) -> None:
        self.meter.stale += 1
        self.meter.emit_for("stale", record.key, record.size, error=error)

    # These act on this process alone.

    def remember(self, record: Record) -> None:
        """Put `record` in memory, in place of any entry or flight for its key."""
        self.flights.void(record.key)
        with self.memory.lock:
            self._count_claims(record)
            self.memory.put(record)

    def forget(self, key: CacheKey) -> None:
        self.flights.void(key)
        self.memory.remove(key)

    def forget_tables(self, chosen: Callable[[Hashable], bool] = lambda table: True) -> None:
        # Flights first: what one commits in between is then in memory's list.
        for listed in self.flights.listings():
            for table in filter(chosen, listed.copy()):
                self.flights.void_table(table)
        with self.memory.lock:
            for table in filter(chosen, self.tables.copy()):
                self.memory.remove_table(table)

    def forget_tag(self, tag: str, moment: float) -> None:
        """Forget whatever has `tag` and was requested before `moment`."""
        with self.memory.lock:
            self.dropped.add(tag, moment)
            self.memory.remove_tagged(tag, moment)

    # These act on the second tier too.

    async def put(self, record: Record, codec: RecordCodec) -> None:
        if self.tier is None:
            self.remember(record)
        else:
            await self.tier.put(record, codec)

    async def invalidate(self, key: CacheKey, codec: RecordCodec | None = None) -> None:
        self.forget(key)
        if self.tier is not None:
            await self.tier.invalidate(key, codec)

    def discard(
        self, keys: Collection[CacheKey], tags: Collection[str] = ()
    ) -> Awaitable[object] | None:
        """Drop responses as a side effect of a call. Awaiting the store is up to the caller."""
        moment = clock.stamp()
        for key in keys:
            self.forget(key)
        for tag in tags:
            self.forget_tag(tag, moment)
            self.memory.remove_tagged(tag)  # even if the clock has been set back
        return None if self.tier is None or self.closed else self.tier.discard(keys, tags, moment)

    async def clear(self) -> None:
        self.forget_tables()
        if self.tier is not None:
            await self.tier.clear()

    async def aclose(self) -> None:
        self.closed = True
        self.forget_tables()
        try:
            if tasks := self.flights.abort():
                await asyncio.wait(tasks)
        finally:  # even if this is cancelled, so that no task is left behind
            closing = self.tier and self.tier.close()
        if closing:
            await closing


def _will_do(record: Record | None, limits: Limits) -> bool:
    return record is not None and judge(record, limits, clock.monotonic()) in (FRESH, TOLERATED)
