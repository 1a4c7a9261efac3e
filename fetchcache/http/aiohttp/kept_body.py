"""The `content` of a replayed response."""

from asyncio import AbstractEventLoop
from itertools import pairwise
from typing import Any

from aiohttp import StreamReader

from fetchcache.http.aiohttp import compat
from fetchcache.http.messages import Response

_IDLE_FLOW = compat.Flow()  # behind a body that is fed at once, where there is nothing to pause


class _Stream(StreamReader):
    """aiohttp's own stream, with room for what a `KeptBody` holds."""

    __slots__ = ("_error", "_is_read", "_making")
    _asyncio_future_blocking = None  # each release asks if it is a future, and a miss is slow


class KeptBody(_Stream):
    """Most callers read a body whole and release it, which needs no stream at all.

    Anything else touches an attribute that isn't set, and that turns this into aiohttp's stream.
    """

    __slots__ = ()

    def __init__(self, kept: Response, limit: int, timer: Any, loop: AbstractEventLoop) -> None:
        self._making = kept, limit, timer, loop
        self._is_read = False
        self._error: BaseException | None = None

    async def read(self, n: int = -1) -> bytes:
        # It may have become a stream between this call and its `await`.
        if n >= 0 or self._is_read or self._error is not None or type(self) is _Stream:
            return await StreamReader.read(self, n)
        self._is_read = True
        return self._making[0].body

    def is_eof(self) -> bool:
        return True

    def exception(self) -> BaseException | None:
        return self._error

    def set_exception(self, exc: BaseException, exc_cause: object = None) -> None:
        self._error = exc

    def __reduce_ex__(self, protocol: Any) -> Any:
        self.at_eof()  # a copy must be a stream too, or its `read` would start over
        return self.__reduce_ex__(protocol)

    def __getattr__(self, name: str) -> Any:
        kept, limit, timer, loop = self.__getattribute__("_making")  # which a copy lacks at first
        self.__class__ = _Stream  # type: ignore[assignment]
        chunks = _ChunkFeeder(kept) if kept.chunk_ends and not self._is_read else None
        StreamReader.__init__(self, chunks or _IDLE_FLOW, limit, timer=timer, loop=loop)  # type: ignore[arg-type]
        if chunks is not None:
            chunks.start(self)
        else:
            self.feed_data(kept.body, len(kept.body))
            self.feed_eof()
        if self._is_read:
            self.read_nowait()
        if self._error is not None:
            self.set_exception(self._error)
        return getattr(self, name)


class _ChunkFeeder(compat.Flow):
    """Cuts a kept body into its chunks as they are read, so that no reader holds a copy of all."""

    def __init__(self, kept: Response) -> None:
        self._body = kept.body
        self._bounds = pairwise((0, *kept.chunk_ends))
        self._content: StreamReader | None = None

    def start(self, content: StreamReader) -> None:
        self._content = content
        content.begin_http_chunk_receiving()
        self.resume_reading()

    def resume_reading(self, resume_parser: bool = True) -> None:
        self.paused = False
        while not self.paused and (content := self._content) is not None:
            start, end = next(self._bounds)
            content.feed_data(self._body[start:end], end - start)
            content.end_http_chunk_receiving()
            if end == len(self._body):
                self._content = None
                content.feed_eof()
