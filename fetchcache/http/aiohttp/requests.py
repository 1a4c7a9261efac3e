"""From aiohttp's request to ours. Whatever can't be looked into is opaque, and so private."""

import re
from hashlib import sha256

from aiohttp import (
    AsyncResolver,
    BytesPayload,
    ClientRequest,
    DigestAuthMiddleware,
    Fingerprint,
    TCPConnector,
    ThreadedResolver,
    UnixConnector,
)

from fetchcache.http.aiohttp import compat
from fetchcache.http.aiohttp.transport import AiohttpTransport
from fetchcache.http.messages import BYTES, NO_BODY, STREAM, Request, Route
from fetchcache.http.variants import HARMLESS_HEADERS
from fetchcache.support.identity import identity

_PLAIN_RESOLVERS = (ThreadedResolver, AsyncResolver)
_KNOWN = repr([None, None, True])
# As `_route` would work them out. They are in stored keys, so they are part of the format.
_PLAIN_HTTP, _PLAIN_TLS = Route("[None, None]", _KNOWN), Route("[None, None, True, True]", _KNOWN)
_WHO_SIGNED = re.compile(r'\b(?:username\*?|realm)=(?:"(?:[^"\\]|\\.)*+"|[^\s,]*+)')


def request_from(transport: AiohttpTransport) -> Request:
    sent, settings = transport.request, transport.settings
    body = NO_BODY
    if sent.body:
        body = BYTES if isinstance(sent.body, BytesPayload) else STREAM
    route = _route(sent, settings.read_until_eof)
    request = Request(
        sent.method, sent.url, sent.headers, body, route, settings.auto_decompress, transport
    )
    if sent.headers.get("Authorization", "").startswith("Digest "):
        _key_on_the_signer(request, sent)
    return request


async def mark_read_only(request: Request, sent: ClientRequest) -> None:
    request.is_read_only = True
    if request.body is not STREAM:
        data = await sent.body.as_bytes() if sent.body else b""
        request.body_hash = sha256(data).hexdigest()


def _key_on_the_signer(request: Request, sent: ClientRequest) -> None:
    """Digest authentication makes a new header each time. What stays is who made it."""
    signers = [
        it for it in compat.middlewares(sent.session) if isinstance(it, DigestAuthMiddleware)
    ]
    request.headers = sent.headers.copy()
    request.headers["Authorization"] = " ".join(_WHO_SIGNED.findall(sent.headers["Authorization"]))
    exact = f"{request.route.exact} {[identity(it) for it in signers]}"
    request.route = Route(exact, request.route.of_known_client, True, not signers)


def _route(request: ClientRequest, read_until_eof: bool) -> Route:
    connector = request.session.connector
    is_unix = type(connector) is UnixConnector
    settings = (True, None, None) if is_unix else compat.connector_settings(connector)
    tls, resolver, local_address = settings or (connector, None, None)
    is_plain = type(connector) is TCPConnector and type(resolver) in _PLAIN_RESOLVERS
    if (
        is_plain
        and read_until_eof
        and type(request) is ClientRequest
        and request.ssl is tls is True
        and not (request.proxy or request.server_hostname or local_address)
    ):
        return _PLAIN_HTTP if request.url.scheme == "http" else _PLAIN_TLS
    place = connector.path if isinstance(connector, UnixConnector) else None
    named: list[object] = [request.server_hostname, local_address, *([place] if is_unix else [])]
    # A context may hold a client certificate, and custom code may sign or reroute: neither
    # can be looked into, so each object is an identity of its own.
    opaque: list[object] = []
    if not (is_plain or is_unix):
        opaque.append(resolver if settings and type(connector) is TCPConnector else connector)
    if type(request).send is not ClientRequest.send:
        opaque.append(request.session)
    verified = True
    if request.url.scheme != "http" or request.proxy is not None:
        verified = request.url.scheme == "http" or False not in (request.ssl, tls)
        for it in (request.ssl, tls):
            is_named = isinstance(it, bool | Fingerprint)
            named.append(getattr(it, "fingerprint", it)) if is_named else opaque.append(it)
    proxy, has_secret = _proxy(request)
    cut = [] if read_until_eof else ["no body without a length"]
    exact = repr([*named, *proxy, *map(identity, opaque), *cut])
    known = repr([request.server_hostname, place, verified, *cut])
    return Route(exact, known, has_secret or bool(opaque))


def _proxy(request: ClientRequest) -> tuple[list[object], bool]:
    """The proxy for the key, and whether that holds a secret."""
    if (proxy := request.proxy) is None:
        return [], False
    # aiohttp fills proxy_headers with the client's default headers, and adds Host later.
    extra = [item for item in (request.proxy_headers or {}).items() if item[0] != "Host"]
    secret = bool(request.proxy_auth or proxy.raw_user or proxy.raw_password)
    secret = secret or any(name.lower() not in HARMLESS_HEADERS for name, _ in extra)
    return [str(proxy), request.proxy_auth and tuple(request.proxy_auth), extra], secret
