"""Stands in front of a wrapped client's `_request`, and offers each call to the shortcut."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from aiohttp import ClientConnectionError, ClientResponse, ClientSession, ClientTimeout
from yarl import URL

from fetchcache.errors import SessionClosedError
from fetchcache.http.aiohttp import compat
from fetchcache.http.aiohttp.hop import Caching
from fetchcache.http.aiohttp.shortcut import MaybeStored, Recalled, Shortcut
from fetchcache.http.aiohttp.transport import Remainder


class _Front:
    """For one client, which it holds weakly."""

    def __init__(self, client: ClientSession, shortcut: Shortcut) -> None:
        self._client = weakref.ref(client)
        self._shortcut = shortcut

    def request(self, method: str, url: str | URL, **options: Any) -> Coroutine[Any, Any, Any]:
        client = self._client()
        assert client is not None
        if method != "GET" and method != "HEAD":
            return compat.send_as_usual(client, method, url, options)  # type: ignore[no-any-return]
        return self._get(client, method, url, options)

    async def _get(
        self, client: ClientSession, method: str, url: str | URL, options: dict[str, Any]
    ) -> ClientResponse:
        found = self._shortcut.recall(client, method, url, options)
        if isinstance(found, Recalled):
            return found.response
        if isinstance(found, MaybeStored):
            return await _ask_the_store_first(client, found, url, options)
        response: ClientResponse = await compat.send_as_usual(client, method, url, options)
        if found is not None:
            self._shortcut.learn(found, response)
        return response


async def _ask_the_store_first(
    client: ClientSession, call: MaybeStored, url: str | URL, options: dict[str, Any]
) -> ClientResponse:
    """Other tasks run meanwhile, and what they change in the client must not reach this call."""
    timeout = options.get("timeout", client.timeout) or ClientTimeout()
    async with asyncio.timeout(timeout.total if (timeout.total or 0) > 0 else None) as limit:
        if (response := await call.read(client)) is not None:
            return response
    if client.closed:
        raise ClientConnectionError("Connector is closed.")
    if call.cache.closed:  # or the request would go out under some other session
        raise SessionClosedError("the session closed while this call was waiting")
    if (deadline := limit.when()) is not None:
        timeout = Remainder.of(timeout, deadline - asyncio.get_running_loop().time())
    options |= {"headers": call.own_headers, "timeout": timeout}
    # Params stay apart if they can, since aiohttp resolves a redirect against the bare URL.
    if not _leads_to(call.target.real_url, client, url, options.get("params")):
        url, options["params"] = call.target.real_url, None
    with compat.as_it_was(client, call.default_headers, call.cookies):
        usual = compat.send_as_usual(client, call.lesson.method, url, options)
        return await usual  # type: ignore[no-any-return]


def _leads_to(real_url: URL, client: ClientSession, url: str | URL, params: Any) -> bool:
    try:
        return bool(params) and compat.build_url(client, url).extend_query(params) == real_url
    except (TypeError, ValueError):
        return False


def install(client: ClientSession, caching: Caching, middleware: object) -> None:
    with suppress(AttributeError):  # an aiohttp that doesn't fit, or a client that is closed
        if compat.is_plain_client(client, (middleware,)):
            front = _Front(client, Shortcut(caching, (middleware,)))
            compat.intercept(client, front.request, _Front)
