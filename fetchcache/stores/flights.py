"""One flight's dealings with a store."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from fetchcache.core.protocols import RecordCodec
from fetchcache.core.record import KEEP, SUPERSEDE, Record
from fetchcache.core.singleflight import Flight
from fetchcache.errors import UnstorableError
from fetchcache.stores import labels
from fetchcache.stores.health import StoreUnavailable
from fetchcache.stores.lease import Lease
from fetchcache.stores.protocol import ANY_VALUE, Filled, Found, Read, tag_of
from fetchcache.support import clock

if TYPE_CHECKING:
    from fetchcache.stores.tier import StoreTier


class FlightLease:
    """A flight's lease, in terms of records. A flight that a plain read answers takes none."""

    __slots__ = (
        "_address",
        "_codec",
        "_flight",
        "_found",
        "_has_read",
        "_lease",
        "_replace",
        "_tier",
        "_unshared",
    )

    def __init__(self, tier: StoreTier, flight: Flight, replace: bool) -> None:
        self._tier = tier
        self._flight = flight
        self._replace = replace
        self._codec: RecordCodec = flight.loader.codec
        self._address = tier.watched_address(flight.key, self._codec)
        self._found: Found | None = None  # the last value: if there is a next claim, it didn't do
        self._lease: Lease | None = None
        self._has_read = False  # in place of a claim, which a full store refuses
        self._unshared = False  # whether waiters elsewhere will get nothing from this fetch

    async def claim(self) -> Record | None:
        tier, flight = self._tier, self._flight
        batcher, load = tier.batcher(), tier.records.load
        try:
            if tier.expects_hits and not (self._replace or self._found):
                asked_at = clock.monotonic()
                self._found = found = await batcher.ask(Read(self._address))
                if found and (
                    record := await load(batcher, flight.key, self._codec, found, asked_at)
                ):
                    return record
            lease = self._own_lease()
            while found := await lease.claim(self._rejected(), self._upstream, flight.note_busy):
                self._found = found
                if record := await load(batcher, flight.key, self._codec, found, lease.asked_at):
                    tier.note_claim(was_hit=True)
                    return record
        except StoreUnavailable:
            if tier.health.can_only_read and not (self._replace or self._found or self._has_read):
                self._has_read = True
                if record := await tier.read(flight.key, self._codec):
                    return record
        tier.note_claim(was_hit=False)
        return None

    async def fill(self, record: Record) -> bool:
        if record.state is not KEEP and record.state is not SUPERSEDE:
            return True
        encoded = None
        try:
            encoded = self._codec.encode(record) if record.state is KEEP else None
        except UnstorableError as error:
            self._unshared = True
            self._tier.records.warn_of_unstorable(record.key, error)
        filled = await self._tier.write(record, encoded, self._own_lease(), self._rejected())
        self._flight.written = filled is Filled.WRITTEN or filled is Filled.MADE_ROOM
        return filled is not Filled.VOID

    def release(self, failed: bool) -> None:
        if self._lease is not None:
            self._lease.release(open=failed or self._unshared)
            del self._tier.leases[self._flight]

    def _own_lease(self) -> Lease:
        if self._lease is None:
            tier, flight = self._tier, self._flight
            lease = Lease(tier.batcher(), self._address, labels.fingerprint(flight.key))
            self._lease = tier.leases[flight] = lease
        return self._lease

    def _rejected(self) -> str:
        """The tag of the value that won't do."""
        return ANY_VALUE if self._replace else tag_of(self._found.data) if self._found else ""

    def _upstream(self) -> Iterable[Lease]:
        leases = self._tier.leases
        return (leases[other] for other in self._flight.upstream() if other in leases)


class ReadOnlyLease:
    """For what an offline session computes: it leaves the archive as it is."""

    def __init__(self, tier: StoreTier, flight: Flight) -> None:
        self._tier = tier
        self._flight = flight
        self._has_read = False

    async def claim(self) -> Record | None:
        if self._has_read:
            return None
        flight, self._has_read = self._flight, True
        self._tier.watch(flight.key, flight.loader.codec)
        return await self._tier.read(flight.key, flight.loader.codec)

    async def fill(self, record: Record) -> bool:
        return True

    def release(self, failed: bool) -> None:
        pass
