"""Who is asking: everything besides the URL that could change the answer."""

from operator import itemgetter
from typing import NamedTuple

from aiohttp import (
    AsyncResolver,
    ClientRequest,
    Fingerprint,
    TCPConnector,
    ThreadedResolver,
    UnixConnector,
)

from fetchcache.http import freshness, internals, policy
from fetchcache.http.config import Config
from fetchcache.support.hashing import digest
from fetchcache.support.identity import identity

# Any other header may be a credential: there is no list of every name for an API key.
HARMLESS_HEADERS = frozenset({
    "host", "user-agent", "accept", "accept-encoding", "accept-language", "accept-charset",
    "connection", "content-type", "dnt", "from", "origin", "priority", "te", "x-requested-with",
    "upgrade-insecure-requests", "sec-gpc", "sec-ch-ua", "sec-ch-ua-mobile", "sec-ch-ua-platform",
    "sec-fetch-dest", "sec-fetch-mode", "sec-fetch-site", "sec-fetch-user",
})  # fmt: skip

_PLAIN_RESOLVERS = (ThreadedResolver, AsyncResolver)
_MAX_REMEMBERED = 1024
_by_name = itemgetter(0)


class Variant(NamedTuple):
    key: str  # a hash of the method, the headers and the route
    private: bool  # whether a credential is among them
    cacheable: bool
    wanted: freshness.Directives


def variant(request: ClientRequest, config: Config, decompress: bool) -> Variant:
    """Most requests repeat a few plain sets of headers, so those are worked out once."""
    connector = request.session.connector
    ssl, resolver, local_address = internals.connector_settings(connector)
    is_plain = (
        type(request) is ClientRequest
        and type(connector) is TCPConnector
        and type(resolver) in _PLAIN_RESOLVERS
        and request.ssl is ssl is True
        and not (request.proxy or request.server_hostname or local_address or request.body)
    )
    if not is_plain:
        return _variant(request, config, decompress)
    shape = (request.method, request.url.scheme, decompress, *request.headers.items())
    found: Variant | None = config.variants.get(shape)
    if found is None:
        found = _variant(request, config, decompress)
        if HARMLESS_HEADERS.issuperset(map(str.lower, request.headers)):
            if len(config.variants) >= _MAX_REMEMBERED:
                config.variants.clear()
            config.variants[shape] = found
    return found


def _variant(request: ClientRequest, config: Config, decompress: bool) -> Variant:
    headers = []
    private = "Authorization" in request.headers
    for name, value in request.headers.items():
        name = name.lower()
        if name in config.ignored_headers:
            continue
        if name not in HARMLESS_HEADERS:
            if name == "cookie" and not (value := _cookies(value, config.ignored_cookies)):
                continue
            private = True
        headers.append((name, value))
    headers.sort(key=_by_name)  # stable: the order of a repeated header counts
    route, own_route = _route(request)
    key = digest(f"{request.method} {decompress} {config.fingerprint} {route} {headers}")
    wanted = freshness.request_directives(request.headers)
    cacheable = policy.is_cacheable(request) and "no-store" not in wanted
    return Variant(key, private or own_route, cacheable, wanted)


def _cookies(header: str, ignored: frozenset[str]) -> str:
    if not ignored:
        return header
    pairs = [pair.strip() for pair in header.split(";")]
    return "; ".join([pair for pair in pairs if pair.partition("=")[0] not in ignored])


def _route(request: ClientRequest) -> tuple[list[object], bool]:
    """How the request travels, and whether that holds a secret or an object of this process."""
    connector = request.session.connector
    connector_ssl, resolver, local_address = internals.connector_settings(connector)
    named: list[object] = [request.server_hostname, local_address]
    # A context may hold a client certificate, and custom code may sign or reroute: neither
    # can be looked into, so each object is an identity of its own.
    opaque: list[object] = []
    if type(connector) is UnixConnector:
        named.append(connector.path)
    elif type(connector) is not TCPConnector:
        opaque.append(connector)
    elif type(resolver) not in _PLAIN_RESOLVERS:
        opaque.append(resolver)
    if type(request).send is not ClientRequest.send:
        opaque.append(request.session)
    if request.url.scheme != "http" or request.proxy is not None:
        for tls in (request.ssl, connector_ssl):
            if isinstance(tls, bool | Fingerprint):
                named.append(getattr(tls, "fingerprint", tls))
            else:
                opaque.append(tls)
    secret = False
    if (proxy := request.proxy) is not None:
        # aiohttp fills proxy_headers with the client's default headers, and adds Host later.
        extra = [item for item in (request.proxy_headers or {}).items() if item[0] != "Host"]
        named += (str(proxy), request.proxy_auth and tuple(request.proxy_auth), extra)
        secret = bool(request.proxy_auth or proxy.raw_user or proxy.raw_password)
        secret = secret or any(name.lower() not in HARMLESS_HEADERS for name, _ in extra)
    if opaque:
        named += map(identity, opaque)
    return named, secret or bool(opaque)
