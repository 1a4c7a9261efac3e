"""The aiohttp client middleware, and `wrap`."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar

from aiohttp import (
    ClientHandlerType,
    ClientMiddlewareType,
    ClientRequest,
    ClientResponse,
    ClientSession,
)
from tenacity import AsyncRetrying
from yarl import URL

from fetchcache.core.events import log
from fetchcache.core.retry import retrying
from fetchcache.hosts.politeness import Politeness
from fetchcache.http.aiohttp import compat, front, responses
from fetchcache.http.aiohttp.hop import Caching
from fetchcache.http.aiohttp.transport import AiohttpTransport
from fetchcache.http.config import Config, Ttl
from fetchcache.http.messages import with_cache_status
from fetchcache.keys.url import RESPONSE_RULES, UrlRules
from fetchcache.session import Session, current
from fetchcache.support import clock

C = TypeVar("C", bound=ClientSession)

_DEFAULT_RETRY = retrying()


class CacheMiddleware:
    """Caches, coalesces and retries an aiohttp client's requests.

    With a `ttl`, here or on the session, you decide how long a response is reused. With none,
    its origin does. `identity` names one known client, whose responses may then be stored.
    `safe_post(url)` marks read-only POSTs, and `keep(response)` can refuse to store a response.
    `politeness` limits what each host is asked, and the `inner` middlewares run for each attempt.

    It uses `session`, else the current session, else the one that was current when it was made,
    else one that lives as long as the client.
    """

    def __init__(
        self,
        *,
        session: Session | None = None,
        ttl: Ttl = None,
        freshness: Literal["session", "http"] | None = None,
        identity: str | None = None,
        safe_post: Callable[[URL], object] | None = None,
        retry: AsyncRetrying | None = _DEFAULT_RETRY,
        politeness: Politeness | None = None,
        inner: Iterable[ClientMiddlewareType] = (),
        rules: UrlRules = RESPONSE_RULES,
        max_body: int = 16 * 1024 * 1024,
        ignore_headers: Iterable[str] = (),
        ignore_cookies: Iterable[str] = (),
        keep: Callable[[ClientResponse], Any] | None = None,
        stale_if_error: clock.Duration | None = None,
        stale_while_revalidate: clock.Duration | None = None,
    ) -> None:
        if session is not None and not isinstance(session, Session):
            raise TypeError(f"session must be a fetchcache.Session, not {type(session).__name__}")
        config = Config(
            ttl=ttl,
            freshness=freshness,
            identity=identity,
            safe_post=safe_post,
            retry=retry,
            politeness=politeness,
            inner=inner,
            rules=rules,
            max_body=max_body,
            ignore_headers=ignore_headers,
            ignore_cookies=ignore_cookies,
            keep=keep,
            stale_if_error=stale_if_error,
            stale_while_revalidate=stale_while_revalidate,
        )
        if any(isinstance(it, CacheMiddleware) for it in config.inner):
            raise TypeError("inner middlewares run behind the cache, so they can't include one")
        self.caching = Caching(config, session, current())  # not for users
        self._warned = False

    async def __call__(self, request: ClientRequest, handler: ClientHandlerType) -> ClientResponse:
        compat.check(request)
        if (settings := compat.settings(handler)) is None:
            return await self._go_last(request, handler)
        answer, chain = await self.caching.answer(AiohttpTransport(request, handler, settings))
        response = responses.deliver(answer)
        if chain is not None:
            vars(response)["fetchcache_chain"] = chain
        return response

    async def _go_last(self, request: ClientRequest, handler: ClientHandlerType) -> ClientResponse:
        """A later middleware may add credentials, which the key must see: so go behind it."""
        later, sender = compat.unchain(handler)
        if any(isinstance(other, CacheMiddleware) for other in later):
            return await handler(request)
        if later and compat.settings(sender):
            return await compat.chain(sender, [*later, self])(request)
        if not self._warned:
            self._warned = True
            log.warning(
                "CacheMiddleware can't see what is sent after it, so it caches nothing. Put it in"
                " the client's middlewares itself, or use wrap(client)."
            )
        response = await handler(request)
        fields = response.headers, response.raw_headers
        compat.set_headers(response, with_cache_status(fields, "fwd=bypass"))
        return response


def wrap(client: C, **options: Any) -> C:
    """Put a `CacheMiddleware(**options)` last on `client`, and return that same client.

    Wrapping again with options replaces the middleware; without any, it changes nothing.
    """
    if not isinstance(client, ClientSession):
        raise TypeError(f"wrap takes an aiohttp.ClientSession, not {type(client).__name__}")
    present, others = split_middlewares(client)
    ours = CacheMiddleware(**options) if options or present is None else present
    compat.set_middlewares(client, [*others, ours])
    front.install(client, ours.caching, ours)
    return client


def split_middlewares(client: ClientSession) -> tuple[CacheMiddleware | None, list[Any]]:
    """The client's cache, if it has one, and its other middlewares."""
    every = compat.middlewares(client)
    caches = [it for it in every if isinstance(it, CacheMiddleware)]
    return caches[-1] if caches else None, [it for it in every if it not in caches]
