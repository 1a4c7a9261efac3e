"""A response apart from any caller, as it is kept in memory and in a store."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from aiohttp import HttpVersion
from multidict import CIMultiDict, CIMultiDictProxy

from fetchcache.core.memory import Slot
from fetchcache.http.internals import RawHeaders

Fields = tuple[CIMultiDictProxy[str], RawHeaders]

_REPLY_BYTES = 1_500  # with the table of its URL


@dataclass(slots=True)
class Reply:
    version: HttpVersion
    status: int
    reason: str
    headers: CIMultiDictProxy[str]
    raw_headers: RawHeaders
    received_at: float
    initial_age: float = 0.0
    body: bytes = b""
    chunk_ends: tuple[int, ...] = ()  # where the chunks of a chunked body ended
    slash: bool = False  # whether the path that was fetched ended in one
    # What a request must have in common with the one that fetched this: see `Visit.trait`.
    traits: dict[str, str] = field(default_factory=dict)
    jar: str = ""  # the one that its cookies were meant for
    shareable: bool = True  # if not, this only marks that callers should go on their own
    storable: bool = False
    private: bool = False  # never to be written to a store
    hit_fields: Fields | None = None
    body_hash: bytes = b""

    def without(self, names: Collection[str]) -> Reply:
        kept = [item for item in self.headers.items() if item[0].lower() not in names]
        headers, raw = fields_of(kept)
        return replace(self, headers=headers, raw_headers=raw, hit_fields=None)

    def dump(self) -> bytes:
        from msgspec import msgpack

        raw = self.without({"set-cookie", "set-cookie2"}).raw_headers
        line = (tuple(self.version), self.status, _encoded(self.reason))
        times = (self.received_at, self.initial_age)
        return msgpack.encode(
            (*line, raw, *times, self.chunk_ends, self.slash, self.traits, self.body)
        )

    @classmethod
    def load(cls, data: memoryview) -> Reply:
        from msgspec import msgpack

        version, status, reason, raw, received_at, age, ends, slash, traits, body = msgpack.decode(
            data
        )
        raw = tuple([(name, value) for name, value in raw])
        headers = CIMultiDictProxy(CIMultiDict([(_decoded(n), _decoded(v)) for n, v in raw]))
        line = (HttpVersion(*version), status, _decoded(reason))
        return cls(
            *line, headers, raw, received_at, age, body, tuple(ends), slash, traits, storable=True
        )


class ReplySlot(Slot):
    """`size` is the body's, since that is what a hit saves; the rest weighs too."""

    __slots__ = ("_overhead",)

    def __init__(self, namespace: tuple[str, str], key: str, reply: Reply) -> None:
        super().__init__(namespace, key, reply, None, len(reply.body))
        fields = sum([2 * (len(name) + len(value)) + 330 for name, value in reply.raw_headers])
        self._overhead = _REPLY_BYTES + len(namespace[1]) + fields + 40 * len(reply.chunk_ends)

    def weight(self) -> int:
        return super().weight() + self._overhead


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def _decoded(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def fields_of(items: Iterable[tuple[str, str]]) -> Fields:
    headers = CIMultiDictProxy(CIMultiDict(items))
    return headers, tuple([(_encoded(name), _encoded(value)) for name, value in headers.items()])


def with_field(fields: Fields, name: str, value: str) -> Fields:
    headers, raw = fields[0].copy(), fields[1]
    encoded = name.encode()
    if name in headers:
        raw = tuple([pair for pair in raw if pair[0].lower() != encoded.lower()])
    headers[name] = value
    return CIMultiDictProxy(headers), (*raw, (encoded, _encoded(value)))


def with_status(fields: Fields, outcome: str) -> Fields:
    """RFC 9211: each cache adds itself after those nearer the origin."""
    members = [*fields[0].getall("Cache-Status", ()), f"fetchcache; {outcome}"]
    return with_field(fields, "Cache-Status", ", ".join(members))
