"""A response as the cache keeps it, in memory and in a store."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from fetchcache.core.key import CacheKey
from fetchcache.core.record import Record
from fetchcache.http import rfc9111, tags
from fetchcache.http.lookup import Lookup
from fetchcache.http.messages import (
    Fields,
    RawHeaders,
    Response,
    SetCookie,
    decoded,
    encoded,
    headers_of,
)
from fetchcache.http.sharing import EVERYONE, STORE, Sharing

if TYPE_CHECKING:
    from fetchcache.http.body import SharedBody

_RESPONSE_BYTES = 1_700  # with the table of its URL
_TAG_BYTES = 350
_REVALIDATION_SECONDS = 3600.0  # the least that a store keeps a stale response with a validator


class ResponseRecord(Record):
    """Its `size` is the body's, since that is what a hit saves; the rest weighs too."""

    __slots__ = (
        "arriving",
        "forward",
        "hit_fields",
        "initial_age",
        "may_be_stale",
        "requested_at",
        "sharing",
        "tags",
    )

    value: Response

    def __init__(
        self, key: CacheKey, response: Response, sharing: Sharing, by_origin: bool
    ) -> None:
        super().__init__(key, response, None, len(response.body))
        self.sharing = sharing
        self.initial_age = response.initial_age
        self.may_be_stale = not by_origin or rfc9111.allows_stale(response.headers)
        self.requested_at = response.received_at
        self.tags = ()
        self.forward = ""  # why it was fetched, for Cache-Status
        self.arriving: SharedBody | None = None  # its body, until that is whole
        self.hit_fields: tuple[object, Fields] | None = None  # the last, and for what case

    def weight(self) -> int:
        raw, url = self.value.raw_headers, self.table[1]  # type: ignore[index]
        fields = 2 * sum(map(len, chain.from_iterable(raw))) + 330 * len(raw)
        lists = 40 * len(self.value.chunk_ends) + _TAG_BYTES * len(self.tags)
        return super().weight() + _RESPONSE_BYTES + len(url) + fields + lists


class ResponseDecoder:
    """Reads stored responses, as far as that can be done with no request at hand."""

    __slots__ = ("_by_origin",)

    def __init__(self, by_origin: bool) -> None:
        self._by_origin = by_origin

    def store_name(self, namespace: Hashable) -> str:
        return str(namespace)

    def decode(self, key: CacheKey, data: memoryview) -> Record:
        it = _decoder()(data)
        response = Response(
            it.version, it.status, decoded(it.reason), headers_of(it.raw), it.raw, it.received_at,
            it.initial_age, it.body, it.chunk_ends, it.slash, it.vary,
        )  # fmt: skip
        record = ResponseRecord(key, response, EVERYONE, self._by_origin)
        if (more := it.more) is None:
            record.tags = self.tags_in_format_1(response)
            return record
        record.tags, record.requested_at = tuple(more["tags"]), more["requested_at"]
        response.peer = more["peer"]
        for name, path, held in more["set_cookies"]:
            response.set_cookies += (SetCookie(decoded(name), decoded(path), "*" * held),)
        return record

    def tags_in_format_1(self, response: Response) -> tuple[str, ...]:
        raise LookupError("only its request can tell")


class ResponseCodec(ResponseDecoder):
    """Responses as MessagePack."""

    __slots__ = ("_lookup",)

    def __init__(self, lookup: Lookup) -> None:
        self._by_origin = lookup.by_origin
        self._lookup = lookup

    def encode(self, record: Record) -> tuple[bytes, float] | None:
        from msgspec import msgpack

        assert isinstance(record, ResponseRecord)
        if record.sharing.audience is not STORE:
            return None
        it, config = record.value, self._lookup.config
        grace = max(config.stale_if_error, config.stale_while_revalidate)
        if rfc9111.validators(it.headers):
            grace = max(grace, _REVALIDATION_SECONDS, self._lookup.cache.ttl or 0.0)
        raw = [pair for pair in it.raw_headers if not pair[0].lower().startswith(b"set-cookie")]
        line = (it.version, it.status, encoded(it.reason))
        more = {
            "peer": it.peer,
            "tags": record.tags,
            "requested_at": record.requested_at,
            "set_cookies": [(encoded(n), encoded(p), bool(v)) for n, p, v in it.set_cookies],
        }
        times = (it.received_at, record.initial_age)
        fields = _Stored(*line, tuple(raw), *times, it.chunk_ends, it.slash, it.vary, it.body, more)
        return msgpack.encode(fields), grace

    def tags_in_format_1(self, response: Response) -> tuple[str, ...]:
        return tags.of_response(self._lookup, response)


class _Stored(NamedTuple):
    """The fields of a stored response, in their order."""

    version: tuple[int, int]
    status: int
    reason: bytes
    raw: RawHeaders
    received_at: float
    initial_age: float
    chunk_ends: tuple[int, ...]
    slash: bool
    vary: dict[str, str]
    body: bytes
    more: dict[str, Any] | None = None  # format 1 doesn't have it


@cache
def _decoder() -> Callable[[memoryview], _Stored]:
    from msgspec import msgpack

    return msgpack.Decoder(_Stored).decode
