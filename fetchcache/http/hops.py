"""The cache as documents and the command use it: on any client, with redirects remembered."""

import math

from aiohttp import ClientHandlerType, ClientRequest, ClientResponse, ClientSession

from fetchcache.http.lookup import respond
from fetchcache.http.middleware import CacheMiddleware, split_middlewares
from fetchcache.http.visit import Visit

_FOR_PLAIN_CLIENTS = CacheMiddleware(max_body=32 * 1024 * 1024)
_FOR_PLAIN_CLIENTS._config.default_ttl = math.inf  # as long as the session


class Hops:
    """The last middleware of one request and its redirects. `visit` is the latest hop."""

    visit: Visit

    def __init__(self, client: ClientSession) -> None:
        cache, others = split_middlewares(client)
        self._cache = cache or _FOR_PLAIN_CLIENTS
        self.middlewares = (*others, self)

    async def __call__(self, request: ClientRequest, handler: ClientHandlerType) -> ClientResponse:
        # A resolver answers 302, yet where a DOI leads is part of what is paid for once.
        visit = self._cache._visit(request, handler, pin_redirects=not self._cache._config.by_rfc)
        assert visit is not None
        self.visit = visit
        return await respond(visit)
