"""The layout of a stored value: format, tag, checksum, times, then the MessagePack body."""

import struct
from typing import NamedTuple
from zlib import crc32

from fetchcache.stores.protocol import FORMAT

_HEAD = struct.Struct(">B32sI")
_FACTS = struct.Struct(">ddddQ")


class Facts(NamedTuple):
    """What is stored beside a value's body."""

    ttl: float
    grace: float  # how much longer the store keeps it, for revalidation or stale use
    stored_at: float
    seconds: float
    claims: int


def seal(token: str, facts: Facts, body: bytes) -> bytes:
    packed = _FACTS.pack(*facts)
    return b"".join([_HEAD.pack(FORMAT, token.encode(), crc32(body, crc32(packed))), packed, body])


def unseal(data: bytes) -> tuple[Facts, memoryview]:
    version, _, checksum = _HEAD.unpack_from(data)
    rest = memoryview(data)[_HEAD.size :]
    if version != FORMAT or crc32(rest) != checksum:
        raise ValueError("corrupt, or of another format")
    return Facts._make(_FACTS.unpack_from(rest)), rest[_FACTS.size :]
