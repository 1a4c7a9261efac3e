"""One trip to the origin on behalf of everyone who waits: the loader behind an HTTP flight."""

from __future__ import annotations

import inspect
import math
from dataclasses import replace
from typing import Any

from fetchcache.core.cache import Cache
from fetchcache.core.events import log
from fetchcache.core.freshness import Limits
from fetchcache.core.protocols import Outcome
from fetchcache.core.record import FAILED, KEEP, PASS, SUPERSEDE, Record
from fetchcache.core.singleflight import Flight
from fetchcache.core.transient import TRANSIENT_STATUSES
from fetchcache.errors import DocumentError, WaitTooLongError
from fetchcache.http import jars, rfc9111, tags
from fetchcache.http.advice import Adviser
from fetchcache.http.body import SharedBody
from fetchcache.http.config import DEFAULT_TTL
from fetchcache.http.lookup import Lookup
from fetchcache.http.messages import Response, fields_of
from fetchcache.http.records import ResponseCodec, ResponseRecord
from fetchcache.http.sharing import CALLER, MEMORY, WAITERS, may_be_stored, sharing
from fetchcache.http.transport import LiveResponse
from fetchcache.support import clock

_ERROR_STATUSES = frozenset({500, 502, 503, 504})  # RFC 5861


class Abandoned(Exception):
    """The first caller's time is up with no response yet, so a waiter should ask afresh."""


class OriginLoader:
    """One caller's request, as the cache loads it."""

    eager = False  # its caller has looked at the flights, and a wait would outdate that

    # Most loaders meet a hit, and never set these.
    flight: Flight | None = None
    requested_at = math.inf
    record: ResponseRecord | None = None
    handover: LiveResponse | None = None  # the live response, if its caller is to have that
    _started = 0.0
    _orphaned = False

    def __init__(self, lookup: Lookup) -> None:
        self.lookup = lookup

    @property
    def private(self) -> bool:
        return not may_be_stored(self.lookup)

    @property
    def codec(self) -> ResponseCodec:
        return ResponseCodec(self.lookup)

    def limits(self, cache: Cache) -> Limits:
        return self.lookup.limits

    def answer(self, record: Record, outcome: Outcome) -> tuple[ResponseRecord, Outcome]:
        return record, outcome  # type: ignore[return-value]

    def shares_failure(self, leader: Any, error: Exception) -> bool:
        if leader is self:
            return True
        theirs, ours = leader.lookup.transport, self.lookup.transport
        if isinstance(error, WaitTooLongError):  # which may be for another token, or other limits
            is_too_long = clock.monotonic() + error.seconds > ours.deadline
            return is_too_long and theirs.too_long_for(self.lookup) is not None
        # These come of the leader's own timeout, or of its refusing an address.
        is_theirs = isinstance(error, Abandoned | DocumentError)
        return not is_theirs and (ours.closed or not theirs.closed)

    def repeats(self, other: Any) -> bool:
        return False  # only `keep` runs inside its flight, and may well ask for the same page

    def orphan(self) -> None:
        """Its caller has gone. Others may wait on, but only as long as it would have."""
        self._orphaned = True
        if self.handover is not None:
            self.handover.close()
        flight, total = self.flight, self.lookup.transport.total_timeout
        if total and flight is not None and flight.task is not None:
            left = self._started + total - clock.monotonic()
            timer = flight.table.loop.call_later(left, self._abandon, flight)
            flight.task.add_done_callback(lambda task: timer.cancel())

    def _abandon(self, flight: Flight) -> None:
        if not (self.record and self.record.arriving and self.record.arriving.is_awaited()):
            flight.abort(Abandoned())

    async def fetch(self, cache: Cache, flight: Flight) -> ResponseRecord:
        lookup = self.lookup
        self.flight, self.requested_at, self._started = flight, clock.stamp(), clock.monotonic()
        if self._orphaned:
            self.orphan()
        stale = None if lookup.refresh else cache.memory.get(flight.key)
        if stale is not None and not lookup.fits(stale.value.vary):
            stale = None
        forward = "fwd=request" if lookup.refresh else "fwd=stale" if stale else "fwd=uri-miss"
        is_get = not lookup.request.is_read_only  # a condition on a POST would get a 412
        conditions = rfc9111.validators(stale.value.headers) if stale and is_get else {}
        live = await self._send(conditions)
        if stale and conditions and live.head.status == 304:
            live.release()
            if rfc9111.renews(stale.value.headers, live.head.headers):
                renewed = _renewed(stale.value, live.head)
                record = self._new_record(flight, renewed, f"{forward}; fwd-status=304")
                return await self._ask_keep(record)
            live = await self._send({})
        elif stale and lookup.by_origin and rfc9111.is_silent_on_lifetime(live.head.headers):
            lookup.session.part(Adviser).note("no-lifetime", lookup.request.url.host)
        record = self._new_record(flight, live.head, forward)
        if live.buffered > lookup.config.max_body:
            record.sharing = record.sharing.at_most(CALLER, "max-body")
        if record.sharing.audience is CALLER:
            self._hand_over(live)
        elif live.has_arrived and "Transfer-Encoding" not in live.head.headers:
            # The usual small response. Its caller can have the live one, and others a copy.
            record.value.body = live.peek()
            if not live.is_whole(record.value.body):
                record.sharing = record.sharing.at_most(WAITERS, "not-whole")
            self._hand_over(live)
        else:
            await self._read_body(flight, record, live)
        return record if lookup.config.keep is None else await self._ask_keep(record)

    def _hand_over(self, live: LiveResponse) -> None:
        self.handover = live
        if self._orphaned:
            live.close()

    async def _send(self, conditions: dict[str, str]) -> LiveResponse:
        live = await self.lookup.transport.send(self.lookup, shared=True, conditions=conditions)
        jars.note_cookies(self.lookup, live.head)
        return live

    def _new_record(self, flight: Flight, response: Response, forward: str) -> ResponseRecord:
        lookup, headers = self.lookup, response.headers
        response.slash = lookup.request.url.raw_path.endswith("/")
        if lookup.by_origin:
            asked_at = min(self.requested_at, response.received_at)
            response.initial_age = rfc9111.initial_age(headers, asked_at, response.received_at)
        elif "Age" in headers:
            response.initial_age = rfc9111.stated_age(headers)
        visit = lookup.session.part(jars.Visits).of(lookup) if lookup.config.identity else None
        response.is_form = visit is not None and flight.key.name in visit.forms
        terms = sharing(lookup, response)
        response.vary = {name: lookup.vary_value(name) for name in terms.vary}
        self.record = record = ResponseRecord(flight.key, response, terms, lookup.by_origin)
        record.forward, record.requested_at = forward, self.requested_at
        if terms.audience is not CALLER:
            record.tags = tags.of_response(
                lookup, response, bool(visit and visit.is_anonymous(lookup))
            )
        if response.status >= 500 or response.status in TRANSIENT_STATUSES:
            record.state = FAILED if response.status in _ERROR_STATUSES else PASS
        return record

    async def _read_body(self, flight: Flight, record: ResponseRecord, live: LiveResponse) -> None:
        body = SharedBody(record.value, self.lookup, live)
        on_deserted = None if flight.detached else flight.cancel
        if not live.has_arrived:
            assert flight.task is not None
            flight.task.add_done_callback(lambda task: body.settle())
            record.arriving = body
            flight.announce(record)
        try:
            reason = await body.collect(len(flight.waiters), on_deserted)
        except BaseException:
            record.sharing = record.sharing.at_most(CALLER, "not-whole")
            raise
        finally:
            record.arriving = None
        if reason:
            record.sharing = record.sharing.at_most(WAITERS if body.complete else CALLER, reason)

    async def _ask_keep(self, record: ResponseRecord) -> ResponseRecord:
        """A `keep` that raises has refused: the caller may be reading the body already."""
        lookup, keep = self.lookup, self.lookup.config.keep
        if keep is None or record.sharing.audience < MEMORY:
            return record
        try:
            verdict = keep(lookup.transport.preview(lookup, record.value, record.forward))
            kept = bool(await verdict if inspect.isawaitable(verdict) else verdict)
        except Exception as error:
            log.warning("keep raised %s, so the response isn't kept", type(error).__name__)
            kept = False
        if not kept:
            record.sharing = record.sharing.at_most(WAITERS, "keep")
        return record

    def to_record(self, cache: Cache, flight: Flight, value: ResponseRecord) -> Record:
        lookup, record, response = self.lookup, value, value.value
        record.size, record.born = len(response.body), clock.monotonic()
        record.initial_age = response.age()
        seconds = lookup.limits.ttl
        if lookup.by_origin:
            lifetime = rfc9111.lifetime(response.headers, response.received_at, DEFAULT_TTL)
            seconds = min(seconds, lifetime - record.initial_age)
        record.expires = record.born + seconds
        if record.sharing.audience < MEMORY and record.state is KEEP:
            record.state = SUPERSEDE
        if record.sharing.reason:
            lookup.session.part(Adviser).note(record.sharing.reason, lookup.request.url.host)
        return record


def _renewed(stale: Response, fresh: Response) -> Response:
    """The stored response after a 304."""
    headers, raw = fields_of(rfc9111.updated(stale.headers, fresh.headers).items())
    set_cookies = {it[:2]: it for it in (*stale.set_cookies, *fresh.set_cookies)}
    return replace(
        stale,
        headers=headers,
        raw_headers=raw,
        received_at=fresh.received_at,
        initial_age=0.0,
        peer=fresh.peer,
        jar=fresh.jar or stale.jar,
        set_cookies=tuple(set_cookies.values()),
    )
