"""Who is asking: everything besides the URL that could change the answer."""

from operator import itemgetter
from typing import NamedTuple

from fetchcache.http import cookies, rfc9111
from fetchcache.http.config import Config
from fetchcache.http.messages import NO_BODY, Request
from fetchcache.support.hashing import digest

# Any other header may be a credential: there is no list of every name for an API key.
HARMLESS_HEADERS = frozenset({
    "host", "user-agent", "accept", "accept-encoding", "accept-language", "accept-charset",
    "connection", "content-type", "dnt", "from", "origin", "priority", "te", "x-requested-with",
    "upgrade-insecure-requests", "sec-gpc", "sec-ch-ua", "sec-ch-ua-mobile", "sec-ch-ua-platform",
    "sec-fetch-dest", "sec-fetch-mode", "sec-fetch-site", "sec-fetch-user",
})  # fmt: skip
# What `identity=` leaves out. The client hints rotate along with the User-Agent.
LEFT_TO_IDENTITY = frozenset({
    "cookie", "user-agent", "sec-ch-ua", "sec-ch-ua-mobile", "sec-ch-ua-platform",
    "proxy-authorization",
})  # fmt: skip
_ABOUT_THE_BODY = frozenset({
    "content-length", "content-encoding", "transfer-encoding", "expect", "idempotency-key",
})  # fmt: skip
_OWN_BUSINESS = {
    "Range": "range", "Upgrade": "upgrade",
    **dict.fromkeys(
        ("If-Match", "If-None-Match", "If-Modified-Since", "If-Unmodified-Since", "If-Range"),
        "conditional",
    ),
}  # fmt: skip

_MAX_REMEMBERED = 1024
_by_name = itemgetter(0)


class Variant(NamedTuple):
    """The facts of a request that don't depend on its URL."""

    key: str  # a hash of the method, the headers and the route
    cookies: dict[str, str]  # each "name=value" that says who is asking, with its name
    secrets: tuple[tuple[str, str], ...]  # the other headers that may be credentials
    wanted: rfc9111.Directives
    obstacle: str  # why such a request can't be answered from a cache, if it can't


def variant_of(request: Request, config: Config, by_origin: bool) -> Variant:
    """Most requests repeat a few sets of headers, so each is worked out once."""
    if request.body is not NO_BODY or request.body_hash:
        return _variant(request, config, by_origin)
    shape = (request.method, request.route, request.decompress, by_origin, *request.headers.items())
    found: Variant | None = config.variants.get(shape)
    if found is None:
        if len(config.variants) >= _MAX_REMEMBERED:
            config.variants.clear()
        found = config.variants[shape] = _variant(request, config, by_origin)
    return found


def _variant(request: Request, config: Config, by_origin: bool) -> Variant:
    keyed, secrets = [], []
    own_cookies: dict[str, str] = {}
    for name, value in request.headers.items():
        name = name.lower()
        ignored = name in config.ignored_headers
        if name == "cookie":
            found = {} if ignored else cookies.sent(value)
            found = {it: of for it, of in found.items() if of not in config.ignored_cookies}
            own_cookies |= found
            value, ignored = "; ".join(found), not found
        elif name == "authorization" or not (
            ignored or name in HARMLESS_HEADERS or name in _ABOUT_THE_BODY
        ):
            secrets.append((name, value))
        if not (ignored or (config.identity and name in LEFT_TO_IDENTITY)):
            keyed.append((name, value))
    keyed.sort(key=_by_name)  # stable: the order of a repeated header counts
    route = request.route.of_known_client if config.identity else request.route.exact
    # Stored responses are found by this text, so it is part of the store's format.
    text = f"{request.method} {request.decompress} {config.fingerprint(by_origin)} {route} {keyed}"
    wanted = rfc9111.request_directives(request.headers)
    obstacle = "no-store" if "no-store" in wanted else _obstacle(request)
    return Variant(digest(text + request.body_hash), own_cookies, tuple(secrets), wanted, obstacle)


def _obstacle(request: Request) -> str:
    if not request.body_hash:
        if request.method not in ("GET", "HEAD"):
            return "method"
        if request.body is not NO_BODY:
            return "body"
    if request.route.is_signed_unseen:
        return "digest-auth"
    return next((why for name, why in _OWN_BUSINESS.items() if name in request.headers), "")
