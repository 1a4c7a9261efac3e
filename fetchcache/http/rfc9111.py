"""RFC 9111 for a private cache, as pure functions. Times are Unix time."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from multidict import CIMultiDict, CIMultiDictProxy

from fetchcache.core.freshness import Limits
from fetchcache.support.clock import http_date

Headers = CIMultiDict[str] | CIMultiDictProxy[str]
Directives = Mapping[str, str]

_DIRECTIVE = re.compile(r'([^\s,="]++)(?:=(?:"((?:[^"\\]|\\.)*+)"?|([^\s,]*+)))?[^,]*+')
_HTTP_DATE = re.compile(
    r"[a-z]{3}, \d\d [a-z]{3} \d{4} \d\d:\d\d:\d\d GMT"
    r"|[a-z]{6,9}, \d\d-[a-z]{3}-\d\d \d\d:\d\d:\d\d GMT"
    r"|[a-z]{3} [a-z]{3} [ \d]\d \d\d:\d\d:\d\d \d{4}",
    re.IGNORECASE,
)
_GREATEST_DELTA = 2**31  # section 1.2.2
_HEURISTIC_FRACTION = 0.1
_CONNECTION_FIELDS = frozenset({
    "connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade",
    "proxy-authenticate", "proxy-authentication-info", "proxy-authorization",
})  # fmt: skip
_BODY_FIELDS = frozenset({
    "content-length", "content-encoding", "content-range", "content-md5", "content-digest", "etag",
})  # fmt: skip


def directives(headers: Headers) -> Directives:
    """Section 5.2. Where one is repeated, the first counts (section 4.2.1)."""
    return _parsed(",".join(headers.getall("Cache-Control", ())))


def request_directives(headers: Headers) -> Directives:
    """Section 5.4: `Pragma` counts only where `Cache-Control` is absent."""
    if "Cache-Control" in headers:
        return directives(headers)
    return _parsed("no-cache" if "no-cache" in headers.get("Pragma", "").lower() else "")


@lru_cache(maxsize=256)
def _parsed(text: str) -> Directives:
    found = reversed(_DIRECTIVE.findall(text))
    return {name.lower(): quoted or bare for name, quoted, bare in found}


def listed(headers: Headers, name: str) -> set[str]:
    """The members of a comma-separated field, in lower case."""
    members = ",".join(headers.getall(name, ())).lower().split(",")
    return {member.strip() for member in members} - {""}


def _delta(text: str) -> int | None:
    if not (text.isascii() and text.isdigit()):
        return None
    return min(int(text.lstrip("0")[:11] or 0), _GREATEST_DELTA)


def _date(headers: Headers, name: str) -> float | None:
    text = headers.get(name, "").strip()
    return http_date(text) if _HTTP_DATE.fullmatch(text) else None


def lifetime(headers: Headers, received_at: float, heuristic_limit: float) -> float:
    """Sections 4.2.1 and 4.2.2. What can't be read counts as already stale."""
    found = directives(headers)
    if "no-cache" in found:
        return 0
    if "max-age" in found:
        return _delta(found["max-age"]) or 0
    date = _date(headers, "Date") or received_at
    if "Expires" in headers:
        expires = _date(headers, "Expires") if len(headers.getall("Expires")) == 1 else None
        return max(0, (expires or 0) - date)
    modified = _date(headers, "Last-Modified") or date
    return min(max(0, date - modified) * _HEURISTIC_FRACTION, heuristic_limit)


def initial_age(headers: Headers, requested_at: float, received_at: float) -> float:
    """Sections 4.2.3 and 5.1."""
    # Several lines, or the same after a proxy has joined them, leave it unknown.
    lines = ", ".join(headers.getall("Age", ["0"])).split(", ")
    stated = _delta(lines[0].partition(",")[0].strip())
    if stated is None or len(lines) > 1:  # unknown, so stale (section 4.2.1)
        return _GREATEST_DELTA
    # Date counts whole seconds, so up to one of the apparent age is only rounding.
    apparent = received_at - (_date(headers, "Date") or received_at) - 1
    return max(apparent, stated + received_at - requested_at)


def allows_stale(headers: Headers) -> bool:
    """Section 4.2.4."""
    return directives(headers).keys().isdisjoint(("must-revalidate", "no-cache"))


def request_limits(limits: Limits, wanted: Directives) -> Limits:
    """Section 5.2.1: `limits` with a request's directives."""
    if not wanted.keys().isdisjoint(("no-cache", "max-age", "min-fresh")):
        limits = replace(limits, stale_while_revalidate=0.0, stale_if_error=0.0)
    if "max-age" in wanted:
        limits = replace(limits, max_age=_delta(wanted["max-age"]) or 0)
    if "min-fresh" in wanted:
        limits = replace(limits, min_fresh=_delta(wanted["min-fresh"]) or 0)
    if (stale := wanted.get("max-stale")) is not None:
        limits = replace(limits, max_stale=(_delta(stale) or 0) if stale else math.inf)
    return limits


def stated_age(headers: Headers) -> int:
    return _delta(headers.get("Age", "").partition(",")[0].strip()) or 0


def is_silent_on_lifetime(headers: Headers) -> bool:
    return not any(
        name in headers for name in ("Cache-Control", "Expires", "ETag", "Last-Modified")
    )


def renews(stored: Headers, fresh: Headers) -> bool:
    """Section 4.3.4: whether a 304 is about the stored response. Proxies weaken tags at will."""
    theirs = fresh.get("ETag", "").removeprefix("W/")
    if theirs:
        return theirs == stored.get("ETag", "").removeprefix("W/")
    modified = _date(fresh, "Last-Modified")
    return "ETag" in stored or modified in (None, _date(stored, "Last-Modified"))


def validators(headers: Headers) -> dict[str, str]:
    """Section 4.3.1."""
    pairs = (("If-None-Match", "ETag"), ("If-Modified-Since", "Last-Modified"))
    found = {condition: headers[name] for condition, name in pairs if name in headers}
    modified = _date(headers, "Last-Modified")
    if modified and 0 <= modified - (_date(headers, "Date") or 0) <= 1:
        # RFC 9110, section 8.8.2.2: a second change within that second would get a 304 for ever.
        del found["If-Modified-Since"]
        if f'"{int(modified):x}-' in found.get("If-None-Match", ""):  # nginx's is that second too
            del found["If-None-Match"]
    return found


def connection_fields(headers: Headers) -> frozenset[str]:
    """Section 3.1: the fields that belong to one hop, in lower case."""
    return _CONNECTION_FIELDS | listed(headers, "Connection")


def updated(stored: Headers, fresh: Headers) -> CIMultiDict[str]:
    """Sections 3.2 and 4.3.4: the stored fields after a 304."""
    skipped = connection_fields(fresh) | _BODY_FIELDS
    taken = CIMultiDict([item for item in fresh.items() if item[0].lower() not in skipped])
    outdated = {*map(str.lower, taken), "age", "date", "set-cookie"}
    kept = [item for item in stored.items() if item[0].lower() not in outdated]
    return CIMultiDict([*kept, *taken.items()])
