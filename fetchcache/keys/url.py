"""URL identity. Works on the raw text: yarl's decoded parts lose bytes and requote delimiters."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import lru_cache
from operator import itemgetter
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote_plus
from weakref import WeakValueDictionary

from fetchcache.keys import secrets
from fetchcache.keys.memo import MAX_INPUT, MEMOS, Memo, checked
from fetchcache.support import options

if TYPE_CHECKING:
    from yarl import URL

# Exact names, not a pattern: utm_zone is a map zone.
TRACKING_TAGS = frozenset({
    "utm_source", "utm_medium", "utm_campaign", "utm_term", "utm_content", "utm_id",
    "utm_source_platform", "utm_creative_format", "utm_marketing_tactic",
    "gclid", "gbraid", "wbraid", "dclid", "fbclid", "msclkid", "twclid", "ttclid", "yclid",
    "igshid", "mc_cid", "mc_eid", "_hsenc", "_hsmi",
})  # fmt: skip

_DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ftp": 21}
_KEY_PREFIXES = ("doi:", "query:", "url:")
_FIRST, _SECOND = itemgetter(0), itemgetter(1)
_SPACE = "".join(map(chr, range(0x21)))
_LINE_BREAKS = re.compile(r"[\t\n\r]")
_PARTS = re.compile(r"(?s)([A-Za-z][A-Za-z0-9+.-]*+)://([^/?#]*+)([^?#]*+)\??([^#]*+)#?(.*)")
_HOST_PORT = re.compile(r"(\[[^\]]{2,80}\]|[^:\[\]]{1,255})(?::([0-9]{0,9}))?")
_PLAIN_HOST = re.compile(r"[a-z0-9._~-]{1,255}")
_RESPELLED = re.compile(
    r"%(?:[0-9A-Fa-f]{2})?|[^!-~\ud800-\udfff]+"
)  # a lone surrogate has no escape
_UNRESERVED = re.compile(r"[A-Za-z0-9._~-]")
# Most links: an origin and a path that are normal, a query with no escape, a fragment to drop.
_NEARLY_NORMAL = re.compile(
    r"(https?://[a-z0-9.-]{1,255}+(?::(?!80/|443/)[1-9][0-9]{0,3}+|:[1-5][0-9]{4})?+)"
    r"((?:/(?!\.)[!-\"$&-.0->@-~]*+)++)(?:\?([!-\"$&-~]*+))?+(?:#[^!/\t\n\r]|#?\Z)"
).match


@dataclass(frozen=True, kw_only=True)
class UrlRules:
    """Which spellings of a URL name the same artifact.

    `fold_slash` drops one trailing slash. `ignore_params` adds to the tracking tags and
    `keep_params` takes from them. `keep_fragment` keeps every fragment, not only routes.
    """

    fold_slash: bool = True
    ignore_params: Collection[str] = ()
    keep_params: Collection[str] = ()
    keep_fragment: bool = False
    _dropped: frozenset[str] = field(init=False, repr=False, compare=False)
    _memo: Memo = field(init=False, repr=False, compare=False, default_factory=Memo)

    def __post_init__(self) -> None:
        ignore = set(options.names("ignore_params", self.ignore_params))
        keep = set(options.names("keep_params", self.keep_params))
        if both := ignore & keep:
            raise ValueError(f"{sorted(both)} can't be in both ignore_params and keep_params")
        object.__setattr__(self, "ignore_params", tuple(sorted(ignore)))
        object.__setattr__(self, "keep_params", tuple(sorted(keep)))
        object.__setattr__(self, "_dropped", (TRACKING_TAGS | ignore) - keep)

    @property
    def known_keys(self) -> dict[str, str]:
        """Recent spellings with their keys, for callers that can't afford a call."""
        return self._memo.known

    def normalize(self, url: str | URL) -> str:
        """The normal form of `url`, with userinfo hashed. Other text is only trimmed."""
        text = url if type(url) is str else _as_text(url)
        found = _NEARLY_NORMAL(text)
        if found is None or self.keep_fragment or len(text) > MAX_INPUT // 4:
            return self._normalize_any(text)
        origin, path, query = found.groups()
        if path[-1] == "/":
            path = self._fold(path)
        if query and (query := self._query(query)):
            return f"{origin}{path}?{query}"
        return origin + path

    def key(self, url: str | URL) -> str:
        """The normal form, with secret parameters hashed, apart from DOI and query keys."""
        text = url if type(url) is str else _as_text(url)
        key = self._memo.known.get(text)
        if key is None:
            key = self.normalize(text)
            if "=" in key:
                key = secrets.hash_parameters(key)
            if key[:1] != "h" and key.startswith(_KEY_PREFIXES):
                key = f"url:{key}"
            self._memo.add(text, key)
        return key

    def _normalize_any(self, text: str) -> str:
        # Clients skip what comes before a URL, but send a space at its end.
        text = checked(text, "URL").lstrip(_SPACE)
        parts = _PARTS.match(_LINE_BREAKS.sub("", text))
        if parts is None:
            return secrets.hash_loose_userinfo(text.rstrip(_SPACE))
        scheme, authority, path, query, fragment = parts.groups()
        userinfo, at, host = authority.rpartition("@")
        scheme = scheme.lower()
        host = _host_and_port(scheme, host) if len(host) < 300 else None
        if host is None:  # not trimmed, which could turn it into a URL
            return secrets.hash_loose_userinfo(text)
        if at:
            host = f"{secrets.hash_userinfo(_respell(userinfo))}@{host}"
        normal = f"{scheme}://{host}{self._fold(_without_dots(_respell(path)))}"
        # A raw space is sent as "+".
        if query and (query := self._query(_respell(query.replace(" ", "+")))):
            normal += f"?{query}"
        if fragment and (self.keep_fragment or fragment[0] in "!/"):
            normal += f"#{_respell(fragment)}"
        return normal

    def _fold(self, path: str) -> str:
        if self.fold_slash and path[-1] == "/" and path[-2:] not in ("/", "//"):
            return path[:-1]
        return path

    def _query(self, query: str) -> str:
        kept = []
        for pair in query.split("&"):
            name = pair.partition("=")[0]
            if "%" in name or "+" in name:
                name = unquote_plus(
                    name
                )  # `a[]` and `a%5B%5D` repeat one name, so keep their order
            # Some servers split on ";", so a tag that holds one may hide content.
            if name not in self._dropped or ";" in pair:
                kept.append((name, pair))
        kept.sort(key=_FIRST)
        return "&".join(map(_SECOND, kept))


def _as_text(url: str | URL) -> str:
    from yarl import URL

    if isinstance(url, URL | str):
        return str(url)
    raise TypeError(f"a URL must be a string or a yarl.URL, not {type(url).__name__}")


@lru_cache(maxsize=1024)
def _host_and_port(scheme: str, text: str) -> str | None:
    found = _HOST_PORT.fullmatch(text)
    if found is None or int(found[2] or 0) > 65535:
        return None
    host, port = found.groups()
    if not host.isascii() or host[0] == "[":
        from yarl import URL

        try:
            host = URL(f"http://{host}/").host_subcomponent or ""
        except ValueError:
            return None
    if not (host.startswith("[") or _PLAIN_HOST.fullmatch(host := host.lower())):
        return None
    return f"{host}:{int(port)}" if port and int(port) != _DEFAULT_PORTS.get(scheme) else host


def _respell(text: str) -> str:
    return _RESPELLED.sub(_one_spelling, text)


def _one_spelling(found: re.Match[str]) -> str:
    text = found[0]
    return _escape(text) if text[0] == "%" else quote(text)


@lru_cache(maxsize=512)
def _escape(text: str) -> str:
    if text == "%":
        return "%25"
    character = chr(int(text[1:], 16))
    return character if _UNRESERVED.match(character) else text.upper()


def _without_dots(path: str) -> str:
    """RFC 3986, section 5.2.4."""
    if "/." not in path:
        return path or "/"
    kept: list[str] = []
    segments = path.split("/")[1:]
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if segments[-1] in (".", ".."):
        kept.append("")
    return "/" + "/".join(kept)


_DEFAULT = UrlRules()
_known = _DEFAULT.known_keys


def normalize_url(url: str | URL) -> str:
    """The normal form of `url` under the default `UrlRules`."""
    return _DEFAULT.normalize(url)


def url_key(url: str | URL) -> str:
    """One key for all spellings of `url`. It is an identity, not an address to fetch."""
    return (type(url) is str and _known.get(url)) or _DEFAULT.key(url)


def redact(text: str) -> str:
    """`text` as it was typed, but with any credentials in it hashed, for showing to people."""
    parts = _PARTS.match(text)
    if parts and _HOST_PORT.fullmatch(parts[2].rpartition("@")[2]):
        end = parts.end(2)
        text = secrets.hash_loose_userinfo(text[:end]) + text[end:]
    else:
        text = secrets.hash_loose_userinfo(text)
    return secrets.hash_escaped_parameters(secrets.hash_parameters(text))


MEMOS[url_key] = _DEFAULT.known_keys

RESPONSES = "http"  # their namespace, which is part of the store's format
RESPONSE_RULES = UrlRules(fold_slash=False)
_rules_in_use = WeakValueDictionary({id(RESPONSE_RULES): RESPONSE_RULES})


def register_for_responses(rules: UrlRules) -> UrlRules:
    return _rules_in_use.setdefault(id(rules), rules)


def response_keys(url: URL) -> set[str]:
    """Every key that a client in this process may have kept a response for `url` under."""
    text = str(url.with_user(None).with_fragment(None))
    try:
        return {rules.key(text) for rules in list(_rules_in_use.values())}
    except ValueError:  # too long to have been kept
        return set()
