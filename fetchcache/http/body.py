"""One live body, passed to several readers as it arrives, at the pace of the fastest.

While there is room it is also collected for the cache. A reader that falls far behind, or whose
source belonged to a client that closed, asks again itself and skips what it already has.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import Context
from hashlib import sha256
from typing import Any

from fetchcache.errors import SessionClosedError, WaitTooLongError
from fetchcache.http.lookup import Lookup
from fetchcache.http.messages import Response
from fetchcache.http.transport import BodyReader, LiveResponse
from fetchcache.support import clock

UNREAD_SECONDS = 5.0  # other workers may be waiting for it, so it isn't collected for longer
_FREE_BYTES = 256 * 1024  # about what the client buffers for a connection anyway
_MAX_LAG = 16 * 1024 * 1024
_MAX_PIECES = 100_000
_PIECE_BYTES = 80  # what a buffered piece costs beyond its length
_MUST_NOT_CHANGE = ("ETag", "Last-Modified", "Content-Length", "Content-Encoding")


class SharedBody:
    """The body of `response`, read over its `owner`'s connection."""

    def __init__(self, response: Response, owner: Lookup, live: LiveResponse | None) -> None:
        self.response = response
        self.live = live
        self.readers: list[BodyReader] = []
        self.chunked = "chunked" in response.headers.get("Transfer-Encoding", "").lower()
        self.collecting = True  # so a newcomer can still be given all of it
        self.complete = False
        self.is_deserted = False  # its last reader left before its end
        self._on_deserted: Callable[[], None] | None = None
        self._expected = 0  # waiters who have been woken, and have yet to become readers
        self._is_waking = False  # so some may yet come, even if a newcomer was counted for one
        self._owner = owner
        self._progress_at = clock.monotonic()
        self._size = self._reserved = 0
        self._pieces: list[bytes] = []
        self._chunk_ends: list[int] = []
        self._hash: Any = None  # of all that was passed on, once the pieces are let go
        self._wanted: asyncio.Event | None = None
        self._relay: asyncio.Task[None] | None = None

    def is_stalled(self) -> bool:
        """Whether it has been silent for longer than its first caller would have waited."""
        limit = self._owner.transport.total_timeout
        return bool(limit and clock.monotonic() - self._progress_at > limit)

    def is_awaited(self) -> bool:
        return bool(self.readers) or self._is_waking

    def add(self, reader: BodyReader) -> None:
        self.readers.append(reader)
        self._expected, self.is_deserted = max(0, self._expected - 1), False
        ends, fed = set(self._chunk_ends), 0
        for piece in self._pieces:  # by reference, so a latecomer costs no copy
            reader.feed(piece, (fed := fed + len(piece)) in ends)
        self.resume()

    def remove(self, reader: BodyReader) -> None:
        if reader in self.readers:
            self.readers.remove(reader)
        if self.readers or self.complete:
            return
        if not self.collecting:
            self._close()
            if self._relay is not None:
                self._relay.cancel()
        elif self._on_deserted is not None and not self._expected:
            self.is_deserted = True
            reader.relabel()
            if not self._is_waking:  # or else `collect` is about to see to it
                self._on_deserted()
        else:
            self.resume()

    def resume(self) -> None:
        """A reader wants more. No task is left waiting on one that never reads."""
        if self.collecting:
            if self._wanted is not None:
                self._wanted.set()
        elif self.readers and not self.complete and self._relay is None:
            # Not `create_task`: an eager one could end before it is noted here.
            self._relay = asyncio.Task(self._run_relay(), context=Context())

    async def collect(self, waiters: int, on_deserted: Callable[[], None] | None) -> str:
        """Read the body into the response. Returns why it can't be kept, if it can't.

        If it is not `complete` then, it goes on to its readers without being collected.
        `on_deserted` must cancel this call. With none, it goes on even if it has no reader.
        """
        live = self.live
        assert live is not None
        try:
            live.share()  # even what has arrived can't be read once that caller's time is up
            if not live.has_arrived:
                self._expected, self._is_waking, self._on_deserted = waiters, True, on_deserted
                await asyncio.sleep(0)  # the waiters wake and become readers before a byte is read
                self._expected, self._is_waking = 0, False
                if not self.readers and on_deserted is not None:
                    on_deserted()
                    await asyncio.sleep(0)
            reason = ""
            while not (self.complete or (reason := self._find_room() or await self._demand())):
                live = self.live or live
                self._pieces.append(await self._pass_piece())
        except BaseException as error:
            self._fail(error)
            raise
        finally:
            self._on_deserted = None
            if self._reserved:
                self._owner.cache.memory.release(self._reserved)
        if not self.complete:
            self._hash = self._hash_so_far()
            self.collecting, self._pieces, self._chunk_ends = False, [], []
            self.resume() if self.readers else self._close()
            return reason
        self.response.body, self.response.chunk_ends = b"".join(self._pieces), (*self._chunk_ends,)
        live = self.live or live
        self.collecting, self._pieces = False, []
        self._close()  # the connection itself went back to the pool at the body's end
        if self._size > self._owner.config.max_body:
            return "max-body"
        return "" if live.is_whole(self.response.body) else "not-whole"

    def settle(self) -> None:
        """Tell the readers what became of it. A collected body ends only now, so that whoever
        has read it to its end finds it in the cache."""
        for reader in self.readers[:]:
            reader.relabel()
            if self.complete:
                reader.finish()

    def _find_room(self) -> str:
        if self._size > self._owner.config.max_body or len(self._pieces) > _MAX_PIECES:
            return "max-body"
        if self._size <= max(_FREE_BYTES, self._reserved):
            return ""
        # All of a stated length at once: better some bodies whole than all of them in part.
        length = self.response.headers.get("Content-Length", "")
        needed = max(self._size, int(length) if length.isdecimal() else 0) - self._reserved
        if not self._owner.cache.memory.reserve(needed, self._reserved):
            return "max-bytes"
        self._reserved += needed
        return ""

    async def _demand(self) -> str:
        while self._is_ahead() and not (self.live and self.live.has_arrived):
            self._wanted = asyncio.Event()
            try:
                async with asyncio.timeout(UNREAD_SECONDS):
                    await self._wanted.wait()
            except TimeoutError:
                return "unread"
        return ""

    def _is_ahead(self) -> bool:
        return bool(self.readers) and all(reader.paused for reader in self.readers)

    async def _run_relay(self) -> None:
        try:
            while self.readers and not (self.complete or self._is_ahead()):
                await self._pass_piece()
                for reader in [it for it in self.readers if it.lag > _MAX_LAG]:
                    self._split_off(reader)
            if self.complete:
                self._close()
                self.settle()
        except BaseException as error:
            self._fail(error)
            if not isinstance(error, Exception):
                raise
        finally:
            self._relay = None

    async def _pass_piece(self) -> bytes:
        """Feed every reader the next piece of the body."""
        while True:
            try:
                live = self.live or await self._reopen()
                data, ends_chunk, self.complete = await live.read_piece()
                break
            except Exception as error:
                if not self._change_owner(error):
                    raise
        self._size += len(data)
        self._progress_at = clock.monotonic()
        ends_chunk = self.chunked and (ends_chunk or self.complete)
        if ends_chunk and self.collecting and self._size not in (0, *self._chunk_ends[-1:]):
            self._chunk_ends.append(self._size)
        if self._hash is not None and [it.lookup for it in self.readers] != [self._owner]:
            self._hash.update(data)  # a lone owner never has to ask again
        for reader in self.readers:
            reader.feed(data, ends_chunk)
            if reader.paused and not self.collecting:
                reader.lag += len(data) + _PIECE_BYTES
        return data

    def _hash_so_far(self) -> Any:
        if self._hash is not None:
            return self._hash.copy()
        so_far = sha256()
        for piece in self._pieces:
            so_far.update(piece)
        return so_far

    def _change_owner(self, error: Exception) -> bool:
        """Whether a reader can go on, after an error that was the owner's alone."""
        owner = self._owner.transport
        is_outlasted = any(it.lookup.transport.deadline > owner.deadline for it in self.readers)
        if not (owner.closed or (isinstance(error, WaitTooLongError) and is_outlasted)):
            return False
        for reader in [it for it in self.readers if it.lookup.transport.closed]:
            reader.fail(error)
            self.readers.remove(reader)
        if self.readers:
            self._close()
            # The most patient, so that a wait that is too long for the owner is so for all.
            lookups = [it.lookup for it in self.readers]
            self._owner = max(lookups, key=lambda it: it.transport.deadline)
        return bool(self.readers)

    def _split_off(self, reader: BodyReader) -> None:
        if not self.complete:
            own = SharedBody(self.response, reader.lookup, None)
            own.take_over(reader, self._size, self._hash_so_far())
            self.remove(reader)

    def take_over(self, reader: BodyReader, size: int, so_far: Any) -> None:
        """Go on feeding a reader that already has `size` bytes, with this hash."""
        self.readers, self.collecting, self._size, self._hash = [reader], False, size, so_far
        reader.move_to(self)

    async def _reopen(self) -> LiveResponse:
        """Ask again, and skip what was passed on."""
        transport, first = self._owner.transport, self.response
        live = self.live = await transport.send(self._owner, shared=True)
        live.share()
        same = live.head.status == first.status and all(
            live.head.headers.get(name) == first.headers.get(name) for name in _MUST_NOT_CHANGE
        )
        seen, left = sha256(), self._size
        while same and left and (data := await live.read_up_to(min(left, 65536))):
            seen.update(data)
            left -= len(data)
        if not same or seen.digest() != self._hash_so_far().digest():
            raise transport.payload_error("the shared response was cut off, and has changed since")
        return live

    def _fail(self, error: BaseException) -> None:
        self._close()
        self.collecting, self._pieces = False, []
        if not isinstance(error, Exception):
            error = SessionClosedError("the session or its loop closed while this body was read")
        readers, self.readers = self.readers, []
        for reader in readers:
            reader.relabel()
            reader.fail(error)

    def _close(self) -> None:
        if self.live is not None:
            self.live.close()
            self.live = None
