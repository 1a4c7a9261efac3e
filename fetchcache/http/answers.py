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
from fetchcache.http.messages import Fields, Response, with_cache_status, with_fields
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
        fields = self._labelled(status)
        return fields if self.location is None else with_fields(fields, {"Location": self.location})

    def _labelled(self, status: str) -> Fields:
        return with_cache_status((self.response.headers, self.response.raw_headers), status)

    def discard(self) -> None:
        """Let go of an answer that its caller won't get."""
        if self.live is not None:
            self.live.close()


class CachedAnswer(Answer):
    """An answer that came through the cache, so that it has a record."""

    __slots__ = ("_loader", "outcome", "record")

    record: ResponseRecord

    def __init__(
        self,
        lookup: Lookup,
        record: ResponseRecord,
        outcome: Outcome,
        loader: OriginLoader | None = None,
    ) -> None:
        """`loader` is the caller's own, if that fetched the record."""
        Answer.__init__(self, lookup, record.value, "hit", loader.handover if loader else None)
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
        assert self._loader is not None and self._loader.flight is not None
        record, flight, cache = self.record, self._loader.flight, self.lookup.cache
        if record.sharing.audience < (MEMORY if cache.tier is None else STORE):
            return record.sharing.reason
        if record.arriving is not None and record.arriving.is_deserted:
            return "released"
        if record.arriving is not None:
            return "pending" if self.lookup.config.keep else ""
        if flight.written if cache.tier is not None else record.state is not KEEP:
            return ""
        if flight.void or cache.dropped.since(record.requested_at, record.tags):
            return "invalidated"
        return "max-bytes" if cache.tier is None else "store-refused"

    def fields(self) -> Fields:
        if self.outcome is not HIT or self.location:
            return super().fields()
        return hit_fields(self.record, self.lookup.by_origin, self._client_id())

    def _labelled(self, status: str) -> Fields:
        response, client_id = self.response, self._client_id()
        if self.outcome is LOADED or self.outcome is JOINED:
            return with_cache_status(_without_others_cookies(response, client_id), status)
        return _as_reused(response, self.lookup.by_origin, client_id, status)

    def _client_id(self) -> str:
        return self.response.jar and self.lookup.transport.client_id()


def hit_fields(record: ResponseRecord, by_origin: bool, client_id: str) -> Fields:
    """The headers of a fresh hit. Hits within one second share them."""
    response = record.value
    age = response.initial_age + clock.wall() - response.received_at
    case = (age // 1, response.jar == client_id)
    if record.hit_fields is None or record.hit_fields[0] != case:
        record.hit_fields = case, _as_reused(response, by_origin, client_id, "hit")
    return record.hit_fields[1]


def _as_reused(response: Response, by_origin: bool, client_id: str, status: str) -> Fields:
    hidden = rfc9111.connection_fields(response.headers) if by_origin else frozenset()
    fields = _without_others_cookies(response, client_id, hidden)
    return with_cache_status(fields, status, response.age())


def _without_others_cookies(
    response: Response, client_id: str, hidden: frozenset[str] = frozenset()
) -> Fields:
    if response.jar and response.jar != client_id:
        hidden |= {"set-cookie"}
    return response.fields_without(hidden) if hidden else (response.headers, response.raw_headers)
