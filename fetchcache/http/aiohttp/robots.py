"""Checking a hop against robots.txt, which is fetched as the hop itself would be."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from aiohttp import (
    ClientError,
    ClientHandlerType,
    ClientRequest,
    ClientResponse,
    RedirectClientError,
    TooManyRedirects,
)

from fetchcache.core.key import CacheKey
from fetchcache.core.singleflight import Flight
from fetchcache.core.transient import TRANSIENT_STATUSES, is_transient
from fetchcache.errors import OfflineError, WaitTooLongError
from fetchcache.http import rfc9111
from fetchcache.http.aiohttp import compat, responses
from fetchcache.http.aiohttp.errors import RobotsError
from fetchcache.http.aiohttp.transport import AiohttpTransport
from fetchcache.http.answers import Answer
from fetchcache.http.lookup import Lookup
from fetchcache.http.messages import origin_of
from fetchcache.http.robots import LIFETIME, MAX_BYTES, KnownRules, Rules, product_for
from fetchcache.keys.url import redact
from fetchcache.support import clock
from fetchcache.support.identity import identity

Ask = Callable[[AiohttpTransport], Awaitable[tuple[Answer, object]]]


async def check_robots(lookup: Lookup, transport: AiohttpTransport, ask: Ask) -> None:
    """Raise `RobotsError` if the hop is forbidden. `ask` answers a request through the cache."""
    url = lookup.request.url
    if transport.is_for_robots or not (product := product_for(url, lookup.config.politeness)):
        return
    known, origin = lookup.session.part(KnownRules), origin_of(url)
    rules = known.fresh(origin)
    while rules is None:
        # Each client and timeout has its own flight, so that one's end fails nobody else.
        key = CacheKey("robots", (origin, identity(transport.client), transport.total_timeout))
        table = known.flights.here()
        learn = partial(_learn, known, transport, ask)
        flight = table.find(key) or table.start(key, transport, learn)
        first = flight.loader
        try:
            rules = await flight.wait()
        except WaitTooLongError as error:  # one who came later may have the time
            has_time = clock.monotonic() + error.seconds < transport.deadline
            if not (has_time and transport.deadline > first.deadline):
                raise
    if rules.problem:
        raise RobotsError(
            f"the robots.txt of {url.origin()} can't be read ({rules.problem}), so nothing there"
            " may be fetched for now"
        )
    if not rules.allows(url, product):
        raise RobotsError(f"robots.txt forbids {product} to fetch {redact(str(url))}")
    transport.crawl_delay = rules.crawl_delay(product)


async def _learn(known: KnownRules, transport: AiohttpTransport, ask: Ask, flight: Flight) -> Rules:
    try:
        rules = await _fetch(transport, ask)
    except (TooManyRedirects, RedirectClientError):  # section 2.3.1.2: as if there were none
        rules = Rules()
    except OfflineError:  # nothing will be sent, whatever the rules are
        return Rules()
    except Exception as error:
        is_the_sites = isinstance(error, ClientError) or is_transient(error)
        if isinstance(error, WaitTooLongError) or transport.closed or not is_the_sites:
            raise
        rules = Rules(problem=type(error).__name__)
        if isinstance(error, TimeoutError) or transport.request.proxy is not None:
            return rules  # a caller with more time, or another proxy, may yet read it
    return known.add(origin_of(transport.request.url), rules)


async def _fetch(transport: AiohttpTransport, ask: Ask) -> Rules:
    async def through_cache(request: ClientRequest, handler: ClientHandlerType) -> ClientResponse:
        settings = compat.settings(handler)
        assert settings is not None
        hop = AiohttpTransport(request, handler, settings, transport.inner)
        hop.is_for_robots = True
        answer, chain = await ask(hop)
        response = responses.deliver(answer)
        vars(response)["fetchcache_chain"] = chain
        return response

    request, client = transport.request, transport.client
    others = [it for it in compat.middlewares(client) if not hasattr(it, "caching")]
    headers = {"Cache-Control": f"max-age={LIFETIME}"}  # however long the client's ttl is
    headers |= {it: request.headers[it] for it in ("User-Agent", "From") if it in request.headers}
    route: dict[str, Any] = {"ssl": request.ssl, "server_hostname": request.server_hostname}
    if request.proxy is not None:
        route |= {it: getattr(request, it) for it in ("proxy", "proxy_auth", "proxy_headers")}
    async with client.get(
        request.url.origin().with_path("/robots.txt"),
        headers=headers,
        middlewares=(*others, through_cache),
        timeout=transport.given_timeout,
        raise_for_status=False,
        auto_decompress=True,
        **route,
    ) as response:
        if response.status >= 500 or response.status in TRANSIENT_STATUSES:  # section 2.3.1.4
            return Rules(problem=f"HTTP {response.status}")
        body = bytearray()
        while len(body) <= MAX_BYTES and (piece := await response.content.readany()):
            body += piece
        age = rfc9111.stated_age(response.headers) if "Age" in response.headers else 0.0
        return Rules(bytes(body) if response.status < 300 else b"", age)
