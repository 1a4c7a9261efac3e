"""A response on its aiohttp connection, as the HTTP rules read it."""

import asyncio

from aiohttp import ClientConnectionError, ClientResponse, ClientSession

from fetchcache.http.aiohttp import codings, compat
from fetchcache.http.aiohttp.wire import Wire
from fetchcache.http.messages import Response
from fetchcache.support import clock

_WATCH_SECONDS = 0.25


class AiohttpLive:
    """A `LiveResponse` over aiohttp's own."""

    def __init__(
        self, response: ClientResponse, client: ClientSession, wire: Wire, decompressed: bool
    ) -> None:
        self.response = response
        self._client = client
        self._wire = wire
        self._decompressed = decompressed
        self._watch: asyncio.TimerHandle | None = None
        line = (response.version or (1, 1), response.status, response.reason or "")
        self.head = Response(*line, response.headers, response.raw_headers, clock.wall())
        self.head.peer = wire.peer

    @property
    def has_arrived(self) -> bool:
        return self.response.content.is_eof()

    @property
    def buffered(self) -> int:
        return compat.buffered(self.response.content)

    def peek(self) -> bytes:
        return compat.unread_bytes(self.response.content)

    def share(self) -> None:
        compat.stop_timer(self.response.content)
        if not self.has_arrived:
            self._watch_client()

    def _watch_client(self) -> None:
        """A client that closes drops its connections without waking those who read from them."""
        if self._client.closed:
            self.response.content.set_exception(ClientConnectionError("Connector is closed."))
        elif not self.has_arrived:
            self._watch = asyncio.get_running_loop().call_later(_WATCH_SECONDS, self._watch_client)

    async def read_piece(self) -> tuple[bytes, bool, bool]:
        content = self.response.content
        data, ends_chunk = await content.readchunk()
        at_end = content.at_eof()
        if at_end and self._client.closed and not self._is_framed():
            raise ClientConnectionError("Connector is closed.")
        return data, ends_chunk, at_end

    async def read_up_to(self, size: int) -> bytes:
        return await self.response.content.read(size)

    def is_whole(self, body: bytes) -> bool:
        if self.response.method == "HEAD" or self.head.status == 204:
            return True
        headers = self.head.headers
        encoding = headers.get("Content-Encoding", "").lower()
        if not encoding or headers.get("Content-Length") == "0":
            return self._is_framed()
        parser = self._wire.parser
        if not self._decompressed or (encoding == "zstd" and not compat.HAS_ZSTD):
            if body and (has_ended := codings.reaches_its_end(encoding, body)) is not None:
                return has_ended
        elif parser and parser.follower:
            return bool(parser.follower.is_at_end)
        elif parser and encoding == "gzip":
            return self._wire.ends_gzip_of(len(body), "Transfer-Encoding" in headers)
        return self._is_framed()

    def _is_framed(self) -> bool:
        """If not, the body ends when the connection does, for whatever reason that is."""
        headers = self.head.headers
        return (
            "Content-Length" in headers or "chunked" in headers.get("Transfer-Encoding", "").lower()
        )

    def release(self) -> None:
        self.response.release()

    def close(self) -> None:
        if self._watch is not None:
            self._watch.cancel()
        self.response.close()
