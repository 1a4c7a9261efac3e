"""Tags that tie a response to whoever fetched it, so that their next write drops it.

A tag is a hash of the origin and one fact: a cookie, a header that may be a credential, the jar,
the client's `identity`, or that the response was a 404 or a 410.
"""

from collections.abc import Iterable

from fetchcache.http.lookup import Lookup
from fetchcache.http.messages import Response, origin_of
from fetchcache.keys import secrets
from fetchcache.support.hashing import digest

_MISSING = "missing"


def of_response(lookup: Lookup, response: Response, is_anonymous: bool = False) -> tuple[str, ...]:
    variant, identity = lookup.variant, lookup.config.identity
    facts = _credentials(lookup)
    if response.status in (404, 410) and not lookup.by_origin:
        facts.append(_MISSING)
    if identity or variant.cookies or response.set_cookies:
        facts += _client(lookup)
    if identity:
        facts += [f"identity {identity}", *[f"anonymous {identity}"] * is_anonymous]
    else:
        facts += [f"keyed on {pair}" for pair in variant.cookies]
    return _tags(lookup, facts) if facts else ()


def of_write(lookup: Lookup, changes_jar: bool, is_login: bool) -> tuple[str, ...]:
    """What a request that may have changed something drops."""
    variant, identity = lookup.variant, lookup.config.identity
    facts = [_MISSING, *_credentials(lookup)]
    if changes_jar or (lookup.has_credentials if identity else variant.cookies):
        facts += _client(lookup)
    if identity and not is_login:
        facts.append(f"identity {identity}")
    elif identity and (changes_jar or variant.cookies):
        facts.append(f"anonymous {identity}")
    return _tags(lookup, facts)


def of_login(lookup: Lookup) -> tuple[str, ...]:
    """The tag of what a known client fetched, in any run, before it had logged in."""
    return _tags(lookup, [f"anonymous {lookup.config.identity}"])


def of_any_write(lookup: Lookup) -> tuple[str, ...]:
    """A tag that every write to this origin drops."""
    return _tags(lookup, [_MISSING])


def of_replaced_cookies(lookup: Lookup, pairs: Iterable[str]) -> tuple[str, ...]:
    """The tags of responses whose keys hold these cookies."""
    return _tags(lookup, [f"keyed on {pair}" for pair in pairs])


def _client(lookup: Lookup) -> list[str]:
    """Its jar, whichever cookies that sent. A known client is one even if it has no jar."""
    transport = lookup.transport
    jar = transport.client_id() if lookup.config.identity else transport.jar()
    return [f"jar {jar}"] if jar else []


def _credentials(lookup: Lookup) -> list[str]:
    variant, route = lookup.variant, lookup.request.route
    facts = [*lookup.url_secrets]
    if lookup.config.identity:
        # A login shares a cookie or a header such as a version with the last run's pages.
        facts += [repr(it) for it in variant.secrets if _is_named_like_a_key(it[0])]
        return [*facts, "; ".join(sorted(variant.cookies))] if variant.cookies else facts
    facts += map(repr, variant.secrets)
    facts += variant.cookies
    return [*facts, route.exact] if route.is_private else facts


def _is_named_like_a_key(header: str) -> bool:
    return secrets.is_secret_header(header) or "key" in header or "auth" in header


def _tags(lookup: Lookup, facts: Iterable[str]) -> tuple[str, ...]:
    origin = origin_of(lookup.request.url)
    return tuple({digest(f"{origin} {fact}") for fact in facts})
