"""Keeps one call away from private, loopback and link-local addresses."""

import ipaddress
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from aiohttp import ClientHandlerType, ClientRequest, ClientResponse, TCPConnector
from aiohttp.connector import Connection
from yarl import URL

from fetchcache.errors import DocumentError
from fetchcache.http.aiohttp import compat
from fetchcache.http.aiohttp.fetching import page_of

# IPv6 addresses that end in an IPv4 one, which is where they lead.
_CARRIES_IPV4 = [ipaddress.ip_network(it) for it in ("::ffff:0:0/96", "64:ff9b::/96", "::/96")]


class PrivateAddressError(DocumentError):
    """A URL leads to an address that isn't public, and that wasn't allowed."""


@lru_cache(4096)
def is_public(address: str) -> bool:
    try:
        ip = ipaddress.ip_address(address)
    except ValueError:  # such as "2130706433", which the system would read as 127.0.0.1
        return False
    if isinstance(ip, ipaddress.IPv6Address):
        if any(ip in network for network in _CARRIES_IPV4):
            ip = ipaddress.IPv4Address(ip.packed[-4:])
        elif ip.is_site_local or ip.is_reserved:
            return False
        else:
            ip = ip.sixtofour or ip
    return ip.is_global and not ip.is_multicast


class _Hop(NamedTuple):
    """A request that has been answered. Holding its response would make a cycle with the guard."""

    request: ClientRequest
    peer: str | None
    offline: bool

    async def sources(self) -> list[str]:
        """Where it came from. Through a proxy, or from an old store, only its name tells."""
        if self.peer is not None:
            return [self.peer]
        return await _addresses_of_host(self.request, may_ask=not self.offline)


class AddressGuard:
    """The `outer` and `inner` middlewares for one call of `fetch`.

    `allow_private` is True for any hop, False for none, and None for those up to the first hop
    that is public. `inner` judges what is connected to, before the request is written. `outer`
    judges where a response came from, since a cached or a shared one makes no connection.
    """

    def __init__(self, allow_private: bool | None) -> None:
        if not isinstance(allow_private, bool | None):
            raise TypeError(f"allow_private must be True, False or None, not {allow_private!r}")
        self._allow_private = allow_private
        self._is_strict = allow_private is False
        self._current: ClientRequest | None = None
        self._previous: _Hop | None = None
        # The cache may ask an earlier hop again, which is then as welcome as it was before.
        self._unchecked: set[URL] = set()

    def admits_first(self, peer: str | None) -> bool:
        """Whether a first hop from this address is known to be allowed, with no look-up."""
        return self._allow_private is not False or (peer is not None and is_public(peer))

    async def outer(self, request: ClientRequest, handler: ClientHandlerType) -> ClientResponse:
        if self._previous and self._allow_private is None and not self._is_strict:
            sources = await self._previous.sources()
            self._is_strict = not sources or any(map(is_public, sources))
        (self._unchecked.discard if self._is_strict else self._unchecked.add)(request.url)
        self._current = request
        response = await handler(request)
        page = page_of(response)
        self._previous = _Hop(request, page.peer, page.cache.offline)
        if self._is_strict and response.url.with_fragment(None) not in self._unchecked:
            try:
                sources = await self._previous.sources()
                if not sources and self._allow_private is False and request.proxy is None:
                    sources = ["an unknown address"]
                self._check(request, sources)
            except BaseException:
                response.close()
                raise
        return response

    async def inner(self, request: ClientRequest, handler: ClientHandlerType) -> ClientResponse:
        if not await self._applies_to(request):
            return await handler(request)
        self._check(request, await _addresses_of_host(request))
        if request.proxy is not None:  # the connection is to the proxy, which the user chose
            return await handler(request)

        def check_peer(connection: Connection) -> None:
            """A name can resolve differently a second time."""
            if connection.transport is not None:  # or else it has closed, and sending will fail
                peer = connection.transport.get_extra_info("peername")
                self._check(request, [peer[0] if isinstance(peer, tuple) else "a local socket"])

        with compat.on_connection(request, check_peer):
            return await handler(request)

    async def _applies_to(self, request: ClientRequest) -> bool:
        if request.url in self._unchecked or self._allow_private:
            return False
        if self._is_strict or self._current is None:
            return True
        # This is for robots.txt, which a public host may not redirect to a private one either.
        return any(map(is_public, await _addresses_of_host(self._current)))

    def _check(self, request: ClientRequest, addresses: list[str]) -> None:
        for address in addresses:
            if not is_public(address):
                why = "only public addresses are allowed"
                if self._allow_private is None:
                    why = "a public page redirected to it (allow_private=True would follow that)"
                raise PrivateAddressError(
                    f"{request.url.host} is at {address}, which is not public, and {why}"
                )


async def _addresses_of_host(request: ClientRequest, may_ask: bool = True) -> list[str]:
    host, client = request.url.raw_host or "", request.session
    if not isinstance(client.connector, TCPConnector):
        return ["a local socket"]
    if f".{host.rstrip('.')}".endswith(".localhost"):  # RFC 6761: whoever resolves it
        return ["127.0.0.1"]
    last_label = host.rstrip(".").rpartition(".")[2]
    if ":" in host or last_label.isdigit() or last_label.startswith("0x"):
        return [host]
    if may_ask:
        with suppress(OSError):  # connecting will say so, or a proxy knows the name
            return await compat.resolve(client, host, request.url.port or 0)
    return []
