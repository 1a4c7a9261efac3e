"""Requests and responses, apart from any client library."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from enum import Enum
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from fetchcache.support import clock

if TYPE_CHECKING:
    from fetchcache.http.transport import Transport

RawHeaders = tuple[tuple[bytes, bytes], ...]
Fields = tuple[CIMultiDictProxy[str], RawHeaders]

SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "TRACE"})
REDIRECTS = frozenset({301, 302, 303, 307, 308})
TEMPORARY_REDIRECTS = frozenset({302, 303, 307})


class Body(Enum):
    """What kind of body a request has."""

    NONE = "none"
    BYTES = "bytes, which can be sent again"
    STREAM = "a file, a form with files or a generator"


NO_BODY, BYTES, STREAM = Body


class Route(NamedTuple):
    """How a request travels, and how its response is read, as text for its key."""

    exact: str
    of_known_client: str  # without what `identity=` leaves out
    is_private: bool = False  # it holds a secret, or an object that can't be looked into
    is_signed_unseen: bool = False  # by something that can't be told from another signer


@dataclass(slots=True)
class Request:
    """One caller's request as it would be sent, with the transport that can send it."""

    method: str
    url: URL
    headers: CIMultiDict[str]
    body: Body
    route: Route
    decompress: bool
    transport: Transport
    is_read_only: bool = False  # a POST that `safe_post` has marked so...
    body_hash: str = ""  # ...and its body, if that can be read


class SetCookie(NamedTuple):
    """What a response left in the jar. `value` is a hash, "*" for any value, or "" for none."""

    name: str
    path: str
    value: str


@dataclass(slots=True)
class Response:
    """A response apart from any caller."""

    version: tuple[int, int]
    status: int
    reason: str
    headers: CIMultiDictProxy[str]
    raw_headers: RawHeaders
    received_at: float
    initial_age: float = 0.0
    body: bytes = b""
    chunk_ends: tuple[int, ...] = ()  # where the chunks of a chunked body ended
    slash: bool = False  # whether the path that was fetched ended in one
    # What a request must have in common with the one that fetched this: see `Lookup.vary_value`.
    vary: dict[str, str] = field(default_factory=dict)
    peer: str | None = None  # the address that it came from, unless through a proxy
    jar: str = ""  # the client that its cookies were meant for
    set_cookies: tuple[SetCookie, ...] = ()
    is_form: bool = False  # a known client has answered it with a write, as to a login page
    attempts: int = 0  # how many were made, if the client has given up retrying
    is_signed_unseen: bool = False  # an inner middleware added a credential that the key lacks
    body_hash: bytes = b""  # once a document has needed it

    def age(self) -> float:
        return self.initial_age + max(0.0, clock.wall() - self.received_at)

    def fields_without(self, names: Collection[str]) -> Fields:
        return fields_of([item for item in self.headers.items() if item[0].lower() not in names])


def encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def decoded(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def fields_of(items: Iterable[tuple[str, str]]) -> Fields:
    headers = CIMultiDictProxy(CIMultiDict(items))
    return headers, tuple([(encoded(name), encoded(value)) for name, value in headers.items()])


def headers_of(raw: RawHeaders) -> CIMultiDictProxy[str]:
    """Decodes them all in one call, at a third of the cost."""
    texts = decoded(b"\n".join(chain.from_iterable(raw))).split("\n")
    if len(texts) != 2 * len(raw):  # there are none, or one holds a line break
        texts = list(map(decoded, chain.from_iterable(raw)))
    return CIMultiDictProxy(CIMultiDict(zip(texts[::2], texts[1::2])))  # noqa: B905


def with_fields(fields: Fields, new: dict[str, str]) -> Fields:
    headers, raw = fields[0].copy(), fields[1]
    for name, value in new.items():
        raw_name = name.encode()
        if name in headers:
            raw = tuple([pair for pair in raw if pair[0].lower() != raw_name.lower()])
        headers[name] = value
        raw += ((raw_name, encoded(value)),)
    return CIMultiDictProxy(headers), raw


def with_cache_status(fields: Fields, status: str, age: float | None = None) -> Fields:
    """RFC 9211: each cache adds itself after those nearer the origin."""
    members = ", ".join([*fields[0].getall("Cache-Status", ()), f"fetchcache; {status}"])
    new = {} if age is None else {"Age": str(int(age))}
    new["Cache-Status"] = members
    return with_fields(fields, new)


def origin_of(url: URL) -> str:
    return f"{url.scheme}://{url.raw_host}:{url.port}"


def target(base: URL, reference: str | None) -> URL | None:
    """Where a `Location` leads, or None if nowhere."""
    try:
        return None if reference is None else base.join(URL(reference)).with_fragment(None)
    except ValueError:
        return None
