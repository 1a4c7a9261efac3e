"""What may be cached, shared and stored. Pure decisions."""

from aiohttp import BytesPayload, ClientRequest
from yarl import URL

from fetchcache.http import freshness
from fetchcache.http.config import Config
from fetchcache.http.freshness import Headers
from fetchcache.http.reply import Reply
from fetchcache.keys.url import redact

SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "TRACE"})
STORED_STATUSES = frozenset({200, 203, 204, 301, 308, 404, 410})
TEMPORARY_REDIRECTS = frozenset({302, 303, 307})
_IDEMPOTENT = SAFE_METHODS | {"PUT", "DELETE"}
_OWN_BUSINESS = (
    "Range", "Upgrade", "If-Match", "If-None-Match", "If-Modified-Since", "If-Unmodified-Since",
    "If-Range",
)  # fmt: skip
_LIVE_TYPES = ("text/event-stream", "multipart/x-mixed-replace")


def is_cacheable(request: ClientRequest) -> bool:
    if request.method not in ("GET", "HEAD") or request.body:
        return False
    return not any(map(request.headers.__contains__, _OWN_BUSINESS))


def is_repeatable(request: ClientRequest) -> bool:
    replayable = not request.body or isinstance(request.body, BytesPayload)
    return replayable and request.method in _IDEMPOTENT and "Upgrade" not in request.headers


def is_shareable(method: str, status: int, headers: Headers, max_body: int) -> bool:
    if status in (101, 206, 304) or "no-store" in freshness.directives(headers):
        return False
    if "Vary" in headers and "*" in freshness.listed(headers, "Vary"):
        return False
    if headers.get("Content-Type", "").lower().startswith(_LIVE_TYPES):
        return False
    length = headers.get("Content-Length", "")
    return method == "HEAD" or not length.isdecimal() or float(length) <= max_body


def is_storable(url: URL, status: int, headers: Headers, pin_redirects: bool) -> bool:
    if not 300 <= status < 400:
        return status in STORED_STATUSES
    # A replay sets no cookie and changes nothing, so either kind of redirect could loop.
    if "Set-Cookie" in headers or target(url, headers.get("Location")) in (url, None):
        return False
    return status in STORED_STATUSES or (pin_redirects and status in TEMPORARY_REDIRECTS)


def traits_that_matter(status: int, headers: Headers, config: Config) -> list[str]:
    """What another request must have in common with this one, beyond the key, to share it."""
    traits = []
    if not 200 <= status < 300:
        traits.append("url")
    if "Set-Cookie" in headers:
        traits.append("jar")
    if "Vary" in headers:
        unkeyed = config.ignored_headers | ({"cookie"} if config.ignored_cookies else set())
        traits += sorted(f"header:{name}" for name in freshness.listed(headers, "Vary") & unkeyed)
    return traits


def is_private(reply: Reply) -> bool:
    """Whether the response itself, whatever the request, must stay out of a store."""
    location = reply.headers.get("Location")
    return (
        "private" in freshness.directives(reply.headers)
        or any(is_personal(name, value) for name, value in reply.traits.items())
        or (location is not None and redact(location) != location)
    )


def is_personal(trait: str, value: str) -> bool:
    return trait.startswith("header:") or (trait == "jar" and bool(value))


def target(base: URL, reference: str | None) -> URL | None:
    try:
        return None if reference is None else base.join(URL(reference)).with_fragment(None)
    except ValueError:
        return None


def changed_urls(url: URL, headers: Headers) -> set[URL]:
    """What a successful unsafe request invalidates (RFC 9111, section 4.4)."""
    others = [target(url, headers.get(name)) for name in ("Location", "Content-Location")]
    origin = (url.scheme, url.raw_host, url.port)
    return {url} | {it for it in others if it and (it.scheme, it.raw_host, it.port) == origin}
