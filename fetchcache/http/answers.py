"""What one caller is answered with, and the headers that say how."""

from __future__ import annotations

import math

from fetchcache.core.freshness import seconds_left
from fetchcache.core.protocols import (
    AFTER_FAILURE,
    HIT,
    JOINED,
    LOADED,
    REVALIDATING,
    Outcome,
)
from fetchcache.core.record import KEEP
from fetchcache.http import rfc9111
from fetchcache.http.loader import OriginLoader
from fetchcache.http.lookup import Lookup
from fetchcache.http.messages import Fields, Response, with_cache_status, with_field
from fetchcache.http.records import ResponseRecord
from fetchcache.http.sharing import MEMORY, STORE
from fetchcache.http.transport import LiveResponse
from fetchcache.support import clock


class Answer:
    """A response for one caller: `live` if it is theirs alone, or else to be replayed."""

    __slots__ = ("_status", "live", "location", "lookup", "response")

    record: ResponseRecord | None = None
    outcome: Outcome = LOADED

    def __init__(
        self, lookup: Lookup, response: Response, status: str, live: LiveResponse | None = None
    ) -> None:
        self.lookup = lookup
        self.response = response
        self.live = live
        self.location: str | None = None  # in place of its own
        self._status = status

    def cache_status(self) -> str:
        return self._status

    def fields(self) -> Fields:
        """The headers that this caller sees."""
        status = self.cache_status()
        if self.response.attempts:  # so that `retrying()` can tell, and doesn't retry it again
            status += f"; attempts={self.response.attempts}"
        fields = with_cache_status(self._own_fields(), status)
        return fields if self.location is None else with_field(fields, "Location", self.location)

    def _own_fields(self) -> Fields:
        return self.response.headers, self.response.raw_headers

    def discard(self) -> None:
        """Let go of an answer that its caller won't get."""
        if self.live is not None:
            self.live.close()


class CachedAnswer(Answer):
    """An answer that came through the cache, so that it has a record."""

    __slots__ = ("_loader", "outcome", "record")

    record: ResponseRecord

    def __init__(self, loader: OriginLoader, record: ResponseRecord, outcome: Outcome) -> None:
        live = loader.handover if outcome is LOADED else None
        super().__init__(loader.lookup, record.value, "hit", live)
        self.record = record
        self.outcome = outcome
        self._loader = loader

    def cache_status(self) -> str:
        """RFC 9211. For a body that is still arriving, ask again when it has ended."""
        outcome, record = self.outcome, self.record
        if outcome is HIT:
            return "hit"
        if outcome is JOINED:
            return f"{record.forward}; collapsed"
        if outcome is LOADED:
            reason = self._why_not_stored()
            return f"{record.forward}; detail={reason}" if reason else f"{record.forward}; stored"
        left = math.floor(seconds_left(record, self.lookup.limits, clock.monotonic()))
        if outcome is AFTER_FAILURE:
            return f"fwd=stale; ttl={left}; detail=stale-if-error"
        return f"hit; ttl={left}" + "; detail=stale-while-revalidate" * (outcome is REVALIDATING)

    def _why_not_stored(self) -> str:
        record, flight, cache = self.record, self._loader.flight, self.lookup.cache
        assert flight is not None
        if record.sharing.audience < (MEMORY if cache.tier is None else STORE):
            return record.sharing.reason
        if record.arriving is not None:
            return "pending" if self.lookup.config.keep else ""
        if flight.written if cache.tier is not None else record.state is not KEEP:
            return ""
        if flight.void or cache.dropped.since(record.requested_at, record.tags):
            return "invalidated"
        return "max-bytes" if cache.tier is None else "store-refused"

    def fields(self) -> Fields:
        record = self.record
        if self.outcome is not HIT or self.location or self._is_anothers():
            return super().fields()
        age = int(record.value.age())
        if record.hit_fields is None or record.hit_fields[0] != age:
            record.hit_fields = age, super().fields()
        return record.hit_fields[1]

    def _is_anothers(self) -> bool:
        """Whether its cookies were meant for another client."""
        return bool(self.response.jar) and self.response.jar != self.lookup.transport.client_id()

    def _own_fields(self) -> Fields:
        response, is_new = self.response, self.outcome in (LOADED, JOINED)
        hidden = {"set-cookie"} if self._is_anothers() else set()
        if self.lookup.by_origin and not is_new:
            hidden |= rfc9111.connection_fields(response.headers)
        fields = response.fields_without(hidden) if hidden else super()._own_fields()
        return fields if is_new else with_field(fields, "Age", str(int(response.age())))
