"""The aiohttp client middleware, and `wrap`."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar
from weakref import WeakKeyDictionary

from aiohttp import ClientHandlerType, ClientRequest, ClientResponse, ClientSession
from tenacity import AsyncRetrying

from fetchcache.core.events import log
from fetchcache.core.retry import retrying
from fetchcache.http import internals
from fetchcache.http.config import Config
from fetchcache.http.lookup import respond
from fetchcache.http.visit import Visit, label
from fetchcache.keys.url import UrlRules
from fetchcache.session import Session, open_session
from fetchcache.support import clock

C = TypeVar("C", bound=ClientSession)

_DEFAULT_RETRY = retrying()
_DEFAULT_RULES = UrlRules(fold_slash=False)
_own_sessions: WeakKeyDictionary[ClientSession, Session] = WeakKeyDictionary()


class CacheMiddleware:
    """Caches, coalesces and retries an aiohttp client's requests.

    It uses `session`, else the current session, else one that lives as long as the client.
    `ttl` defaults to the session's, else to 600 s. `keep(response)`, plain or async, can refuse
    to store a response.
    """

    def __init__(
        self,
        *,
        session: Session | None = None,
        ttl: clock.Duration | None = None,
        freshness: Literal["session", "http"] = "session",
        retry: AsyncRetrying | None = _DEFAULT_RETRY,
        rules: UrlRules = _DEFAULT_RULES,
        max_body: int = 16 * 1024 * 1024,
        ignore_headers: Iterable[str] = (),
        ignore_cookies: Iterable[str] = (),
        keep: Callable[[ClientResponse], Any] | None = None,
        stale_if_error: clock.Duration | None = None,
        stale_while_revalidate: clock.Duration | None = None,
    ) -> None:
        if session is not None and not isinstance(session, Session):
            raise TypeError(f"session must be a fetchcache.Session, not {type(session).__name__}")
        self._session = session
        self._warned = False
        self._config = Config(
            ttl=ttl,
            freshness=freshness,
            retry=retry,
            rules=rules,
            max_body=max_body,
            ignore_headers=ignore_headers,
            ignore_cookies=ignore_cookies,
            keep=keep,
            stale_if_error=stale_if_error,
            stale_while_revalidate=stale_while_revalidate,
        )

    async def __call__(self, request: ClientRequest, handler: ClientHandlerType) -> ClientResponse:
        if (visit := self._visit(request, handler)) is not None:
            return await respond(visit)
        # A later middleware may add credentials, which the key must see: so go behind it.
        later, sender = internals.unchain(handler)
        if any(isinstance(other, CacheMiddleware) for other in later):
            return await handler(request)
        if later and internals.settings(sender):
            return await internals.chain(sender, [*later, self])(request)
        if not self._warned:
            self._warned = True
            log.warning("CacheMiddleware can't see what is sent after it, so it caches nothing")
        return label(await handler(request), "fwd=bypass")

    def _visit(
        self, request: ClientRequest, handler: ClientHandlerType, pin_redirects: bool = False
    ) -> Visit | None:
        settings = internals.settings(handler)
        if settings is None:
            return None
        cache = self._session_for(request.session)._open_cache()
        return Visit(request, handler, settings, self._config, cache, pin_redirects)

    def _session_for(self, client: ClientSession) -> Session:
        session = self._session or open_session() or _own_sessions.get(client)
        return session or _own_sessions.setdefault(client, Session())


def wrap(client: C, **options: Any) -> C:
    """Put a `CacheMiddleware(**options)` last on `client`, and return that same client.

    Wrapping again with options replaces the middleware; without any, it changes nothing.
    """
    if not isinstance(client, ClientSession):
        raise TypeError(f"wrap takes an aiohttp.ClientSession, not {type(client).__name__}")
    present, others = split_middlewares(client)
    ours = CacheMiddleware(**options) if options or present is None else present
    internals.set_middlewares(client, [*others, ours])
    return client


def split_middlewares(client: ClientSession) -> tuple[CacheMiddleware | None, list[Any]]:
    """The client's cache, if it has one, and its other middlewares."""
    every = internals.middlewares(client)
    caches = [it for it in every if isinstance(it, CacheMiddleware)]
    return caches[-1] if caches else None, [it for it in every if it not in caches]
