"""The namespace, URL and host of an entry, and the scopes that choose entries by them."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, NamedTuple

from fetchcache.core.cache import Cache
from fetchcache.core.key import EVERY_VARIANT, CacheKey
from fetchcache.keys.secrets import hash_escaped_parameters
from fetchcache.keys.url import RESPONSES, normalize_url
from fetchcache.support import options
from fetchcache.support.hashing import digest

DOCUMENTS = "fetchcache.documents"  # their keys start with their response's
_HOST = re.compile(r"[a-z]+://(?:[^/@]*@)?(\[[^\]]*\]|[^/:?#]*)").match
_HOST_OPTION = re.compile(r"[^\s/:?#@*]+|\[[0-9A-Fa-f:.]+\]")
_HALF = 6  # hex digits of a fingerprint, for each of the namespace and the host


class Label(NamedTuple):
    """What a stored entry says of itself."""

    namespace: str
    url: str | None
    owner: str  # tells apart functions of one name in different scripts

    @classmethod
    def of(cls, key: CacheKey) -> Label:
        return cls(str(key.namespace), url_of(key), _owner(key.namespace))


class Scope(NamedTuple):
    """The entries of a namespace, of a host, or of both. With neither it is all of them."""

    namespace: Hashable | None = None
    host: str | None = None

    @classmethod
    def checked(cls, namespace: str | None, host: str | None) -> Scope:
        if namespace is not None:
            options.text("namespace", namespace)
        return cls(namespace, None if host is None else _normal_host(host))

    def has_key(self, key: CacheKey) -> bool:
        if self.namespace not in (None, key.namespace, str(key.namespace)):
            return False
        return self.host is None or self.host == _host_of(_url_key(key))

    def has_label(self, label: Label) -> bool:
        if self.namespace is not None and (
            str(self.namespace) != label.namespace
            or _owner(self.namespace) not in ("", label.owner)
        ):
            return False
        return self.host is None or self.host == _host_of(label.url)

    @property
    def pattern(self) -> str:
        """A regular expression for its entries' fingerprints. It matches few others."""
        return "".join("." * _HALF if part is None else _half(str(part)) for part in self)

    @property
    def mark(self) -> str:
        """The name of the mark that says it was cleared, for format-1 entries."""
        namespace = None if self.namespace is None else str(self.namespace)
        return digest(repr((namespace, _owner(self.namespace), self.host)))


EVERYTHING = Scope()


def scopes_of(key: CacheKey) -> set[Scope]:
    """Every scope that has `key`, short of `EVERYTHING`."""
    namespaces = (None, key.namespace, str(key.namespace))
    hosts = (None, _host_of(_url_key(key)) or None)
    return {Scope(namespace, host) for namespace in namespaces for host in hosts} - {EVERYTHING}


def fingerprint(key: CacheKey) -> str:
    """Short hashes of its namespace and host. A lease's token starts with them."""
    return _fingerprint(key.namespace, _host_of(_url_key(key)))


def url_of(key: CacheKey) -> str | None:
    """As `redact` gives it. The key has had all but this last step, and a second would differ."""
    url = _url_key(key)
    return url and hash_escaped_parameters(url)


def forget(cache: Cache, chosen: Callable[[CacheKey], object]) -> None:
    """Void the flights and remove the records whose namespace and host are chosen."""
    cache.forget_tables(lambda table: bool(chosen(CacheKey.at(table, EVERY_VARIANT))))
    # Documents of every host share one table. Flights first, as in `forget_tables`.
    places: list[Any] = [*cache.flights.listings(), cache.tables]
    for place in places:
        for row in place.get(DOCUMENTS, {}).copy():
            if chosen(key := CacheKey(DOCUMENTS, row)):
                cache.forget(key)


def _url_key(key: CacheKey) -> str | None:
    name = key.name
    if type(name) is tuple:
        return str(name[0]) if name and key.namespace == DOCUMENTS else None
    return str(name) if key.namespace == RESPONSES and key.variant else None


def _host_of(url: str | None) -> str:
    found = _HOST(url) if url else None
    return found[1].rstrip(".") if found else ""


def _normal_host(host: str) -> str:
    name = options.text("host", host).strip()
    if name.count(":") > 1 and not name.startswith("["):
        name = f"[{name}]"
    if not (_HOST_OPTION.fullmatch(name) and (name := _host_of(normalize_url(f"http://{name}/")))):
        raise ValueError("host must be one name, such as 'example.org', with no scheme or port")
    return name


def _owner(namespace: Hashable) -> str:
    """Only a function's own namespace has one."""
    store_name = getattr(namespace, "store_name", None)
    return digest(store_name()) if store_name else ""


def _half(text: str) -> str:
    return digest(text)[:_HALF]


@lru_cache(maxsize=1024)
def _fingerprint(namespace: Hashable, host: str) -> str:
    return _half(str(namespace)) + _half(host)
