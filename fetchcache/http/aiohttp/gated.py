"""Sending one request through the host gate."""

from __future__ import annotations

import asyncio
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
from fetchcache.http.aiohttp.live import Wire
from fetchcache.http.config import Config
from fetchcache.http.tokens import token_of

if TYPE_CHECKING:
    from fetchcache.http.aiohttp.transport import AiohttpTransport

_LONGEST_HOLD = 0.1  # for a longer wait the connection goes back, since other hosts may need it


class _BackInLine(Exception):
    """By the time that it had a connection, it was no longer this request's turn."""


def turn_for(request: ClientRequest, transport: AiohttpTransport, config: Config) -> Turn:
    url = request.url
    turn = Turn(url.host_port_subcomponent or "", partial(token_of, url, request.headers))
    turn.deadline, turn.longest_pause = transport.deadline, config.longest_pause
    if config.politeness is not None:
        limits = config.politeness.for_host(url.raw_host or "", url.port)
        turn.interval = max(1 / limits.rate if limits.rate else 0.0, transport.crawl_delay)
        turn.concurrency = limits.concurrency
    return turn


class Passage:
    """One request's way from the gate to its response."""

    __slots__ = ("_gate", "_transport", "_turn", "_wire")

    def __init__(self, gate: Gate, turn: Turn, transport: AiohttpTransport, wire: Wire) -> None:
        self._gate = gate
        self._turn = turn
        self._transport = transport
        self._wire = wire

    async def send(self, request: ClientRequest) -> ClientResponse:
        gate, turn, transport = self._gate, self._turn, self._transport
        handler = compat.chain(transport.handler, transport.inner)
        while True:
            try:
                await gate.admit(turn, self._check_client)
            except TooLong as wait:
                raise host_paused(turn.host, wait.seconds, wait.is_pause) from None
            try:
                self._check_client()
                with compat.on_connection(request, self._connected):
                    response = await handler(request)
                break
            except _BackInLine:
                gate.release(turn, was_sent=False)
            except BaseException as error:
                if is_transient(error) and not transport.closed:
                    gate.failed(turn)
                gate.release(turn)
                raise
            finally:
                transport.is_on_the_wire = False
        transport.is_on_the_wire = True
        gate.answered(turn, response.status, response.headers)
        if turn.holds_slot and response.connection is not None:
            response.connection.add_callback(partial(gate.release, turn))
        else:
            gate.release(turn)
        return response

    def _check_client(self) -> None:
        if self._transport.closed:
            raise ClientConnectionError("Connector is closed.")

    def _connected(self, connection: Connection) -> Awaitable[None] | None:
        self._wire.connected(connection)
        self._transport.is_on_the_wire = True
        if self._gate.needs_news(self._turn) or self._gate.write(self._turn):
            return self._hold(connection)
        return None

    async def _hold(self, connection: Connection) -> None:
        gate, turn = self._gate, self._turn
        if gate.needs_news(turn):
            await gate.get_news(turn)
        wait = gate.write(turn)
        if 0 < wait <= _LONGEST_HOLD:
            await asyncio.sleep(wait + 0.0005)  # a loop may round its timers down
            wait = gate.write(turn)
        if wait:
            connection.release()  # unused, so it can stay open
            raise _BackInLine
