"""One live body, passed to several readers as it arrives.

Up to `max_body` it is read at full speed and collected for the cache. Past that, nothing is
kept and it goes at the pace of the fastest reader. A reader that falls far behind, or whose
source belonged to a client that closed, asks again itself and skips what it already has.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import Context
from hashlib import sha256
from typing import Any

from aiohttp import ClientConnectionError, ClientPayloadError, ClientResponse

from fetchcache.errors import SessionClosedError
from fetchcache.http import internals, origin
from fetchcache.http.reply import Reply
from fetchcache.http.visit import Visit
from fetchcache.support import clock

_MAX_LAG = 16 * 1024 * 1024
_MAX_PIECES = 100_000
_PIECE_BYTES = 80  # what a buffered piece costs beyond its length
_MUST_NOT_CHANGE = ("ETag", "Last-Modified", "Content-Length", "Content-Encoding")


class Tap(internals.Flow):
    """One reader. To its response this is the connection, and to its stream the protocol."""

    protocol = None

    def __init__(self, download: Download, visit: Visit, outcome: str) -> None:
        self.download = download
        self.visit = visit
        self.lag = 0
        self.closed = False
        self._callbacks: list[Callable[[], None]] = []
        self.response = visit.begin(download.reply, outcome, self)
        self.content = self.response.content
        if download.chunked:
            self.content.begin_http_chunk_receiving()
        internals.attach(self.response, self)

    @property
    def transport(self) -> asyncio.Transport | None:
        connection = self.download.live and self.download.live.connection
        return connection.transport if connection else None

    def pause_reading(self) -> None:
        self.paused = True

    def resume_reading(self, resume_parser: bool = True) -> None:
        self.paused, self.lag = False, 0
        if not self.closed:
            self.download.nudge()

    def add_callback(self, callback: Callable[[], None]) -> None:
        self._callbacks.append(callback)

    def release(self) -> None:
        if not self.closed:
            self.closed = True
            del self.response
            self.download.remove(self)
            while self._callbacks:
                self._callbacks.pop()()

    close = release


class Download:
    def __init__(self, reply: Reply, owner: Visit, live: ClientResponse | None) -> None:
        self.reply = reply
        self.live = live
        self.taps: list[Tap] = []
        self.chunked = "chunked" in reply.headers.get("Transfer-Encoding", "").lower()
        self.collecting = True
        self.whole = False
        self._owner = owner
        self._ends_at_close = not self.chunked and "Content-Length" not in reply.headers
        self._progress_at = clock.monotonic()
        self._size = 0
        self._pieces: list[bytes] = []
        self._chunk_ends: list[int] = []
        self._hash: Any = None  # of all that was passed on, once the pieces are let go
        self._relay: asyncio.Task[None] | None = None
        self._watch: asyncio.TimerHandle | None = None

    def is_stalled(self) -> bool:
        """Whether it has been silent for longer than its first caller would have waited."""
        limit = self._owner.settings.timeout.total
        return bool(limit and clock.monotonic() - self._progress_at > limit)

    def tap(self, visit: Visit, outcome: str, on_release: Callable[[], None]) -> ClientResponse:
        tap = Tap(self, visit, outcome)
        tap.add_callback(on_release)
        self.taps.append(tap)
        ends, fed = set(self._chunk_ends), 0
        for piece in self._pieces:  # by reference, so a latecomer costs no copy
            tap.content.feed_data(piece, len(piece))
            if (fed := fed + len(piece)) in ends:
                tap.content.end_http_chunk_receiving()
        return tap.response

    def remove(self, tap: Tap) -> None:
        if tap in self.taps:
            self.taps.remove(tap)
        if not self.taps and not self.collecting and not self.whole:
            self._close()
            if self._relay is not None:
                self._relay.cancel()

    async def collect(self, max_body: int, before_end: Callable[[], None] | None) -> bool:
        """Read the body into the reply. False if it is too large, and goes on as a relay.

        `before_end` is None if all of the body has arrived, so that there will be no taps.
        """
        try:
            if before_end is not None:
                assert self.live is not None
                internals.stop_timer(self.live.content)
                self._watch_owner()
                await asyncio.sleep(0)  # the waiters wake and tap it before a byte is read
            pieces = 0
            while (data := await self._pass_piece()) is not None:
                self._pieces.append(data)
                pieces += 1
                if before_end is not None and (self._size > max_body or pieces > _MAX_PIECES):
                    before_end()
                    self._start_relay()
                    return False
        except BaseException as error:
            self._fail(error)
            raise
        self.reply.body = b"".join(self._pieces)
        self.reply.chunk_ends = tuple(self._chunk_ends)
        if before_end is not None:
            before_end()
        self._finish()
        return True

    def _start_relay(self) -> None:
        self._hash = self._hash_so_far()
        self.collecting = False
        self._pieces, self._chunk_ends = [], []
        self.nudge() if self.taps else self._close()

    def _watch_owner(self) -> None:
        """A client that closes drops its connections without waking those who read from them."""
        if self.live is not None and self._owner.client.closed:
            self.live.content.set_exception(ClientConnectionError("Connector is closed."))
        else:
            self._watch = asyncio.get_running_loop().call_later(0.25, self._watch_owner)

    def nudge(self) -> None:
        """Relay while any reader wants more. No task is left waiting on one that never reads."""
        if not self.collecting and not self.whole and self._relay is None and self.taps:
            self._relay = asyncio.get_running_loop().create_task(self._run(), context=Context())

    async def _run(self) -> None:
        try:
            while not all(tap.paused for tap in self.taps):
                if await self._pass_piece() is None:
                    self._finish()
                    return
                for tap in [tap for tap in self.taps if tap.lag > _MAX_LAG]:
                    self._split_off(tap)
        except BaseException as error:
            self._fail(error)
            if not isinstance(error, Exception):
                raise
        finally:
            self._relay = None

    async def _pass_piece(self) -> bytes | None:
        """Feed every reader the next piece of the body. None at its end."""
        while True:
            try:
                live = self.live or await self._reopen()
                data, ends_chunk = await live.content.readchunk()
                at_end = not data and live.content.at_eof()
                if at_end and self._ends_at_close and self._owner.client.closed:
                    raise ClientConnectionError("Connector is closed.")
                break
            except Exception as error:
                if not self._owner.client.closed or not self._change_owner(error):
                    raise
        self._size += len(data)
        self._progress_at = clock.monotonic()
        ends_chunk = self.chunked and (ends_chunk or at_end)
        if ends_chunk and self.collecting and self._size not in (0, *self._chunk_ends[-1:]):
            self._chunk_ends.append(self._size)
        if self._hash is not None and [tap.visit for tap in self.taps] != [self._owner]:
            self._hash.update(data)  # a lone owner never has to ask again
        for tap in self.taps:
            tap.content.feed_data(data, len(data))
            if ends_chunk:
                tap.content.end_http_chunk_receiving()
            if tap.paused and not self.collecting:
                tap.lag += len(data) + _PIECE_BYTES
        return None if at_end else data

    def _hash_so_far(self) -> Any:
        return sha256(b"".join(self._pieces)) if self._hash is None else self._hash.copy()

    def _change_owner(self, error: Exception) -> bool:
        for tap in [tap for tap in self.taps if tap.visit.client.closed]:
            tap.content.set_exception(error)
            self.taps.remove(tap)
        if self.taps:
            self._close()
            self._owner = self.taps[0].visit
        return bool(self.taps)

    def _split_off(self, tap: Tap) -> None:
        own = tap.download = Download(self.reply, tap.visit, None)
        own.taps, own.collecting = [tap], False
        own._size, own._hash = self._size, self._hash_so_far()
        self.remove(tap)

    async def _reopen(self) -> ClientResponse:
        live = self.live = await origin.send(
            self._owner, internals.untimed_copy(self._owner.request)
        )
        same = live.status == self.reply.status and all(
            live.headers.get(name) == self.reply.headers.get(name) for name in _MUST_NOT_CHANGE
        )
        internals.stop_timer(live.content)
        self._watch_owner()
        seen, left = sha256(), self._size
        while same and left and (data := await live.content.read(min(left, 65536))):
            seen.update(data)
            left -= len(data)
        if not same or seen.digest() != self._hash_so_far().digest():
            raise ClientPayloadError("the shared response was cut off, and has changed since")
        return live

    def _finish(self) -> None:
        self.whole = True
        self._pieces = []
        self._close()  # the connection itself went back to the pool at the body's end
        for tap in self.taps[:]:
            tap.content.feed_eof()

    def _fail(self, error: BaseException) -> None:
        self._close()
        self.collecting = False
        if not isinstance(error, Exception):
            error = SessionClosedError("the session or its loop closed while this body was read")
        taps, self.taps = self.taps, []
        for tap in taps:
            tap.content.set_exception(error)

    def _close(self) -> None:
        if self._watch is not None:
            self._watch.cancel()
        if self.live is not None:
            self.live.close()
            self.live = None
