"""Sending one request through the host gate."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable
from functools import partial
from typing import TYPE_CHECKING

from aiohttp import ClientConnectionError, ClientRequest, ClientResponse
from aiohttp.connector import Connection

from fetchcache.core.transient import is_transient
from fetchcache.hosts.gate import Gate, TooLong
from fetchcache.hosts.line import Turn
from fetchcache.http.aiohttp import compat
from fetchcache.http.aiohttp.errors import host_paused
from fetchcache.http.aiohttp.wire import Wire
from fetchcache.http.lookup import Lookup
from fetchcache.http.tokens import token_of
from fetchcache.support import clock

if TYPE_CHECKING:
    from fetchcache.http.aiohttp.transport import AiohttpTransport

_LONGEST_HOLD = 0.1  # for a longer wait the connection goes back, since other hosts may need it


class _BackInLine(Exception):
    """By the time that it had a connection, it was no longer this request's turn."""


class Passage(Turn):
    """One request's way from the gate to its response."""

    _token: str | None = None

    def __init__(self, request: ClientRequest, transport: AiohttpTransport, lookup: Lookup) -> None:
        url, config = request.url, lookup.config
        self.host = url.host_port_subcomponent or ""
        self.deadline, self.longest_pause = transport.deadline, config.longest_pause
        if config.politeness is not None:
            limits = config.politeness.for_host(url.raw_host or "", url.port)
            self.interval = max(1 / limits.rate if limits.rate else 0.0, transport.crawl_delay)
            self.concurrency = limits.concurrency
        self._request = request
        self._config = config
        self._transport = transport
        self._gate = lookup.session.part(Gate)

    @property
    def token(self) -> str:
        if self._token is None:  # most requests never need it
            self._token = token_of(self._request.url, self._request.headers)
        return self._token

    def cannot_wait(self, until: float) -> Exception | None:
        """The error, if its host's pause or a turn that comes only then outlasts its timeout."""
        left, now = self._gate.pause_left(self), clock.monotonic()
        if left and not self.can_sit_out(left, now):
            return host_paused(self.host, left, is_pause=True)
        if until > max(self.deadline, now):
            return host_paused(self.host, until - now, is_pause=False)
        return None

    async def sleep(self, seconds: float) -> None:
        self._transport.hold_up(self.not_before)
        await super().sleep(seconds)

    async def send(self, wire: Wire) -> ClientResponse:
        gate, request, transport = self._gate, self._request, self._transport
        handler = transport.handler
        if transport.inner:
            handler = compat.chain(handler, transport.inner)
        while True:
            if gate.must_wait(self):
                await self._wait_for_turn()
            try:
                self._check_client()
                with compat.on_connection(request, partial(self._connected, wire)):
                    response = await handler(request)
                break
            except _BackInLine:
                gate.release(self, was_sent=False)
            except BaseException as error:
                if is_transient(error) and not transport.closed:
                    gate.failed(self)
                gate.release(self)
                raise
        gate.answered(self, response.status, response.headers)
        if self.holds_slot:
            release = partial(gate.release, self)
            release() if response.connection is None else response.connection.add_callback(release)
        return response

    async def _wait_for_turn(self) -> None:
        self._transport.is_on_the_wire = False
        try:
            await self._gate.admit(self, self._check_client)
        except TooLong as wait:
            # A pause may be for this token alone, and a retry waits longer than a new request.
            is_anyones = not wait.is_pause and self.attempt == 1
            turn_at = clock.monotonic() + wait.seconds if is_anyones else -math.inf
            self._transport.give_up(self._config, turn_at)
            raise host_paused(self.host, wait.seconds, wait.is_pause) from None

    def _check_client(self) -> None:
        if self._transport.closed:
            raise ClientConnectionError("Connector is closed.")

    def _connected(self, wire: Wire, connection: Connection) -> Awaitable[None] | None:
        wire.connected(connection)
        self._transport.is_on_the_wire = True
        if self._gate.needs_news(self) or self._gate.write(self):
            return self._hold(connection)
        return None

    async def _hold(self, connection: Connection) -> None:
        gate = self._gate
        if gate.needs_news(self):
            await gate.get_news(self)
        wait = gate.write(self)
        if 0 < wait <= _LONGEST_HOLD:
            await asyncio.sleep(wait + 0.0005)  # a loop may round its timers down
            wait = gate.write(self)
        if wait:
            connection.release()  # unused, so it can stay open
            raise _BackInLine
