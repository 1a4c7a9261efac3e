"""One trip to the origin on behalf of everyone who waits: the source behind an HTTP flight."""

from __future__ import annotations

import inspect
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from aiohttp import ClientResponse, HttpVersion11

from fetchcache.core.cache import Cache
from fetchcache.core.memory import PASS, SUPERSEDE, Slot
from fetchcache.core.retry import TRANSIENT_STATUSES
from fetchcache.core.singleflight import Flight
from fetchcache.http import freshness, internals, origin, policy
from fetchcache.http.download import Download
from fetchcache.http.reply import Reply, ReplySlot, fields_of
from fetchcache.http.visit import Visit, age, label
from fetchcache.support import clock
from fetchcache.support.identity import identity

_REVALIDATION_SECONDS = 3600.0  # the least that a store keeps a stale response with a validator
_NO_FIELDS = fields_of(())


class Abandoned(Exception):
    """The first caller's time is up with no response yet, so a waiter should ask afresh."""


class Exchange:
    def __init__(self, visit: Visit) -> None:
        config = visit.config
        self.visit = visit
        self.private = visit.private
        self.ttl = config.ttl
        self.stale_if_error = config.stale_if_error
        self.stale_while_revalidate = config.stale_while_revalidate
        self.forward = ""  # why it went to the origin, for Cache-Status; empty if it didn't
        self.download: Download | None = None  # once the body is arriving piece by piece
        self.handover: ClientResponse | None = None  # an unshareable response, for the first caller
        self._started = clock.monotonic()
        self._orphaned = False

    def outcome(self, reply: Reply, leads: bool) -> str:
        if not self.forward:
            return "hit"
        if not leads:
            return f"{self.forward}; collapsed"
        return f"{self.forward}; stored" if reply.storable else self.forward

    def orphan(self, flight: Flight) -> None:
        """The first caller has gone. Others may wait on, but only as long as it would have."""
        self._orphaned = True
        if self.handover is not None:
            self.handover.close()
        total = self.visit.settings.timeout.total
        if total and flight.task is not None:
            left = self._started + total - clock.monotonic()
            timer = flight.table.loop.call_later(left, self._abandon, flight)
            flight.task.add_done_callback(lambda task: timer.cancel())

    def _abandon(self, flight: Flight) -> None:
        if self.download is None or not self.download.taps:
            flight.abort(Abandoned())

    async def fetch(self, cache: Cache, flight: Flight) -> Reply:
        visit = self.visit
        request = internals.untimed_copy(visit.request)
        stale = self._stale_reply(cache, flight)
        conditions = freshness.validators(stale.headers) if stale else {}
        request.headers.update(conditions)
        requested_at = clock.wall()
        live = await origin.send(visit, request)
        if stale and conditions and live.status == 304:
            live.release()
            self.forward += "; fwd-status=304"
            headers, raw = fields_of(freshness.updated(stale.headers, live.headers).items())
            reply = replace(stale, headers=headers, raw_headers=raw, hit_fields=None)
            self._judge(reply, requested_at)
            if not reply.shareable:
                return self._hand_over(reply, visit.replay(reply, self.forward))
        else:
            line = (live.version or HttpVersion11, live.status, live.reason or "")
            reply = Reply(*line, live.headers, live.raw_headers, 0.0)
            reply.slash = request.url.raw_path.endswith("/")
            self._judge(reply, requested_at)
            if not reply.shareable or internals.arrived(live) > visit.config.max_body:
                return self._hand_over(reply, label(live, self.forward))
            if not await self._read_body(reply, live, flight):
                return _marker(reply)
        if reply.storable and visit.config.keep is not None:
            verdict = visit.config.keep(visit.replay(reply, self.forward))
            reply.storable = bool(await verdict if inspect.isawaitable(verdict) else verdict)
        return reply

    def _stale_reply(self, cache: Cache, flight: Flight) -> Reply | None:
        if "no-cache" in self.visit.wanted:
            self.forward = "fwd=request"
            return None
        slot = cache.memory.get(flight.namespace, flight.key)
        reply: Reply | None = slot.value if slot and self.visit.can_use(slot.value) else None
        self.forward = "fwd=stale" if reply else "fwd=uri-miss"
        return reply

    def _judge(self, reply: Reply, requested_at: float) -> None:
        visit, status, headers = self.visit, reply.status, reply.headers
        request, config = visit.request, visit.config
        reply.received_at = clock.wall()
        if config.by_rfc:
            reply.initial_age = freshness.initial_age(headers, requested_at, reply.received_at)
        reply.shareable = policy.is_shareable(request.method, status, headers, config.max_body)
        reply.storable = policy.is_storable(request.url, status, headers, visit.pin_redirects)
        traits = policy.traits_that_matter(status, headers, config)
        if reply.storable and status in policy.TEMPORARY_REDIRECTS:
            traits.append("pinned")
        # A 304 that sets no cookie doesn't make the body any less that jar's own.
        reply.traits = {name: visit.trait(name) for name in [*traits, *reply.traits]}
        reply.jar = identity(visit.client.cookie_jar) if "Set-Cookie" in headers else ""
        reply.private = self.private or policy.is_private(reply)

    def _hand_over(self, reply: Reply, response: ClientResponse) -> Reply:
        self.handover = response
        if self._orphaned:
            response.close()
        return _marker(reply)

    async def _read_body(self, reply: Reply, live: ClientResponse, flight: Flight) -> bool:
        download = Download(reply, self.visit, live)
        if live.content.is_eof():
            return await download.collect(self.visit.config.max_body, None)
        self.download = download
        flight.announce(download)
        # Readers give up their seats as the body ends, which must not cancel the flight then.
        return await download.collect(self.visit.config.max_body, flight.detach)

    def settle(self, cache: Cache, flight: Flight, value: Reply) -> Slot:
        config = self.visit.config
        slot = ReplySlot(self.visit.namespace, str(flight.key), value)
        limit = config.ttl or cache.ttl
        seconds = limit or config.default_ttl
        if config.by_rfc and value.shareable:
            left = freshness.lifetime(value.headers, value.received_at, seconds) - age(value)
            seconds = min(left, limit or left)
        slot.expires = clock.monotonic() + seconds
        if value.status >= 500 or value.status in TRANSIENT_STATUSES:
            slot.state = PASS
        elif value.shareable and not value.storable:
            slot.state = SUPERSEDE
        return slot

    def store_name(self, namespace: Hashable) -> str:
        return repr(namespace)

    def dump(self, slot: Slot) -> tuple[bytes, float] | None:
        reply: Reply = slot.value
        if reply.private or not reply.shareable:
            return None
        grace = max(self.stale_if_error, self.stale_while_revalidate)
        if freshness.validators(reply.headers):
            grace = max(grace, _REVALIDATION_SECONDS, self.visit.cache.ttl or 0.0)
        return reply.dump(), grace

    def load(self, namespace: Any, key: Any, data: memoryview) -> Slot:
        return ReplySlot(namespace, key, Reply.load(data))


def _marker(reply: Reply) -> Reply:
    """Stands for an unshareable response, so that later callers don't queue for it."""
    return Reply(reply.version, reply.status, "", *_NO_FIELDS, reply.received_at, shareable=False)
