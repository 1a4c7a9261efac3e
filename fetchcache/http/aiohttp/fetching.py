"""The cache as documents and the command use it: on any client, and keeping pages for longer."""

from collections.abc import AsyncIterator, Sequence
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
from fetchcache.core.freshness import seconds_left
from fetchcache.core.key import CacheKey
from fetchcache.http.aiohttp import compat, responses
from fetchcache.http.aiohttp.hop import Caching
from fetchcache.http.aiohttp.middleware import CacheMiddleware, split_middlewares
from fetchcache.http.aiohttp.transport import AiohttpTransport
from fetchcache.http.answers import Answer
from fetchcache.http.redirects import Chain
from fetchcache.http.sharing import STORE
from fetchcache.support import clock

MAX_BODY = 32 * 1024 * 1024

_FOR_PLAIN_CLIENTS = Caching(CacheMiddleware(max_body=MAX_BODY).caching.config, None, None)


@dataclass(frozen=True)
class Page:
    """One response of a fetch, and what the cache knows of it."""

    response: ClientResponse
    _answer: Answer
    _chain: Chain | None

    @property
    def cache(self) -> Cache:
        return self._answer.lookup.cache

    @property
    def key(self) -> CacheKey:
        """The response's own, which only callers who are entitled to it can have."""
        return self._answer.lookup.key

    @property
    def normal_url(self) -> str:
        return self._answer.lookup.config.rules.normalize(self.response.url)

    @property
    def is_public(self) -> bool:
        """Whether it may go into a store. That is known once the body has been read."""
        record = self._answer.record
        return record is not None and record.sharing.audience is STORE

    @property
    def peer(self) -> str | None:
        """The address that it first came from, if that is known and not a proxy's."""
        return self._answer.response.peer

    @property
    def fresh_for(self) -> float:
        """For how many more seconds the cache would answer with it."""
        record = self._answer.record
        if record is None or self.cache.memory.get(self.key) is not record:
            return 0.0
        return max(0.0, seconds_left(record, self._answer.lookup.limits, clock.monotonic()))

    def body_hash(self, body: bytes) -> bytes:
        """A hash of its body, worked out once for a response that is kept."""
        kept = self._answer.response
        kept.body_hash = kept.body_hash or sha256(body).digest()
        return kept.body_hash

    async def forget(self) -> None:
        """Drop it and the redirects that led to it, as for a body that turned out to be no use."""
        if dropping := self.cache.discard([self.key]):
            await dropping
        if self._chain is not None:
            await self._chain.forget()


def page_of(response: ClientResponse) -> Page:
    """For any hop of `fetch`, as an `outer` middleware sees it."""
    if (known := vars(response).get("fetchcache_hop")) is None:
        raise TypeError("one of this client's middlewares answers with a response of its own")
    return Page(response, *known)


@asynccontextmanager
async def fetch(
    client: ClientSession,
    url: URL,
    *,
    refresh: bool = False,
    outer: Sequence[ClientMiddlewareType] = (),
    inner: Sequence[ClientMiddlewareType] = (),
    caching: Caching | None = None,
    **options: Any,
) -> AsyncIterator[Page]:
    """GET `url` through the client's cache options, or the defaults if it isn't wrapped.

    With no ttl a page lasts for the session, and temporary redirects are remembered too: a
    resolver answers 302, yet where a DOI leads is part of what is paid for once. `outer`
    middlewares run for each hop, hits included, and `inner` ones for each attempt that goes out.
    """
    present, others = split_middlewares(client)
    chosen = caching or (present.caching if present else _FOR_PLAIN_CLIENTS)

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
        yield page_of(got)
