"""Records on their way into and out of a store."""

import asyncio
import math
from collections.abc import Hashable

from fetchcache.core.cache import Cache
from fetchcache.core.events import log
from fetchcache.core.key import CacheKey
from fetchcache.core.protocols import RecordDecoder
from fetchcache.core.record import Record
from fetchcache.stores import envelope, marks, unsealing
from fetchcache.stores.batcher import Batcher
from fetchcache.stores.changes import ChangeLog
from fetchcache.stores.envelope import Facts, Head
from fetchcache.stores.labels import Label
from fetchcache.stores.lease import Lease
from fetchcache.stores.protocol import FOREVER, Address, Filled, Found, Marked, Read, ReadMark
from fetchcache.support import clock

_OFF_LOOP_BYTES = 2 * 1024 * 1024  # compressing more would hold up the loop for over 10 ms


class Records:
    """Seals and opens one session's values, and says when the store can't keep them."""

    def __init__(self, cache: Cache, changes: ChangeLog) -> None:
        self._cache = cache
        self._changes = changes
        self._warned_of: set[Hashable] = set()

    async def read(
        self, batcher: Batcher, address: Address, key: CacheKey, codec: RecordDecoder
    ) -> Record | None:
        """A plain read, and then `load`. Raises `StoreUnavailable`."""
        asked_at = clock.monotonic()
        found = await batcher.ask(tuple.__new__(Read, (address, self._cache.offline)))
        return found and await self.load(batcher, key, codec, found, asked_at)

    async def load(
        self, batcher: Batcher, key: CacheKey, codec: RecordDecoder, found: Found, asked_at: float
    ) -> Record | None:
        """The record in what a store found, if that is of use. Raises `StoreUnavailable`."""
        try:
            facts, body = unsealing.unseal(found)
            record = codec.decode(key, body)
        except Exception:  # corrupt, or no longer of the function's type
            return None
        age, clearing = facts.age(found.life), self._changes.clearing
        if clearing and any(scope.has_key(key) for scope in clearing.copy()):
            return None
        if envelope.is_format_1(found.data):
            if any(await _read_marks(batcher, marks.against_format_1(key, record.tags))):
                return None
        elif record.tags and await self._is_dropped(batcher, record, age):
            return None
        if record.tags and self._cache.dropped.since(record.requested_at, record.tags):
            return None
        record.born = asked_at - age
        record.expires = record.born + facts.ttl if facts.ttl < FOREVER else math.inf
        record.stored_at, record.seconds = facts.stored_at, facts.seconds
        record.claims = facts.claims
        return record

    async def _is_dropped(self, batcher: Batcher, record: Record, age: float) -> bool:
        cache, found = self._cache, await _read_marks(batcher, list(record.tags))
        for tag, mark in zip(record.tags, found, strict=True):
            # Only news: forgetting goes through every record that has the tag.
            if mark and mark.moment and not cache.dropped.since(_just_before(mark.moment), [tag]):
                cache.forget_tag(tag, mark.moment)
        return any(marks.has_dropped(mark, record.requested_at, age) for mark in found)

    async def save(
        self,
        batcher: Batcher,
        lease: Lease,
        record: Record,
        encoded: tuple[bytes, float],
        change: str,
    ) -> Filled | None:
        """None if it isn't safe to write. Raises `StoreUnavailable`."""
        if record.tags and clock.wall() - record.requested_at > marks.DROP_SECONDS:
            return None  # the store may have let go of a drop that came during the request
        body, grace = encoded
        ttl = math.inf if record.expires is None else record.expires - clock.monotonic()
        times = (min(ttl, FOREVER), min(grace, FOREVER), record.stored_at, record.seconds)
        facts = Facts(*times, record.claims, record.size, record.requested_at)
        head = Head(facts, Label.of(record.key), record.tags)
        if len(body) < _OFF_LOOP_BYTES:
            data = envelope.seal(lease.token, head, body)
        else:
            data = await asyncio.to_thread(envelope.seal, lease.token, head, body)
        for mark in marks.keeping(record.tags, facts.ttl + facts.grace):
            batcher.post(mark)
        filled = await lease.fill(data, facts.ttl + facts.grace, change)
        if filled is Filled.MADE_ROOM or filled is Filled.TOO_LARGE:
            self._cache.meter.emit_for("store_full", record.key, len(data))
            self._warn_once(filled, _WARNINGS[filled])
        return filled

    def warn_of_unstorable(self, key: CacheKey, error: Exception) -> None:
        self._cache.meter.unstored += 1
        self._warn_once(key.namespace, f"{error} Such values are kept in memory only.")

    def _warn_once(self, subject: Hashable, message: str) -> None:
        if subject not in self._warned_of:
            self._warned_of.add(subject)
            log.warning("%s", message)


_ADVICE = "Raise the cap, as in sqlite:///cache.db?max_bytes=10000000000."
_WARNINGS = {
    Filled.MADE_ROOM: f"the store has reached its size cap, and is evicting entries. {_ADVICE}",
    Filled.TOO_LARGE: f"a value is over a quarter of the store's cap, and isn't stored. {_ADVICE}",
}


async def _read_marks(batcher: Batcher, names: list[str]) -> list[Marked | None]:
    return list(await asyncio.gather(*[batcher.ask(ReadMark(name)) for name in names]))


def _just_before(moment: float) -> float:
    return math.nextafter(moment, 0.0)
