"""What a response's connection shows and aiohttp doesn't: its peer, and how its bytes ended."""

from __future__ import annotations

import re
from typing import Any

from aiohttp import StreamReader
from aiohttp.connector import Connection

from fetchcache.http.aiohttp import codings, compat

_TAIL_BYTES = 256
_BLANK_LINE = re.compile(rb"\n\r?\n")
_CHUNK_FRAMING = re.compile(rb"\r\n[0-9A-Fa-f]{1,16}\r\n")
_LAST_CHUNK = re.compile(rb"\r\n0{1,16}\r\n")


class Wire:
    """What one attempt's connection shows that its response doesn't."""

    peer: str | None = None
    parser: WireTail | None = None

    def __init__(self, through_proxy: bool, keep_tail: bool) -> None:
        self._through_proxy = through_proxy
        self._keep_tail = keep_tail

    def connected(self, connection: Connection) -> None:
        address = connection.transport and connection.transport.get_extra_info("peername")
        self.peer = address[0] if isinstance(address, tuple) and not self._through_proxy else None
        if self._keep_tail:
            self.parser = WireTail(connection)

    def ends_gzip_of(self, size: int, is_chunked: bool) -> bool:
        """Whether the body's last bytes were a gzip trailer, which ends in the decoded size."""
        tail = self.parser.tail if self.parser else b""
        if is_chunked:
            tail = _CHUNK_FRAMING.sub(b"", _LAST_CHUNK.split(tail)[0])
        # An empty body's checksum counts too, since a gzip header alone may end in four zeros.
        return tail.endswith((size % 2**32).to_bytes(4 if size else 8, "little"))


class WireTail:
    """Stands in for one response's parser, and keeps the last bytes that came over the wire.

    aiohttp doesn't say whether a gzip stream reached its trailer, and these bytes do. For Brotli
    and Zstandard, its `follower` does.
    """

    __slots__ = ("_followers", "_parser", "follower", "tail")

    def __init__(self, connection: Connection) -> None:
        self._followers, self.tail = codings.FOLLOWERS, b""
        self.follower: Any = None
        self._parser = compat.replace_parser(connection, self)

    def feed_data(self, data: bytes) -> Any:
        before = self.tail
        if data:
            self.tail = (before + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        return self._feed_head(before, data) if self._followers else self._parser.feed_data(data)

    def _feed_head(self, before: bytes, data: bytes) -> Any:
        """The head goes in apart, or a short body's decompressor would come and go unseen."""
        heads, start = [], 0
        while self._followers and (end := _end_of_head(before, data, start)):
            messages, upgraded, rest = self._parser.feed_data(data[start:end])
            heads += messages
            if upgraded:
                return heads, upgraded, rest + data[end:]
            if messages and messages[0][0].code >= 200:
                self._follow(*messages[0])
            start = end
        messages, upgraded, rest = self._parser.feed_data(data[start:])
        if self._followers and messages and messages[-1][0].code >= 200:
            self._follow(*messages[-1])  # after a malformed head: too late is taken for not whole
        return [*heads, *messages], upgraded, rest

    def _follow(self, message: Any, content: StreamReader) -> None:
        kind, self._followers = self._followers.get(message.compression), {}
        if kind is not None:
            self.follower = kind()
            compat.follow_decoding(self._parser, content, self.follower)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._parser, name)


def _end_of_head(before: bytes, data: bytes, start: int) -> int:
    """Where the next blank line ends, which may have begun in the bytes `before`. 0 for none."""
    if before and not start and (found := _BLANK_LINE.search(before[-2:] + data[:2])):
        return max(1, found.end() - len(before[-2:]))
    found = _BLANK_LINE.search(data, start)
    return found.end() if found else 0
