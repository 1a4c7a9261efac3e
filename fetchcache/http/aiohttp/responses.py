"""From an answer to a real `ClientResponse` of the caller's own."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from aiohttp import ClientResponse, StreamReader

from fetchcache.core.protocols import HIT
from fetchcache.http.aiohttp import compat
from fetchcache.http.aiohttp.kept_body import KeptBody
from fetchcache.http.aiohttp.live import AiohttpLive
from fetchcache.http.answers import Answer
from fetchcache.http.body import SharedBody
from fetchcache.http.messages import Fields, Response

if TYPE_CHECKING:
    from fetchcache.http.aiohttp.transport import AiohttpTransport


def deliver(answer: Answer) -> ClientResponse:
    """Call it with no wait after `answer` came: a body that is arriving expects its readers."""
    if answer.live is not None:
        response = cast(AiohttpLive, answer.live).response
        compat.set_headers(response, answer.fields())
        return response
    if answer.record is not None and answer.record.arriving is not None:
        return StreamingReader(answer, answer.record.arriving).response
    response = _blank(answer)
    replay(response, answer.response, answer.fields(), transport_of(answer).settings.read_bufsize)
    if answer.outcome is HIT:
        response.fetchcache_answer = answer  # type: ignore[attr-defined]
    return response


def answer_of(response: ClientResponse) -> Answer | None:
    """What a hit was made from."""
    return getattr(response, "fetchcache_answer", None)


def replay(response: ClientResponse, kept: Response, fields: Fields, read_bufsize: int) -> None:
    """Make a blank response into a whole one."""
    response.content = KeptBody(kept, read_bufsize, *compat.begin(response, kept, fields))


def transport_of(answer: Answer) -> AiohttpTransport:
    return answer.lookup.transport  # type: ignore[return-value]


def _blank(answer: Answer) -> ClientResponse:
    request, slash = transport_of(answer).request, answer.response.slash
    url = request.original_url
    if answer.lookup.config.rules.fold_slash and url.raw_path.endswith("/") != slash:
        # Relative links resolve against the path that was really fetched.
        path = url.raw_path + "/" if slash else url.raw_path[:-1]
        url = url.with_path(path, encoded=True, keep_query=True, keep_fragment=True)
    return compat.blank_for(request, url)


class StreamingReader(compat.Flow):
    """A `BodyReader`. To its response this is the connection, and to its stream the protocol."""

    protocol = None

    def __init__(self, answer: Answer, body: SharedBody) -> None:
        self.lookup = answer.lookup
        self.lag = 0
        self.closed = False
        self._answer = answer
        self._body = body
        self._callbacks: list[Callable[[], None]] = []
        self.response, buffer = _blank(answer), transport_of(answer).settings.read_bufsize
        timer, loop = compat.begin(self.response, answer.response, answer.fields())
        self.response.content = self._content = StreamReader(self, buffer, timer=timer, loop=loop)  # type: ignore[arg-type]
        if body.chunked:
            self._content.begin_http_chunk_receiving()
        compat.attach(self.response, self)
        body.add(self)

    def move_to(self, body: SharedBody) -> None:
        self._body = body

    def feed(self, data: bytes, ends_chunk: bool) -> None:
        self._content.feed_data(data, len(data))
        if ends_chunk:
            self._content.end_http_chunk_receiving()

    def relabel(self) -> None:
        compat.set_headers(self.response, self._answer.fields())

    def finish(self) -> None:
        self._content.feed_eof()

    def fail(self, error: BaseException) -> None:
        self._content.set_exception(error)

    # What aiohttp calls.

    @property
    def transport(self) -> asyncio.Transport | None:
        live = None if self.closed else cast(AiohttpLive | None, self._body.live)
        connection = live and live.response.connection
        return connection.transport if connection else None

    def resume_reading(self, resume_parser: bool = True) -> None:
        self.paused, self.lag = False, 0
        if not self.closed:
            self._body.resume()

    def add_callback(self, callback: Callable[[], None]) -> None:
        self._callbacks.append(callback)

    def release(self) -> None:
        if not self.closed:
            self.closed = True
            self._body.remove(self)
            # Its stream points back here, and that cycle mustn't hold the body until a collection.
            del self.response, self._answer, self._body
            while self._callbacks:
                self._callbacks.pop()()

    close = release
