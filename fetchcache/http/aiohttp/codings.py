"""Whether a compressed body reaches the end of its stream, which aiohttp doesn't check."""

import zlib
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any

from fetchcache.http.aiohttp import compat

_MOST_INFLATED = 64 * 1024 * 1024  # checking more would hold up the loop
_SLICE = 4096  # which inflates to 4 MiB at most
_BROTLI_PIECE = 1024 * 1024
_MOST_BLOCKS = 100_000  # following more would hold up the loop
_ZSTD_FRAME, _SKIPPABLE_FRAME = 0xFD2FB528, 0x184D2A50


class _BrotliStream:
    """Whether a Brotli stream has ended, which only its decoder can tell."""

    is_at_end = False

    def feed(self, data: bytes, decoder: Any) -> None:
        self.is_at_end = hasattr(decoder, "is_finished") and decoder.is_finished()


class _ZstdFrames:
    """Whether Zstandard data stops at the end of a frame, by its headers alone (RFC 8878).

    aiohttp's decoder can't tell, because it is replaced after each frame.
    """

    def __init__(self) -> None:
        self.has_begun = self.is_at_end = False
        self._fields = _zstd_fields()
        self._field: _Field | None = next(self._fields)
        self._held = b""  # of a field that is split between pieces

    def feed(self, data: bytes, decoder: Any = None) -> None:
        if self._field is None:
            return
        data = self._held + data
        at, size, is_magic = self._field
        if not self.has_begun:
            self.has_begun = data[:1] == b"\x28" or data[1:4] == b"\x2a\x4d\x18"
        try:
            while at + size <= len(data):
                value = int.from_bytes(data[at : at + size], "little")
                skip, next_size, is_magic = self._fields.send(value)
                at, size = at + size + skip, next_size
        except StopIteration:
            self._field, self.is_at_end = None, False
            return
        self._held, self._field = data[at:], (max(0, at - len(data)), size, is_magic)
        self.is_at_end = self.has_begun and is_magic and at == len(data)


_Field = tuple[int, int, bool]  # the bytes to skip before it, its size, and if it opens a frame


def _zstd_fields() -> Generator[_Field, int, None]:
    """Asks for each field that says how long something is, until it can't follow the data."""
    skip, is_in_frame, has_checksum = 0, False, False
    for _ in range(_MOST_BLOCKS):
        if is_in_frame:
            block = yield skip, 3, False
            is_in_frame, is_one_byte_repeated = not block & 1, block >> 1 & 3 == 1
            skip = 1 if is_one_byte_repeated else block >> 3
            skip += 4 * (has_checksum and not is_in_frame)
        elif (magic := (yield skip, 4, True)) == _ZSTD_FRAME:
            flags = yield 0, 1, False
            is_in_frame, has_checksum, has_window = True, bool(flags & 4), not flags & 32
            content_size = (not has_window, 2, 4, 8)[flags >> 6]
            skip = has_window + (0, 1, 2, 4)[flags & 3] + content_size
        elif magic & ~0xF == _SKIPPABLE_FRAME:
            skip = yield 0, 4, False
        else:
            return


# Only what aiohttp can decode. It fails a cut deflate stream by itself.
FOLLOWERS: dict[str, Callable[[], Any]] = {"br": _BrotliStream} if compat.brotli else {}
FOLLOWERS |= {"zstd": _ZstdFrames} if compat.HAS_ZSTD else {}


def reaches_its_end(encoding: str, body: bytes) -> bool | None:
    """For a body that nobody has decoded. None for another coding, or for a wrong label."""
    if encoding == "br":
        return _brotli_reaches_its_end(body)
    if encoding == "zstd":
        frames = _ZstdFrames()
        frames.feed(body)
        return frames.is_at_end if frames.has_begun else None
    if encoding in ("gzip", "deflate"):
        # Many servers leave the zlib header off a deflate stream.
        for header in (32 + zlib.MAX_WBITS, -zlib.MAX_WBITS)[: 1 + (encoding == "deflate")]:
            with suppress(zlib.error):
                return _inflates_to_its_end(body, header)
    return None


def _brotli_reaches_its_end(body: bytes) -> bool | None:
    if compat.brotli is None:
        return False
    stream, size = compat.brotli.Decompressor(), 0
    try:
        while size <= _MOST_INFLATED and (
            piece := stream.process(b"" if size else body, output_buffer_limit=_BROTLI_PIECE)
        ):
            size += len(piece)
            if stream.is_finished():
                break
    except TypeError:  # before 1.2 it can't be kept from inflating to any size
        return False
    except compat.brotli.error:
        return None
    return bool(stream.is_finished())


def _inflates_to_its_end(body: bytes, header: int) -> bool:
    """For gzip or zlib streams, one or several in a row."""
    stream, size = None, 0
    for start in range(0, len(body), _SLICE):
        data = body[start : start + _SLICE]
        while data:
            if stream is None or stream.eof:
                stream = zlib.decompressobj(header)
            size += len(stream.decompress(data))
            data = stream.unused_data
        if size > _MOST_INFLATED:
            return False
    return stream is not None and stream.eof
