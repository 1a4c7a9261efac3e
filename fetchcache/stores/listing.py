"""What `Session.entries` lists."""

from __future__ import annotations

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fetchcache.core.cache import Cache
from fetchcache.core.freshness import NO_LIMITS, seconds_left
from fetchcache.core.record import IN_MEMORY, Record
from fetchcache.stores.labels import Scope, url_of
from fetchcache.stores.values import BUILT_IN_VALUES
from fetchcache.support import clock

if TYPE_CHECKING:
    from fetchcache.stores.envelope import Head
    from fetchcache.stores.tier import StoreTier


@dataclass(frozen=True, slots=True)
class EntryInfo:
    """An entry without its value. `size` is in bytes, uncompressed, and `stored_at` is Unix time.

    Only responses and documents have a `url`. What version 0.1.0 stored has no `namespace` either.
    """

    namespace: str | None
    url: str | None
    size: int
    stored_at: float

    @classmethod
    def from_head(cls, head: Head) -> EntryInfo:
        namespace, url = head.label[:2] if head.label else (None, None)
        return cls(namespace, url, head.facts.size, head.facts.stored_at)


async def list_entries(
    cache: Cache, tier: StoreTier | None, scope: Scope
) -> AsyncIterator[EntryInfo]:
    """The store's entries, and then those that are only in memory."""
    await cache.catch_up()
    records = _in_memory(cache, scope)
    if tier is not None:
        from fetchcache.stores import sweep  # which needs a store's extra

        unmet = {tier.address(record.key, BUILT_IN_VALUES): record for record in records}
        async for page in sweep.entries(tier.run, scope, expired=cache.offline):
            for place, head in page:
                unmet.pop(place.address, None)
                yield EntryInfo.from_head(head)
        records = list(unmet.values())
    for record in records:
        if record.state is IN_MEMORY:
            key = record.key
            yield EntryInfo(str(key.namespace), url_of(key), record.size, record.stored_at)


def _in_memory(cache: Cache, scope: Scope) -> list[Record]:
    with cache.memory.lock:
        records = [record for table in cache.tables.values() for record in table.values()]
    now = clock.monotonic()
    return [
        record
        for record in records
        if scope.has_key(record.key) and (cache.offline or seconds_left(record, NO_LIMITS, now) > 0)
    ]
