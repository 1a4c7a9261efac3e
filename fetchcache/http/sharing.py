"""Who may share a response, and may it be stored? `sharing` alone decides, and says why."""

from collections.abc import Collection, Iterator
from enum import IntEnum
from typing import NamedTuple

from fetchcache.http import cookies, rfc9111
from fetchcache.http.lookup import Lookup
from fetchcache.http.messages import TEMPORARY_REDIRECTS, Response, target
from fetchcache.http.variants import LEFT_TO_IDENTITY
from fetchcache.keys import secrets
from fetchcache.support.hashing import digest

KEPT_STATUSES = frozenset({200, 203, 204, 301, 308, 404, 410})
_LIVE_TYPES = ("text/event-stream", "multipart/x-mixed-replace")
_SHORTEST_SECRET = 16  # a shorter value may turn up in a header by chance


class Audience(IntEnum):
    """How far a response may go. Each includes those before it."""

    CALLER = 0
    WAITERS = 1
    MEMORY = 2
    STORE = 3


CALLER, WAITERS, MEMORY, STORE = Audience


class Sharing(NamedTuple):
    """`reason` says why it goes no further. Only requests that agree on `vary` share it."""

    audience: Audience
    reason: str = ""
    vary: tuple[str, ...] = ()

    def at_most(self, audience: Audience, reason: str) -> "Sharing":
        return self if self.audience <= audience else Sharing(audience, reason, self.vary)


EVERYONE = Sharing(STORE)


def sharing(lookup: Lookup, response: Response | None = None) -> Sharing:
    """With no response yet, the furthest that any response to this request could go."""
    if response is None:
        reason = _private_request(lookup)
        return Sharing(MEMORY, reason) if reason else EVERYONE
    if reason := _not_for_others(lookup, response):
        return Sharing(CALLER, reason)
    vary = tuple(_varies_by(lookup, response))
    if reason := _not_worth_keeping(lookup, response):
        return Sharing(WAITERS, reason, vary)
    reason = _private_request(lookup) or _private_response(lookup, response, vary)
    return Sharing(MEMORY if reason else STORE, reason, vary)


def may_be_stored(lookup: Lookup) -> bool:
    """Whether any response to this request could be in a store."""
    return sharing(lookup).audience is STORE


def _not_for_others(lookup: Lookup, response: Response) -> str:
    headers = response.headers
    if response.is_signed_unseen:
        return "inner"
    if response.status in (101, 206, 304):
        return "status"
    if "no-store" in rfc9111.directives(headers):
        return "no-store"
    if "Vary" in headers and "*" in rfc9111.listed(headers, "Vary"):
        return "vary-any"
    if headers.get("Content-Type", "").lower().startswith(_LIVE_TYPES):
        return "stream"
    if "Set-Cookie" in headers and _starts_a_session_by_hand(lookup, response):
        return "new-cookie"
    length = headers.get("Content-Length", "")
    too_large = length.isdecimal() and float(length) > lookup.config.max_body
    return "max-body" if too_large and lookup.request.method != "HEAD" else ""


def _starts_a_session_by_hand(lookup: Lookup, response: Response) -> bool:
    """With no jar each caller may be another account, unless someone has allowed reuse."""
    if not lookup.by_origin or lookup.transport.jar() or not _sets_cookies(lookup, response):
        return False
    return not rfc9111.lifetime(response.headers, response.received_at, 0)


def _varies_by(lookup: Lookup, response: Response) -> Iterator[str]:
    """What another request must have in common with this one, beyond the key."""
    config = lookup.config
    if not 200 <= response.status < 300:
        yield "url"
    if not config.identity and _sets_cookies(lookup, response):
        yield "jar"
    if "Vary" in response.headers:
        unkeyed = config.ignored_headers | ({"cookie"} if config.ignored_cookies else set())
        unkeyed -= LEFT_TO_IDENTITY if config.identity else set()
        listed = rfc9111.listed(response.headers, "Vary")
        yield from sorted(f"header:{name}" for name in listed & unkeyed)
    if lookup.pins_redirects and response.status in TEMPORARY_REDIRECTS:
        yield "pinned"


def _not_worth_keeping(lookup: Lookup, response: Response) -> str:
    status, url = response.status, lookup.request.url
    if not (status in KEPT_STATUSES or (lookup.pins_redirects and status in TEMPORARY_REDIRECTS)):
        return "status"
    if 300 <= status < 400:
        # A replay sets no cookie and changes nothing, so either kind of redirect could loop.
        if target(url, response.headers.get("Location")) in (url, None):
            return "status"
        if _sets_cookies(lookup, response):
            return "new-cookie"
    keyed_on_cookies = response.set_cookies and not lookup.config.identity
    return _key_left_behind(lookup, response) if keyed_on_cookies else ""


def _key_left_behind(lookup: Lookup, response: Response) -> str:
    """If it changed a cookie that is in its own key, its jar can never ask for it again."""
    sent = {name: digest(pair) for pair, name in lookup.variant.cookies.items()}
    for name, path, value in response.set_cookies:
        applies = value != "*" and cookies.is_under(lookup.request.url.path, path)
        if applies and value != sent.get(name, ""):
            return "rotating-cookie" if value and name in sent else "new-cookie"
    return ""


def _private_request(lookup: Lookup) -> str:
    if _names_a_header(lookup.narrowed_by):
        return "vary"
    if lookup.narrowed_by.get("jar"):
        return "cookies"
    if lookup.config.identity:
        return ""
    if lookup.variant.secrets or lookup.url_secrets:
        return "credentials"
    if lookup.variant.cookies:
        return "cookies"
    return "route" if lookup.request.route.is_private else ""


def _private_response(lookup: Lookup, response: Response, vary: tuple[str, ...]) -> str:
    if not lookup.config.identity and "private" in rfc9111.directives(response.headers):
        return "private"
    if response.is_form:  # the next run's jar needs a cookie and a token of its own from it
        return "form"
    if "jar" in vary and lookup.transport.jar():
        return "cookies"
    if _names_a_header(vary):
        return "vary"
    has_store = lookup.cache.tier is not None  # or else the search would change nothing
    return "secret-header" if has_store and _shows_a_secret(lookup, response) else ""


def _names_a_header(names: Collection[str]) -> bool:
    return bool(names) and any(name.startswith("header:") for name in names)


def _sets_cookies(lookup: Lookup, response: Response) -> bool:
    """A 304 that sets none doesn't make the body that it renews any less that jar's own."""
    if "Set-Cookie" not in response.headers:
        return "jar" in response.vary
    return "jar" in response.vary or any(cookies.set_by(response.headers, lookup.request.url))


def _shows_a_secret(lookup: Lookup, response: Response) -> bool:
    """Leaving such a header out would change what the program gets, so nothing is stored."""
    variant = lookup.variant
    own = [value for name, value in variant.secrets if secrets.is_secret_header(name)]
    own = [it.rpartition(" ")[2] for it in own] + [it.partition("=")[2] for it in variant.cookies]
    own = [it for it in own if len(it) >= _SHORTEST_SECRET]
    return any(
        secrets.header_has_secret(name, value) or (own and any(it in value for it in own))
        for name, value in response.headers.items()
        if not name.lower().startswith("set-cookie")  # which is never written
    )
