"""The cache as documents and the command use it: on any client, and keeping pages for longer."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from aiohttp import (
    ClientHandlerType,
    ClientMiddlewareType,
    ClientRequest,
    ClientResponse,
    ClientSession,
)
from yarl import URL

from fetchcache.core.cache import Cache
from fetchcache.core.freshness import Limits, seconds_left
from fetchcache.core.key import CacheKey
from fetchcache.http.aiohttp import compat, responses
from fetchcache.http.aiohttp.hop import Caching
from fetchcache.http.aiohttp.middleware import CacheMiddleware, split_middlewares
from fetchcache.http.aiohttp.shortcut import Recalled, Shortcut, Unlearnt
from fetchcache.http.aiohttp.transport import AiohttpTransport
from fetchcache.http.messages import Response
from fetchcache.http.records import ResponseRecord
from fetchcache.http.redirects import Chain
from fetchcache.http.sharing import STORE
from fetchcache.keys.url import UrlRules
from fetchcache.support import clock

MAX_BODY = 32 * 1024 * 1024

_FOR_PLAIN_CLIENTS = Caching(CacheMiddleware(max_body=MAX_BODY).caching.config, None, None)


@dataclass(frozen=True)
class Page:
    """One response of a fetch, and what the cache knows of it."""

    response: ClientResponse
    cache: Cache
    key: CacheKey  # the response's own, which only callers who are entitled to it can have
    _rules: UrlRules
    _limits: Limits
    _kept: Response
    _record: ResponseRecord | None
    _chain: Chain | None = None

    @property
    def normal_url(self) -> str:
        return self._rules.normalize(self.response.url)

    @property
    def is_public(self) -> bool:
        """Whether it may go into a store. That is known once the body has been read."""
        return self._record is not None and self._record.sharing.audience is STORE

    @property
    def peer(self) -> str | None:
        """The address that it first came from, if that is known and not a proxy's."""
        return self._kept.peer

    @property
    def fresh_for(self) -> float:
        """For how many more seconds the cache would answer with it."""
        if self._record is None or self.cache.memory.get(self.key) is not self._record:
            return 0.0
        return max(0.0, seconds_left(self._record, self._limits, clock.monotonic()))

    def body_hash(self, body: bytes) -> bytes:
        """A hash of its body, worked out once for a response that is kept."""
        kept = self._kept
        kept.body_hash = kept.body_hash or sha256(body).digest()
        return kept.body_hash

    async def forget(self) -> None:
        """Drop it and the redirects that led to it, as for a body that turned out to be no use."""
        if self.cache.offline:  # it could never be fetched again
            return
        if dropping := self.cache.discard([self.key]):
            await dropping
        if self._chain is not None:
            await self._chain.forget()


def page_of(response: ClientResponse) -> Page:
    """For any hop of `fetch`, as an `outer` middleware sees it."""
    if (known := vars(response).get("fetchcache_hop")) is None:
        raise TypeError("one of this client's middlewares answers with a response of its own")
    answer, chain = known
    lookup = answer.lookup
    terms = (lookup.cache, lookup.key, lookup.config.rules, lookup.limits)
    return Page(response, *terms, answer.response, answer.record, chain)


@asynccontextmanager
async def fetch(
    client: ClientSession,
    url: URL,
    *,
    refresh: bool = False,
    outer: Sequence[ClientMiddlewareType] = (),
    inner: Sequence[ClientMiddlewareType] = (),
    caching: Caching | None = None,
    needs_no_outer: Callable[[Response], bool] | None = None,
    **options: Any,
) -> AsyncIterator[Page]:
    """GET `url` through the client's cache options, or the defaults if it isn't wrapped.

    With no ttl a page lasts for the session, and temporary redirects are remembered too: a
    resolver answers 302, yet where a DOI leads is part of what is paid for once. `outer`
    middlewares run for each hop, hits included, and `inner` ones for each attempt that goes out.
    `needs_no_outer` says of a kept response that they would leave it as it is, so that a hit
    on it can take the shortcut.
    """
    present, others = split_middlewares(client)
    chosen = caching or (present.caching if present else _FOR_PLAIN_CLIENTS)

    shortcut = _shortcut_of(client, chosen, (present,) if present else ())
    found = None
    if needs_no_outer and not refresh and options == {"auto_decompress": True}:
        found = shortcut.recall(client, "GET", url, {}, needs_no_outer)
    if isinstance(found, Recalled):
        response, record, cache, limits = found
        yield Page(response, cache, record.key, chosen.config.rules, limits, record.value, record)
        return

    async def through_cache(request: ClientRequest, handler: ClientHandlerType) -> ClientResponse:
        compat.check(request)
        settings = compat.settings(handler)
        assert settings is not None
        transport = AiohttpTransport(request, handler, settings, inner)
        hop = await chosen.answer(transport, for_session=True, refresh=refresh)
        response = responses.deliver(hop[0])
        vars(response)["fetchcache_hop"] = hop
        return response

    middlewares = (*others, *outer, through_cache)
    async with client.get(url, middlewares=middlewares, raise_for_status=False, **options) as got:
        if isinstance(found, Unlearnt):
            shortcut.learn(found, got)
        yield page_of(got)


def _shortcut_of(client: ClientSession, caching: Caching, own: tuple[object, ...]) -> Shortcut:
    shortcut: Shortcut | None = vars(client).get("fetchcache_pages")
    if shortcut is None or shortcut.caching is not caching:
        shortcut = vars(client)["fetchcache_pages"] = Shortcut(caching, own, for_session=True)
    return shortcut
