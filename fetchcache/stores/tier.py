"""The cache with a store beneath its memory, shared by every worker of one session.

A store's fault never fails a call: `StoreUnavailable` ends here, and the call goes on alone.
"""

from __future__ import annotations

import asyncio
import math
import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from fetchcache.core.cache import Cache, Mode, Source
from fetchcache.core.events import Event, log
from fetchcache.core.memory import PASS, SUPERSEDE, Slot
from fetchcache.core.singleflight import Flight, FlightTable
from fetchcache.keys.plain import Key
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
_WATCH_BYTES = 400


class SharedCache(Cache):
    def __init__(
        self,
        max_bytes: int,
        ttl: float | None,
        hook: Callable[[Event], object] | None,
        session_id: str,
        url: str,
    ) -> None:
        super().__init__(max_bytes, ttl, hook, _WATCH_BYTES)
        self._session = digest(session_id)
        self._connect = partial(backend_factory(url), self._session)
        if ttl is None or math.isinf(ttl):
            raise ValueError("a store needs a finite ttl, to say how long its entries stay good")
        self._health = Health(self._count_fault)
        self._batchers: dict[asyncio.AbstractEventLoop, Batcher] = {}
        self._leases: dict[Flight, Lease] = {}
        self._writer = os.urandom(8).hex()  # marks this cache's own lines in the log
        # What to forget here when the log names a group.
        self._watched: dict[str, tuple[Hashable, Key | None]] = {}
        self._watch_limit = 1024
        self._cursor: str | None = None
        self._caught_up_at = 0.0
        self._catching_up: dict[Batcher, asyncio.Future[Any]] = {}
        self.trusted_until = -math.inf

    def _count_fault(self, error: BaseException) -> None:
        if not self.meter.store_errors:
            log.warning("the store failed (%s); fetching without it for now", type(error).__name__)
        self.meter.store_errors += 1
        self.meter.emit("store_error", "store", "", error=error)

    def _batcher(self) -> Batcher:
        loop = asyncio.get_running_loop()
        batcher = self._batchers.get(loop)
        if batcher is None or (batcher.task.done() and not self.closed):
            self._batchers = {old: it for old, it in self._batchers.items() if not it.task.done()}
            clear = Clear(self._change(EVERYTHING))
            batcher = self._batchers[loop] = Batcher(self._connect, self._health, clear)
        return batcher

    def _change(self, group: str) -> str:
        return f"{self._writer} {group}"

    def _address(self, source: Source, namespace: Hashable, key: Key | None) -> Address:
        """Where `key` lives in the store. From now on, changes to it are watched for."""
        name = source.store_name(namespace)
        grouped = isinstance(namespace, tuple)
        group = digest(f"{self._session}{name!r}{None if grouped else key!r}")
        if len(self._watched) >= self._watch_limit:
            self._unwatch_unused()
        self._watched[group] = (namespace, None if grouped else key)
        return Address(group, digest(repr(key)) if grouped and key is not None else "")

    def _unwatch_unused(self) -> None:
        places: list[Any] = [table.listed for table in list(self.flights.tables.values())]
        places.append(self.tables)
        for group, (namespace, key) in list(self._watched.items()):
            holders = [place.get(namespace, ()) for place in places]
            if not any(holder if key is None else key in holder for holder in holders):
                self._watched.pop(group, None)
        self._watch_limit = 1024 + len(self._watched) * 5 // 4

    async def open(self) -> None:
        await self.catch_up()

    async def catch_up(self) -> None:
        """Forget what other workers have changed, unless that was done a moment ago."""
        now = clock.monotonic()
        if now < self.trusted_until or self.closed:
            return
        batcher = self._batcher()
        reading = self._catching_up.get(batcher)
        if reading is None:
            reading = self._catching_up[batcher] = batcher.ask(Changes(self._cursor))
            reading.add_done_callback(partial(self._apply_changes, batcher, now))
        with suppress(StoreUnavailable):
            await asyncio.shield(reading)

    def _apply_changes(
        self, batcher: Batcher, asked_at: float, reading: asyncio.Future[Any]
    ) -> None:
        del self._catching_up[batcher]
        if reading.exception() is not None:
            self.trusted_until = clock.monotonic() + min(self._health.backoff, _TRUST_SECONDS)
            return
        expired = self._cursor is not None and asked_at - self._caught_up_at > CHANGES_SECONDS
        self._cursor, changes = reading.result()
        for change in [f"? {EVERYTHING}"] if changes is None or expired else changes:
            writer, _, group = change.partition(" ")
            if writer != self._writer and group == EVERYTHING:
                self.forget_all()
            elif writer != self._writer and (watched := self._watched.get(group)):
                self.forget(*watched)
        self._caught_up_at = asked_at
        self.trusted_until = asked_at + _TRUST_SECONDS

    def start(
        self,
        table: FlightTable,
        namespace: Hashable,
        key: Key,
        source: Source,
        args: Any,
        mode: Mode,
    ) -> Flight:
        address = self._address(source, namespace, key)
        if source.private:
            return super().start(table, namespace, key, source, args, mode)
        return table.start(
            namespace, key, source, args, partial(self._through_store, address, mode)
        )

    async def _through_store(self, address: Address, mode: Mode, flight: Flight) -> Slot | None:
        """A flight's work: take the store's value, or wait for it, or fetch and fill it."""
        lease = self._leases[flight] = Lease(self._batcher(), address)
        reject = ANY_VALUE if mode is Mode.REFRESH else ""
        try:
            while True:
                try:
                    found = await lease.claim(reject, partial(self._upstream_leases, flight))
                except StoreUnavailable:
                    break
                if found is None:
                    break
                reject = tag_of(found.data)
                source = flight.source
                slot = self._decode(source, flight.namespace, flight.key, found, lease.asked_at)
                if slot is None:
                    continue
                self.land(flight, slot, fetched=False)
                if slot.is_fresh():
                    self.memory.hit(slot)
                    self.meter.saved(max(0, len(flight.waiters) - 1), slot.size, slot.seconds)
                    return slot
                in_memory = self.memory.get(slot.namespace, slot.key) is slot
                usable = slot.is_fresh(source.stale_while_revalidate)
                if mode is Mode.NORMAL and in_memory and usable:
                    return None
            self.count_miss(flight.namespace, flight.key)
            slot = await self.fetch(flight, land=False)
            dumped = None if slot.state in (SUPERSEDE, PASS) else flight.source.dump(slot)
            if await self._write(slot, dumped, lease, address, replaces=reject):
                self.land(flight, slot)
            lease.release(open=True)
            return slot
        except Exception:
            lease.release(open=True)
            raise
        finally:
            lease.release(open=False)  # cancelled: one waiter takes over
            del self._leases[flight]

    def _upstream_leases(self, flight: Flight) -> Iterator[Lease]:
        return (self._leases[other] for other in flight.upstream() if other in self._leases)

    def _decode(
        self, source: Source, namespace: Hashable, key: Key, found: Found, asked_at: float
    ) -> Slot | None:
        try:
            facts, body = envelope.unseal(found.data)
            slot = source.load(namespace, key, body)
        except Exception:  # corrupt, or no longer of the function's type
            return None
        age = facts.ttl + facts.grace - found.life
        slot.expires = asked_at + min(facts.ttl, source.ttl or self.ttl or math.inf) - age
        slot.stored_at, slot.seconds, slot.claims = facts.stored_at, facts.seconds, facts.claims
        return slot

    async def _write(
        self,
        slot: Slot,
        dumped: tuple[bytes, float] | None,
        lease: Lease,
        address: Address,
        replaces: str,
    ) -> bool:
        """Fill the lease with `slot`. False if another worker invalidated or replaced it since."""
        change = self._change(address.group)
        if dumped is not None and lease.held:
            assert slot.expires is not None
            body, grace = dumped
            ttl = min(slot.expires - clock.monotonic(), _LONGEST_LIFE)
            facts = envelope.Facts(ttl, grace, slot.stored_at, slot.seconds, slot.claims)
            data = envelope.seal(lease.token, facts, body)
            with suppress(StoreUnavailable):
                return await lease.fill(data, ttl + grace, change if replaces == ANY_VALUE else "")
        if replaces and slot.state != PASS:  # the store must not go on serving the older value
            self._batcher().post(Drop(address, change))
        return True

    async def peek(self, source: Source, namespace: Hashable, key: Key) -> Slot | None:
        await self.catch_up()
        slot = await super().peek(source, namespace, key)
        if slot is None and not source.private:
            asked_at = clock.monotonic()
            with suppress(StoreUnavailable):
                if found := await self._batcher().ask(Read(self._address(source, namespace, key))):
                    slot = self._decode(source, namespace, key, found, asked_at)
        return slot if slot is not None and slot.is_fresh() else None

    async def put(self, source: Source, slot: Slot) -> None:
        dumped = source.dump(slot)  # first: a value that can't be stored changes nothing
        await self.catch_up()
        address = self._address(source, slot.namespace, slot.key)
        await super().put(source, slot)
        lease = Lease(self._batcher(), address)
        try:
            with suppress(StoreUnavailable):
                await lease.claim(ANY_VALUE, tuple)
            await self._write(slot, dumped, lease, address, replaces=ANY_VALUE)
        finally:
            lease.release(open=False)

    async def invalidate(self, source: Source, namespace: Hashable, key: Key | None) -> None:
        address = self._address(source, namespace, key)
        self.forget(namespace, key)
        with suppress(StoreUnavailable):
            await self._batcher().ask(Drop(address, self._change(address.group)))

    async def clear(self) -> None:
        self.forget_all()
        with suppress(StoreUnavailable):
            await self._batcher().ask(Clear(self._change(EVERYTHING)))

    async def aclose(self) -> None:
        await super().aclose()
        for loop, batcher in list(self._batchers.items()):
            if loop is asyncio.get_running_loop():
                batcher.close_soon()
                await asyncio.wait([batcher.task])
            else:
                with suppress(RuntimeError):  # that loop has closed
                    loop.call_soon_threadsafe(batcher.close_soon)
