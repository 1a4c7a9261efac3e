"""What the cache works with: a loader above it, and a second tier below it."""

from __future__ import annotations

from asyncio import Future
from collections.abc import Awaitable, Collection, Hashable
from enum import Enum
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from fetchcache.core.freshness import Limits
from fetchcache.core.key import CacheKey
from fetchcache.core.record import Record
from fetchcache.core.singleflight import Flight

if TYPE_CHECKING:
    from fetchcache.core.cache import Cache

T_co = TypeVar("T_co", covariant=True)


class Outcome(Enum):
    """How a call came by its record."""

    HIT = "it was there, and fresh"
    STALE_HIT = "it was there, and the caller asked for it although it is stale"
    REVALIDATING = "it is stale, and a new one is being fetched"
    AFTER_FAILURE = "it is stale, and the fetch failed"
    LOADED = "this call fetched it"
    JOINED = "another call fetched it, while this one waited"


HIT, STALE_HIT, REVALIDATING, AFTER_FAILURE, LOADED, JOINED = Outcome


class RecordDecoder(Protocol):
    """How the records of a namespace are found in a store, and read."""

    def store_name(self, namespace: Hashable) -> str:
        """The namespace's name in every process. It is part of the store's format."""

    def decode(self, key: CacheKey, data: memoryview) -> Record:
        """Any error means a miss."""


class RecordCodec(RecordDecoder, Protocol):
    """How they are written, too."""

    def encode(self, record: Record) -> tuple[bytes, float] | None:
        """The bytes for a store and how long they are of use once stale, or None to keep out."""


class Loader(Protocol[T_co]):
    """One call's way to get a value: a function with its arguments, or an HTTP request."""

    @property
    def eager(self) -> bool:
        """Whether its work may begin sooner or later than in the loop's next turn."""

    @property
    def private(self) -> bool:
        """Whether to stay out of a store altogether."""

    @property
    def codec(self) -> RecordCodec: ...

    def limits(self, cache: Cache) -> Limits:
        """How old a record this caller will take."""

    def fetch(self, cache: Cache, flight: Flight) -> Awaitable[Any]:
        """Get the value, retries included."""

    def to_record(self, cache: Cache, flight: Flight, value: Any) -> Record:
        """Wrap the value in a record whose `state` and `expires` say what becomes of it."""

    def answer(self, record: Record, outcome: Outcome) -> T_co:
        """What this caller gets for `record`."""

    def shares_failure(self, leader: Any, error: Exception) -> bool:
        """Whether this call would have failed as the one that it waited on did."""

    def repeats(self, other: Any) -> bool:
        """Whether `other` is the very same call, so that waiting on it can never end."""


class TierLease(Protocol):
    """One flight's turn at one key of the second tier."""

    async def claim(self) -> Record | None:
        """The tier's next record for the key, or None once it is this flight's turn to fetch."""

    async def fill(self, record: Record) -> bool:
        """Write what was fetched. False if another worker invalidated or replaced it since."""

    def release(self, failed: bool) -> None:
        """End the turn. After a failure all other workers may fetch, and otherwise one may."""


class Tier(Protocol):
    """A store beneath memory. It reads, leases and fills; the cache judges."""

    expects_hits: bool  # whether it is worth a `read_ahead` before a flight is started

    async def catch_up(self) -> None:
        """Make the cache forget what other workers have changed, and move its `trusted_until`."""

    def watch(self, key: CacheKey, codec: RecordCodec) -> None:
        """Follow other workers' changes to a key whose value stays out of the store."""

    def lease(self, flight: Flight, replace: bool) -> TierLease:
        """With `replace`, whatever is stored or being fetched elsewhere won't do."""

    def give_up(self, flight: Flight) -> None:
        """End the lease of a flight that goes on, but will have nothing to write."""

    async def read(self, key: CacheKey, codec: RecordCodec) -> Record | None: ...

    async def read_ahead(self, key: CacheKey, codec: RecordDecoder) -> Record | None:
        """Bring a record into memory with no flight, unless anything changes meanwhile."""

    async def put(self, record: Record, codec: RecordCodec) -> None:
        """Write `record` here and in memory, or change nothing if it can't be stored."""

    async def invalidate(self, key: CacheKey, codec: RecordCodec | None) -> None:
        """A key with a variant needs no codec."""

    def discard(
        self, keys: Collection[CacheKey], tags: Collection[str], moment: float
    ) -> Awaitable[object]:
        """Queue the drop of keys with variants, and of what was tagged before `moment`.

        It happens whether or not the result is awaited, and that never raises.
        """

    def turn(
        self, name: str, interval: float = 0.0, pause: float = 0.0
    ) -> Future[tuple[float, float, float] | None]:
        """Pause a host or book its next request: (wait, paused, the store's time).

        It is queued at once and never raises. It gives None if the store is down.
        """

    def close(self) -> Awaitable[object]:
        """Start to close, once what is queued has been sent."""
