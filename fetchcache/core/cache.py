"""The one path of a call: look up, join or start a flight, load, and commit."""

from __future__ import annotations

import asyncio
from asyncio import CancelledError, get_running_loop
from collections.abc import Awaitable, Callable, Collection, Hashable
from math import inf
from typing import Any, TypeVar

from fetchcache.core import cycles
from fetchcache.core.calls import CallLoader, for_background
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
from fetchcache.core.loading import Loading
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
)
from fetchcache.core.record import FAILED, IN_MEMORY, Record
from fetchcache.core.singleflight import (
    CAN_START_AT_ONCE,
    Flight,
    Flights,
    FlightTable,
    current_flight,
)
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
        self.loading = Loading(self)
        self.tier: Tier | None = None
        self.closed = False
        # Until when memory can be believed without asking what other workers have changed.
        self.trusted_until = inf

    def stats(self) -> Stats:
        self.memory.collect_hits()
        return self.meter.snapshot(self.memory.entries, self.memory.bytes)

    # In one piece, since each call that it made would add a thirtieth to a join.
    async def get(self, key: CacheKey, loader: Loader[T], refresh: bool = False) -> T:  # noqa: C901
        """The answer for `key`: from what is kept, from a flight under way, or newly fetched."""
        if self.offline and not (isinstance(loader, CallLoader) and loader.local):
            return await self.get_stored(key, loader)
        setbacks = 0  # the times that it waited on another call, only for that to fail
        while True:
            if (tier := self.tier) is not None and clock.monotonic() >= self.trusted_until:
                await tier.catch_up()
            records = None if refresh else self.tables.get(key.table)
            record = records.get(key.row) if records else None
            if tier is not None and tier.expects_hits and loader.eager and not (record or refresh):
                record = None if loader.private else await tier.read_ahead(key, loader.codec)
            if record is not None and (outcome := self._serve(record, key, loader, True)):
                return loader.answer(record, outcome)
            table = self.flights.tables.get(get_running_loop()) or self.flights.here()
            flights, inside = table.listed.get(key.table), current_flight.get()
            flight, may_list = flights.get(key.row) if flights else None, True
            if inside is not None or refresh or setbacks or self.closed:
                flight, may_list = self._choose(table, key, loader, refresh, setbacks)
            if flight is None or flight.void:
                work = self.loading.work(key, loader, refresh, may_list)
                flight = Flight(table, key, loader, may_list)
                leader, waiter = loader, flight.join(loader, inside)
                # Not within another flight, where a long chain of calls would overflow the stack.
                flight.start(work, CAN_START_AT_ONCE and not inside and loader.eager)
            else:
                leader, waiter = flight.loader, flight.join(loader, inside)
                meter = self.meter
                meter.coalesced += 1
                if meter.hook is not None:
                    meter.emit_for("join", key)
            try:  # as `Flight.wait` does, without a coroutine for each caller
                record = await waiter
            except CancelledError:
                flight.leave(waiter)
                raise
            except Exception as error:
                found = self._after_failure(key, loader, leader, error, refresh)
                setbacks += 1
            else:
                # Nearly always it is new and kept, and no other function can have written it.
                if record is not None and record.state is IN_MEMORY and flight.fetched:
                    if leader is loader:
                        return loader.answer(record, LOADED)
                    if type(key.table) is not str:
                        return loader.answer(record, JOINED)
                found = self._second_look(flight, record, loader, leader)
            if found is not None:
                return loader.answer(*found)

    def _after_failure(
        self, key: CacheKey, loader: Loader[Any], leader: Any, error: Exception, refresh: bool
    ) -> tuple[Record, Outcome] | None:
        """Raises `error`, or gives the record that stands in for it, or None for "ask again"."""
        if not self.closed and not loader.shares_failure(leader, error):
            return None
        if refresh or (stale := self._fall_back(key, loader, error)) is None:
            raise
        return stale, AFTER_FAILURE

    def _second_look(
        self, flight: Flight, record: Record | None, loader: Loader[Any], leader: object
    ) -> tuple[Record, Outcome] | None:
        """This caller's answer in what a flight brought, or None for "ask again"."""
        if record is None:
            return None
        if not flight.fetched:  # a store's record met its leader's limits, but maybe not ours
            outcome = self._serve(record, flight.key, loader, False)
            return (record, outcome) if outcome else None
        if record.state is FAILED and (stale := self._fall_back(flight.key, loader, None)):
            return stale, AFTER_FAILURE
        if leader is loader:
            return record, LOADED
        is_refused = isinstance(loader, CallLoader) and not loader.accepts(leader, record, self)
        return None if is_refused else (record, JOINED)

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

    def hit(self, key: CacheKey, limits: Limits) -> Record | None:
        """The fresh record in memory, counted as a hit. The caller has just caught up."""
        record = self.memory.get(key)
        if record is None or judge(record, limits, clock.monotonic()) is not FRESH:
            return None
        self.memory.hit(record)
        return record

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
            if (leader := for_background(loader, record)) is None:
                return None
            table.start(key, leader, self.loading.work(key, leader, False)).detached = True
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

    def _choose(
        self, table: FlightTable, key: CacheKey, loader: Loader[Any], refresh: bool, setbacks: int
    ) -> tuple[Flight | None, bool]:
        """For an unusual call: the flight to join, if any, and whether a new one may be listed."""
        if self.closed:
            raise SessionClosedError("the session closed while this call was waiting")
        inside = current_flight.get()
        if inside is not None and cycles.must_reenter(inside, key, loader, table, refresh):
            return None, False
        if refresh:
            self.flights.void(key)
        flight = table.find(key)
        # Callers that can't share a failure would otherwise take turns to fail, one at a time.
        if setbacks > 1 and flight and isinstance(loader, CallLoader):
            may_join = setbacks == 2 and loader.is_like(flight.loader)
            return (flight, True) if may_join else (None, False)
        return flight, True

    def _count_stale(self, record: Record, error: BaseException | None) -> None:
        self.meter.stale += 1
        self.meter.emit_for("stale", record.key, record.size, error=error)

    # These act on this process alone.

    def remember(self, record: Record) -> None:
        """Put `record` in memory, in place of any entry or flight for its key."""
        self.flights.void(record.key)
        with self.memory.lock:
            self.loading.count_claims(record)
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
