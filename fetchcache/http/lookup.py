"""The path of one request: a stored response, a shared trip to the origin, or one of its own."""

import asyncio
import math
from functools import partial

from aiohttp import ClientConnectionError, ClientResponse, HttpVersion11

from fetchcache.core.memory import Slot
from fetchcache.core.singleflight import Flight
from fetchcache.errors import FetchCancelledError
from fetchcache.http import freshness, internals, origin, policy
from fetchcache.http.download import Download
from fetchcache.http.exchange import Abandoned, Exchange
from fetchcache.http.reply import Reply, fields_of
from fetchcache.http.visit import HIT, Visit, age, label
from fetchcache.support import clock

_ERROR_STATUSES = frozenset({500, 502, 503, 504})  # RFC 5861


async def respond(visit: Visit) -> ClientResponse:
    if not visit.cacheable:
        return await _pass_through(visit)
    cache = visit.cache
    while True:  # each turn answers, or moves to a narrower key, or follows a flight's end
        if cache.trusted_until is not math.inf:
            await cache.catch_up()
        slot = cache.memory.get(visit.namespace, visit.key)
        refresh = "no-cache" in visit.wanted
        if slot is not None:
            reply: Reply = slot.value
            if not reply.shareable:
                if slot.is_fresh():
                    return await _go_alone(visit)
            elif reply.traits and not visit.fits(reply.traits):
                visit.step_aside(reply.traits)
                continue
            elif not refresh:
                if response := _from_memory(visit, slot):
                    return response
                refresh = slot.is_fresh()  # by its own lifetime, but not for this caller
        if visit.wanted and visit.config.by_rfc and "only-if-cached" in visit.wanted:
            return await _only_if_cached(visit)
        try:
            response = await _from_flight(visit, refresh)
        except Exception as error:
            if stale := _stale_for_error(visit, error):
                return stale
            raise
        if response is not None:
            if response.status in _ERROR_STATUSES and (stale := _stale_for_error(visit, None)):
                response.release()
                return stale
            return response


def _left(visit: Visit, slot: Slot) -> float:
    """Seconds of freshness. Another middleware may have stored it for longer than ours allows."""
    assert slot.expires is not None
    left = slot.expires - clock.monotonic()
    ttl = visit.config.ttl
    return left if ttl is None else min(left, ttl - (clock.wall() - slot.stored_at))


def _will_do(visit: Visit, slot: Slot, left: float) -> bool:
    if visit.wanted and visit.config.by_rfc:
        return freshness.satisfies(visit.wanted, slot.value.headers, age(slot.value), left)
    return left > 0


def _may_be_stale(visit: Visit, reply: Reply) -> bool:
    if not visit.config.by_rfc:
        return "no-cache" not in visit.wanted
    strict = visit.wanted.keys() & {"no-cache", "max-age", "min-fresh"}
    return not strict and freshness.allows_stale(reply.headers)


def _from_memory(visit: Visit, slot: Slot) -> ClientResponse | None:
    cache, left = visit.cache, _left(visit, slot)
    if _will_do(visit, slot, left):
        cache.memory.hit(slot)
        return visit.replay(slot.value, HIT if left > 0 else f"{HIT}; ttl={math.floor(left)}")
    if not 0 <= -left < visit.config.stale_while_revalidate or not _may_be_stale(visit, slot.value):
        return None
    exchange = Exchange(visit)
    if flight := cache.revalidate(exchange, visit.namespace, visit.key, exchange):
        exchange.orphan(flight)
    cache.serve_stale(slot)
    return visit.replay(slot.value, f"{HIT}; ttl={math.floor(left)}; detail=stale-while-revalidate")


def _stale_for_error(visit: Visit, error: Exception | None) -> ClientResponse | None:
    slot = visit.cache.memory.get(visit.namespace, visit.key)
    if slot is None or not visit.can_use(slot.value):
        return None
    left = _left(visit, slot)
    if not 0 <= -left < visit.config.stale_if_error or not _may_be_stale(visit, slot.value):
        return None
    visit.cache.serve_stale(slot, error)
    return visit.replay(slot.value, f"fwd=stale; ttl={math.floor(left)}; detail=stale-if-error")


async def _from_flight(visit: Visit, refresh: bool) -> ClientResponse | None:
    """Lead or join a trip to the origin. None means: look again."""
    cache, own = visit.cache, Exchange(visit)
    under_way = cache.flights.here().find(visit.namespace, visit.key)
    if under_way is not None and "no-cache" not in visit.wanted:
        other: Exchange = under_way.source
        # These timeouts act on the socket, so only callers that agree on them can share one.
        timeouts = {"timeouts": other.visit.trait("timeouts")}
        if not visit.fits(timeouts):
            visit.step_aside(timeouts)
            return None
        refresh = other.download is not None and other.download.is_stalled()
    flight = cache.board(own, visit.namespace, visit.key, own, refresh)
    exchange: Exchange = flight.source
    leads = exchange is own
    seat = flight.join()
    if exchange.download is not None:
        seat.set_result(exchange.download)
    try:
        result = await seat
    except asyncio.CancelledError:
        flight.leave(seat)
        if leads:
            exchange.orphan(flight)
        raise
    except Abandoned:
        return None
    except Exception as error:
        if leads and own.handover is not None:
            own.handover.close()
        if not exchange.visit.client.closed or cache.closed:
            raise
        if not visit.client.closed:
            return None
        if isinstance(error, FetchCancelledError):
            raise ClientConnectionError("Connector is closed.") from None
        raise
    if result is None:
        return await _after_stale_from_store(visit)
    if isinstance(result, Download):
        return await _from_download(visit, exchange, result, flight, seat)
    reply: Reply = result.value
    if not reply.shareable:
        return own.handover or await _go_alone(visit, counted=leads)
    if not visit.fits(reply.traits):
        visit.step_aside(reply.traits)
        return None
    from_store = not exchange.forward
    if from_store and visit.wanted and not _will_do(visit, result, _left(visit, result)):
        return await _from_flight(visit, refresh=True)
    return visit.replay(reply, exchange.outcome(reply, leads))


async def _after_stale_from_store(visit: Visit) -> ClientResponse | None:
    slot = visit.cache.memory.get(visit.namespace, visit.key)
    if slot is None or not visit.can_use(slot.value):
        return None
    return _from_memory(visit, slot) or await _from_flight(visit, refresh=True)


async def _from_download(
    visit: Visit, exchange: Exchange, download: Download, flight: Flight, seat: asyncio.Future[None]
) -> ClientResponse | None:
    reply = download.reply
    outcome = exchange.outcome(reply, exchange.visit is visit)
    fits = visit.fits(reply.traits)
    if fits and download.collecting and not download.whole:
        return download.tap(visit, outcome, partial(flight.leave, seat))
    flight.leave(seat)
    if not fits:
        visit.step_aside(reply.traits)
        return None
    return visit.replay(reply, outcome) if download.whole else await _go_alone(visit)


async def _go_alone(visit: Visit, counted: bool = False) -> ClientResponse:
    """For a URL whose last response couldn't be shared."""
    cache, request = visit.cache, visit.request
    if not counted:
        cache.count_miss(visit.namespace, visit.key)
    live = await origin.send(visit, request)
    limit = visit.config.max_body
    if policy.is_shareable(request.method, live.status, live.headers, limit) and _fits(live, limit):
        slot = cache.memory.get(visit.namespace, visit.key)
        if slot is not None and not slot.value.shareable:
            cache.memory.remove(visit.namespace, visit.key)
    return label(live, "fwd=uri-miss")


def _fits(live: ClientResponse, limit: int) -> bool:
    """Whether the decoded body is sure to be within `limit`."""
    if live.content.is_eof():
        return internals.arrived(live) <= limit
    return "Content-Length" in live.headers and "Content-Encoding" not in live.headers


async def _only_if_cached(visit: Visit) -> ClientResponse:
    slot = await visit.cache.peek(Exchange(visit), visit.namespace, visit.key)
    if slot and visit.can_use(slot.value) and (response := _from_memory(visit, slot)):
        return response
    none = Reply(HttpVersion11, 504, "Gateway Timeout", *fields_of(()), clock.wall())
    return visit.replay(none, "detail=only-if-cached")


async def _pass_through(visit: Visit) -> ClientResponse:
    request, cache = visit.request, visit.cache
    if request.method in policy.SAFE_METHODS:
        return label(await origin.send(visit, request), "fwd=bypass")
    try:
        live = await origin.send(visit, request)
    except BaseException:
        cache.forget(visit.namespace)  # it may have taken effect all the same
        raise
    try:
        for url in policy.changed_urls(request.url, live.headers) if live.status < 400 else ():
            await cache.invalidate(Exchange(visit), visit.namespace_of(url), None)
    except BaseException:
        live.close()
        raise
    return label(live, "fwd=method")
