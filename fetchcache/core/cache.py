"""The one path of a call: memory, then a flight, then the source."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Callable, Hashable
from enum import Enum
from typing import Any, Protocol

from fetchcache.core.events import Event, Meter, Stats
from fetchcache.core.memory import KEEP, SUPERSEDE, Memory, Slot
from fetchcache.core.singleflight import Flight, Flights, FlightTable, current_flight
from fetchcache.errors import CycleError, SessionClosedError
from fetchcache.keys.plain import Key
from fetchcache.support import clock

_MAX_REENTRIES = 32


class Source(Protocol):
    """Where values come from: a decorated function, or one HTTP request."""

    @property
    def private(self) -> bool:
        """Whether to stay out of a store altogether."""

    @property
    def ttl(self) -> float | None: ...
    @property
    def stale_if_error(self) -> float: ...
    @property
    def stale_while_revalidate(self) -> float: ...

    def fetch(self, cache: Cache, flight: Flight) -> Awaitable[Any]:
        """Get the value, retries included."""

    def settle(self, cache: Cache, flight: Flight, value: Any) -> Slot:
        """Wrap the value in a slot whose `state` and `expires` say what becomes of it."""

    def store_name(self, namespace: Hashable) -> str:
        """The namespace's name in every process."""

    def dump(self, slot: Slot) -> tuple[bytes, float] | None:
        """The bytes for a store and how long they are of use once stale, or None to keep out."""

    def load(self, namespace: Hashable, key: Key, data: memoryview) -> Slot:
        """The reverse of `dump`. Any error means a miss."""


class Mode(Enum):
    NORMAL = "normal"
    REFRESH = "refresh"  # whatever is stored won't do
    BACKGROUND = "background"  # the callers already have a stale value


class Cache:
    """A session's memory and flights. `SharedCache` adds a store beneath them."""

    def __init__(
        self,
        max_bytes: int,
        ttl: float | None,
        hook: Callable[[Event], object] | None,
        surcharge: int = 0,
    ) -> None:
        self.ttl = ttl
        self.meter = Meter(hook)
        self.memory = Memory(max_bytes, self.meter, surcharge)
        self.tables = self.memory.tables
        self.flights = Flights()
        self.closed = False
        # Until when memory can be believed without asking what other workers have changed.
        self.trusted_until = math.inf

    def stats(self) -> Stats:
        self.memory.collect_hits()
        return self.meter.snapshot(self.memory.entries, self.memory.bytes)

    async def call(
        self, source: Source, namespace: Hashable, key: Key, args: Any, refresh: bool = False
    ) -> Any:
        """The value for `key`: stored, from a flight under way, or fetched with `args`."""
        while True:
            if self.trusted_until is not math.inf:
                await self.catch_up()
            slots = self.tables.get(namespace)
            if slots and (slot := slots.get(key)) is not None and not refresh:
                if slot.is_fresh():
                    self.memory.hit(slot)
                    return slot.read()
                if slot.is_fresh(source.stale_while_revalidate):
                    self.revalidate(source, namespace, key, args)
                    return self.serve_stale(slot).read()
            flight = self.board(source, namespace, key, args, refresh)
            route = flight.source
            seat = flight.join()
            try:
                slot = await seat
            except asyncio.CancelledError:
                flight.leave(seat)
                raise
            except Exception as error:
                if self.closed:
                    raise
                if route is not source:  # another function failed, and this one may not
                    continue
                slot = None if refresh else self.stale_fallback(source, namespace, key, error)
                if slot is None:
                    raise
            if slot is not None:  # None: a store had a stale value, which is now in memory
                return slot.value if slot.thaw is None else slot.thaw(slot.value)

    def board(
        self, source: Source, namespace: Hashable, key: Key, args: Any, refresh: bool = False
    ) -> Flight:
        """The flight to wait on: the one under way for `key`, or a new one."""
        if self.closed:
            raise SessionClosedError("the session closed while this call was waiting")
        table = self.flights.here()
        inside = current_flight.get()
        if inside is not None and _reenters(inside, source, namespace, key, args, table):
            self.count_miss(namespace, key)
            return table.start(namespace, key, source, args, self.fetch, listed=False)
        if refresh:
            self.flights.void(namespace, key)
            return self.start(table, namespace, key, source, args, Mode.REFRESH)
        flight = table.find(namespace, key)
        if flight is None:
            return self.start(table, namespace, key, source, args, _NORMAL)
        self.meter.coalesced += 1
        if self.meter.hook is not None:
            self.meter.emit("join", namespace, key)
        return flight

    def revalidate(self, source: Source, namespace: Hashable, key: Key, args: Any) -> Flight | None:
        """Start a flight that nobody waits for, unless one is under way."""
        table = self.flights.here()
        if table.find(namespace, key) is not None:
            return None
        flight = self.start(table, namespace, key, source, args, Mode.BACKGROUND)
        flight.detach()
        return flight

    def start(
        self,
        table: FlightTable,
        namespace: Hashable,
        key: Key,
        source: Source,
        args: Any,
        mode: Mode,
    ) -> Flight:
        self.count_miss(namespace, key)
        return table.start(namespace, key, source, args, self.fetch)

    def count_miss(self, namespace: Hashable, key: Key) -> None:
        self.meter.misses += 1
        if self.meter.hook is not None:
            self.meter.emit("miss", namespace, key)

    async def fetch(self, flight: Flight, land: bool = True) -> Slot:
        source, meter = flight.source, self.meter
        started = clock.monotonic()
        try:
            value = await source.fetch(self, flight)
            slot: Slot = source.settle(self, flight, value)
        except Exception as error:
            meter.errors += 1
            seconds = clock.monotonic() - started
            meter.emit("error", flight.namespace, flight.key, seconds=seconds, error=error)
            raise
        slot.seconds = clock.monotonic() - started
        if len(flight.waiters) > 1:
            meter.saved(len(flight.waiters) - 1, slot.size, slot.seconds)
        if land:
            self.land(flight, slot)
        return slot

    def land(self, flight: Flight, slot: Slot, fetched: bool = True) -> None:
        """Store what a flight fetched, unless it was invalidated or refreshed over meanwhile."""
        if flight.void:
            return
        if slot.state == KEEP:
            if slot.claims and fetched:
                self._count_claims(slot)
            self.memory.put(slot)
        elif slot.state == SUPERSEDE:
            self.memory.remove(slot.namespace, slot.key)
        # 1. `void` is false above. 2. Another thread voids the flight and finds nothing to
        # remove. 3. The put lands. Hence a second look.
        if flight.void:
            self.memory.remove(slot.namespace, slot.key)

    def _count_claims(self, slot: Slot) -> None:
        older = self.memory.get(slot.namespace, slot.key)
        self.meter.claims += max(0, slot.claims - (older.claims if older else 0))

    def count_retry(
        self, namespace: Hashable, key: Key, error: BaseException | None, wait: float
    ) -> None:
        self.meter.retries += 1
        self.meter.emit("retry", namespace, key, seconds=wait, error=error)

    def stale_fallback(
        self, source: Source, namespace: Hashable, key: Key, error: BaseException | None
    ) -> Slot | None:
        """The value that `stale_if_error` allows in place of a failure."""
        slot = self.memory.get(namespace, key) if source.stale_if_error else None
        if slot is None or not slot.is_fresh(source.stale_if_error):
            return None
        return self.serve_stale(slot, error)

    def serve_stale(self, slot: Slot, error: BaseException | None = None) -> Slot:
        self.meter.stale += 1
        self.meter.emit("stale", slot.namespace, slot.key, slot.size, error=error)
        return slot

    def forget(self, namespace: Hashable, key: Key | None = None) -> None:
        """Drop a key, or a whole group, from this process."""
        self.flights.void(namespace, key)
        self.memory.remove(namespace, key)

    def forget_all(self) -> None:
        self.flights.void_all()
        self.memory.clear()

    # What follows is async because `SharedCache` does I/O there.

    async def open(self) -> None:
        pass

    async def catch_up(self) -> None:
        pass

    async def peek(self, source: Source, namespace: Hashable, key: Key) -> Slot | None:
        slot = self.memory.get(namespace, key)
        return slot if slot is not None and slot.is_fresh() else None

    async def put(self, source: Source, slot: Slot) -> None:
        self.flights.void(slot.namespace, slot.key)
        self._count_claims(slot)
        self.memory.put(slot)

    async def invalidate(self, source: Source, namespace: Hashable, key: Key | None) -> None:
        self.forget(namespace, key)

    async def clear(self) -> None:
        self.forget_all()

    async def aclose(self) -> None:
        self.closed = True
        self.forget_all()
        await self.flights.aclose()


_NORMAL = Mode.NORMAL


def _reenters(
    inside: Flight, source: Source, namespace: Hashable, key: Key, args: Any, table: FlightTable
) -> bool:
    """Whether a flight for this key waits on the caller. Raises if it is the very same call."""
    if table.listed.get(namespace, {}).get(key) is None and not inside.void:
        return False
    same_key = [
        flight
        for flight in inside.upstream()
        if flight.key == key and flight.namespace == namespace and flight.task is not None
        if flight.table is table
    ]
    if len(same_key) >= _MAX_REENTRIES or any(
        flight.source is source and _equal(flight.args, args) for flight in same_key
    ):
        raise CycleError(f"a call in {namespace} waits on itself, directly or through other calls")
    return bool(same_key)


def _equal(first: Any, second: Any) -> bool:
    try:
        return bool(first == second)
    except Exception:  # arrays and the like refuse to say
        return False
