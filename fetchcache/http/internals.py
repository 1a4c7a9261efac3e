"""Every private name of aiohttp that fetchcache relies on. The replay tests pin them."""

import inspect
from collections.abc import Sequence
from operator import itemgetter
from types import CellType, CodeType, FunctionType, SimpleNamespace
from typing import Any

from aiohttp import (
    BaseConnector,
    ClientHandlerType,
    ClientMiddlewareType,
    ClientRequest,
    ClientResponse,
    ClientSession,
    ClientTimeout,
    HttpVersion,
    StreamReader,
)
from aiohttp.client_middlewares import build_client_middlewares
from aiohttp.helpers import TimerNoop
from multidict import CIMultiDictProxy
from yarl import URL

RawHeaders = tuple[tuple[bytes, bytes], ...]

chain = build_client_middlewares

_NO_TIMER = TimerNoop()
_EXTRA_ARGUMENTS: dict[str, Any] = (
    {"stream_writer": SimpleNamespace(output_size=0)}  # since 3.14
    if "stream_writer" in inspect.signature(ClientResponse).parameters
    else {}
)


class Flow:
    """Stands in for the protocol behind a `StreamReader`, which tells it to pause and resume."""

    connected = True
    paused = False

    @property
    def _reading_paused(self) -> bool:  # before 3.14
        return self.paused

    def pause_reading(self) -> None:
        pass

    def resume_reading(self, resume_parser: bool = True) -> None:
        pass


def middlewares(client: ClientSession) -> tuple[ClientMiddlewareType, ...]:
    return tuple(client._middlewares or ())


def set_middlewares(client: ClientSession, new: Sequence[ClientMiddlewareType]) -> None:
    client._middlewares = tuple(new)


class Settings:
    """What a call asked for that its request doesn't show: aiohttp's handler closes over it."""

    __slots__ = ("auto_decompress", "read_bufsize", "timeout")

    def __init__(self, decompress: CellType, buffer: CellType, timeout: CellType) -> None:
        self.auto_decompress: bool = decompress.cell_contents
        self.read_bufsize: int = buffer.cell_contents
        self.timeout: ClientTimeout = timeout.cell_contents


def _cells(function: Any, *names: str) -> Any:
    """What picks the cells of `names` from this function's closure. None if it lacks one."""
    free = function.__code__.co_freevars if type(function) is FunctionType else ()
    return itemgetter(*map(free.index, names)) if set(names) <= set(free) else None


_known_sender: tuple[CodeType | None, Any] = (None, None)


def settings(handler: Any) -> Settings | None:
    """None unless `handler` is aiohttp's own, the one that connects and sends."""
    global _known_sender
    code, pick = _known_sender
    if getattr(handler, "__code__", False) is not code:
        pick = _cells(handler, "auto_decompress", "read_bufsize", "real_timeout")
        if pick is None:
            return None
        _known_sender = handler.__code__, pick
    return Settings(*pick(handler.__closure__))


def unchain(handler: Any) -> tuple[list[ClientMiddlewareType], ClientHandlerType]:
    """The middlewares that `handler` runs, and the handler at their end."""
    later = []
    while pick := _cells(handler, "mw", "next_h"):
        middleware, handler = (cell.cell_contents for cell in pick(handler.__closure__))
        later.append(middleware)
    return later, handler


def connector_settings(connector: BaseConnector | None) -> tuple[Any, Any, Any]:
    """Its TLS settings, its resolver and its local address."""
    ssl, resolver = getattr(connector, "_ssl", True), getattr(connector, "_resolver", None)
    return ssl, resolver, getattr(connector, "_local_addr_infos", None)


def untimed_copy(request: ClientRequest) -> ClientRequest:
    """A request to send for everyone, which its caller's timer can't cancel."""
    copy = object.__new__(type(request))
    vars(copy).update(vars(request), headers=request.headers.copy(), _timer=_NO_TIMER)
    return copy


def is_timed_out(request: ClientRequest) -> bool:
    return bool(getattr(request._timer, "_cancelled", False))


def stop_timer(content: StreamReader) -> None:
    if not content.at_eof():  # the one empty stream has no timer
        content._timer = _NO_TIMER


def arrived(live: ClientResponse) -> int:
    """The decoded bytes of its body that are waiting to be read."""
    return 0 if live.content.at_eof() else live.content._size


def deliver_cookies(response: ClientResponse, client: ClientSession) -> None:
    """Put a live response's cookies in the jar now, and keep aiohttp from doing it again."""
    if raw := response._raw_cookie_headers:
        response._cookies = response.cookies
        response._raw_cookie_headers = None
        client.cookie_jar.update_cookies_from_headers(raw, response.url)


def set_headers(response: ClientResponse, headers: CIMultiDictProxy[str], raw: RawHeaders) -> None:
    response._headers, response._raw_headers = headers, raw
    response._cache.pop("headers", None)
    response._cache.pop("raw_headers", None)


def new_response(
    request: ClientRequest,
    url: URL,
    line: tuple[HttpVersion, int, str],
    headers: tuple[CIMultiDictProxy[str], RawHeaders],
    flow: Any,
    read_bufsize: int,
) -> ClientResponse:
    """A response to `request`, under its own timer, with an empty `content` to be fed."""
    response = request.response_class(
        request.method,
        url,
        writer=None,
        continue100=None,
        timer=request._timer,
        request_info=request.request_info,
        traces=request._traces,
        loop=request.loop,
        session=request.session,
        **_EXTRA_ARGUMENTS,
    )
    response.version, response.status, response.reason = line
    response._headers, response._raw_headers = headers
    response.content = StreamReader(flow, read_bufsize, timer=request._timer, loop=request.loop)
    if cookies := response._headers.getall("Set-Cookie", None):
        # To be read, but never put in the jar: that would roll it back.
        response._raw_cookie_headers = tuple(cookies)
        response._cookies = response.cookies
        response._raw_cookie_headers = None
    return response


def attach(response: ClientResponse, connection: Any) -> None:
    """Make `response` open until its body ends, with `connection` to release or close."""
    response._closed = False
    response._connection = connection
    response.content.on_eof(response._response_eof)
