"""The layout of a stored value: format, tag, checksum, facts, label, and then the body."""

import struct
from typing import NamedTuple

# Not backports.zstd or zstandard: installing either changes the Accept-Encoding that clients send.
from cramjam import zstd
from zlib_ng.zlib_ng import crc32

from fetchcache.stores.labels import Label
from fetchcache.stores.protocol import FORMAT

_START = struct.Struct(">B32sI")
_FACTS_1 = struct.Struct(">ddddQ")
_FACTS = struct.Struct(">ddddQQd")
_LAYOUT = struct.Struct(">?I")  # whether the body is compressed, and the label's length
_LAYOUT_AT = _START.size + _FACTS.size
_LABEL_AT = _LAYOUT_AT + _LAYOUT.size
_WORTH_COMPRESSING = 2048  # bytes; below it, the time costs more than the room saves


class Facts(NamedTuple):
    """What is stored beside a value's body."""

    ttl: float
    grace: float  # how much longer the store keeps it, for revalidation or stale use
    stored_at: float
    seconds: float
    claims: int
    size: int = 0
    requested_at: float = 0.0

    def age(self, life: float) -> float:
        """By the store's own clock, so that workers' clocks needn't agree."""
        return self.ttl + self.grace - life


class Head(NamedTuple):
    """All that comes before a value's body. Format 1 has no label."""

    facts: Facts
    label: Label | None
    tags: tuple[str, ...] = ()


def is_format_1(data: bytes) -> bool:
    return data[:1] == b"\1"


def is_compressed(data: bytes) -> bool:
    return len(data) > _LAYOUT_AT and data[0] == FORMAT and data[_LAYOUT_AT] == 1


def seal(token: str, head: Head, body: bytes) -> bytes:
    assert head.label is not None
    namespace, url, owner = head.label
    text = "\n".join([" ".join(head.tags), owner, url or "", namespace])
    label = text.encode("utf-8", "surrogatepass")
    packed = bytes(zstd.compress(body, level=3)) if len(body) >= _WORTH_COMPRESSING else body
    if not (is_packed := len(packed) < 0.9 * len(body)):
        packed = body
    front = _FACTS.pack(*head.facts) + _LAYOUT.pack(is_packed, len(label)) + label
    start = _START.pack(FORMAT, token.encode(), crc32(packed, crc32(front)))
    return b"".join([start, front, packed])


def unseal(data: bytes) -> tuple[Facts, memoryview]:
    version, _, checksum = _START.unpack_from(data)
    rest = memoryview(data)[_START.size :]
    if version not in (1, FORMAT) or crc32(rest) != checksum:
        raise ValueError("corrupt, or of another format")
    if version == 1:
        return Facts(*_FACTS_1.unpack_from(rest)), rest[_FACTS_1.size :]
    is_packed, length = _LAYOUT.unpack_from(data, _LAYOUT_AT)
    body = rest[_LABEL_AT - _START.size + length :]
    facts = tuple.__new__(Facts, _FACTS.unpack_from(rest))  # at a third of the cost of `Facts(...)`
    return facts, memoryview(zstd.decompress(body)) if is_packed else body


def head_length(start: bytes) -> int:
    """How many bytes `read_head` needs, going by the first hundred."""
    if len(start) < _LABEL_AT or start[0] != FORMAT:
        return 0
    return _LABEL_AT + int(_LAYOUT.unpack_from(start, _LAYOUT_AT)[1])


def read_head(start: bytes, size: int) -> Head | None:
    """The head of a value of `size` bytes, or None if it is damaged."""
    try:
        if is_format_1(start):
            facts = _FACTS_1.unpack_from(start, _START.size)
            return Head(Facts._make([*facts, size - _START.size - _FACTS_1.size, 0.0]), None)
        text = start[_LABEL_AT : head_length(start)].decode("utf-8", "surrogatepass")
        tags, owner, url, namespace = text.split("\n", 3)
    except (struct.error, ValueError):
        return None
    label = Label(namespace, url or None, owner)
    return Head(Facts._make(_FACTS.unpack_from(start, _START.size)), label, tuple(tags.split()))
