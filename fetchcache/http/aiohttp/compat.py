"""Every private name of aiohttp that fetchcache relies on, and the check that they are there."""

import gc
import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import attrgetter, itemgetter
from types import CellType, CodeType, FunctionType, SimpleNamespace
from typing import Any

import aiohttp
from aiohttp import (
    BaseConnector,
    ClientHandlerType,
    ClientMiddlewareType,
    ClientRequest,
    ClientResponse,
    ClientSession,
    ClientTimeout,
    HttpVersion,
    RequestInfo,
    StreamReader,
    TCPConnector,
    compression_utils,
    hdrs,
)
from aiohttp.connector import Connection
from multidict import CIMultiDict
from yarl import URL

from fetchcache.errors import FetchcacheError
from fetchcache.http.messages import Fields, Response, fields_of

_EXTRA_ARGUMENTS: dict[str, Any] = (
    {"stream_writer": SimpleNamespace(output_size=0)}  # since 3.14
    if "stream_writer" in inspect.signature(ClientResponse).parameters
    else {}
)
_SETTINGS = ("auto_decompress", "read_bufsize", "real_timeout", "read_until_eof")

_no_timer: Any = None  # set once `check` has passed


def _misfit(cause: object) -> FetchcacheError:
    return FetchcacheError(
        f"fetchcache doesn't work with aiohttp {aiohttp.__version__} ({cause}). Upgrade"
        " fetchcache, or install an earlier aiohttp."
    )


@contextmanager
def _probing() -> Iterator[None]:
    try:
        yield
    except FetchcacheError:
        raise
    except Exception as error:
        raise _misfit(f"{type(error).__name__}: {error}") from error


def _require(holder: object, *names: str) -> None:
    for name in names:
        if not hasattr(holder, name):
            owner = getattr(holder, "__name__", type(holder).__name__)
            raise _misfit(f"{owner} has no {name}")


def check(request: ClientRequest) -> None:
    """Make sure, once, of every name that this file uses. Setting one can't show it is gone."""
    global _no_timer
    if _no_timer is not None:
        return
    with _probing():
        from aiohttp import client_middlewares, client_proto, helpers

        _require(request, "_timer", "_traces", "__dict__")
        _require(helpers.TimerContext(request.loop), "_cancelled")
        _require(client_proto.ResponseHandler(request.loop), "_parser")
        if isinstance(connector := request.session.connector, TCPConnector):
            _require(connector, "_ssl", "_resolver", "_local_addr_infos", "_resolve_host")
        steps: Any = (print, repr)
        if unchain(client_middlewares.build_client_middlewares(len, steps)) != ([*steps], len):  # type: ignore[arg-type,comparison-overlap]
            raise _misfit("its chain of middlewares can't be read")
        _check_responses(request)
        _no_timer = helpers.TimerNoop()


def _check_responses(request: ClientRequest) -> None:
    names = ("_headers", "_raw_headers", "_cache", "_cookies", "_raw_cookie_headers")
    _require(request.session, "_loop")
    response = blank_for(request, request.url)
    _require(response, *names, "_closed", "_connection", "_response_eof", "_timer", "_loop")
    _require(response, "_real_url")
    flow = Flow()
    stream = StreamReader(flow, 1, loop=request.loop)  # type: ignore[arg-type]
    _require(stream, "_timer", "_size", "_buffer", "_low_water", "_high_water", "_protocol")
    stream.feed_data(b"abc", 3)
    paused = flow.paused
    stream.read_nowait()
    if not paused or flow.paused:
        raise _misfit("its streams don't pause and resume as they did")
    fields = fields_of([("Set-Cookie", "a=1")])
    begin(response, Response((1, 1), 200, "OK", *fields, 0.0), fields)
    if (response.headers, response.raw_headers) != fields or "a" not in response.cookies:
        raise _misfit("its responses can't be replayed")


class Flow:
    """Stands in for the protocol behind a `StreamReader`, which tells it to pause and resume."""

    connected = True
    paused = False

    @property
    def _reading_paused(self) -> bool:  # before 3.14
        return self.paused

    def pause_reading(self) -> None:
        self.paused = True

    def resume_reading(self, resume_parser: bool = True) -> None:
        self.paused = False


def middlewares(client: ClientSession) -> tuple[ClientMiddlewareType, ...]:
    _require(client, "_middlewares")
    return tuple(client._middlewares or ())


def set_middlewares(client: ClientSession, new: Sequence[ClientMiddlewareType]) -> None:
    client._middlewares = tuple(new)


def chain(handler: ClientHandlerType, steps: Sequence[ClientMiddlewareType]) -> ClientHandlerType:
    for step in reversed(steps):
        handler = partial(_through, step, handler)
    return handler


def _through(step: ClientMiddlewareType, handler: ClientHandlerType, request: ClientRequest) -> Any:
    return step(request, handler)


class Settings:
    """What a call asked for that its request doesn't show: aiohttp's handler closes over it."""

    __slots__ = ("auto_decompress", "call", "read_bufsize", "read_until_eof", "timeout")

    def __init__(
        self, decompress: CellType, buffer: CellType, timeout: CellType, until_eof: CellType
    ) -> None:
        self.auto_decompress: bool = decompress.cell_contents
        self.read_bufsize: int = buffer.cell_contents
        self.timeout: ClientTimeout = timeout.cell_contents
        self.read_until_eof: bool = until_eof.cell_contents
        self.call: object = timeout  # one object for all the redirects of a call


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
        pick = _cells(handler, *_SETTINGS)
        if pick is None:
            if getattr(handler, "__module__", None) == ClientSession.__module__:
                raise _misfit(f"its handler doesn't hold all of {', '.join(_SETTINGS)}")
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


def connector_settings(connector: BaseConnector | None) -> tuple[Any, Any, Any] | None:
    """A TCP connector's TLS settings, resolver and local address. None if they can't be read."""
    try:
        return connector._ssl, connector._resolver, connector._local_addr_infos  # type: ignore[union-attr]
    except AttributeError:
        return None


async def resolve(client: ClientSession, host: str, port: int) -> list[str]:
    """The addresses that this client's TCP connector would try."""
    assert isinstance(client.connector, TCPConnector)
    return [found["host"] for found in await client.connector._resolve_host(host, port)]


def untimed_copy(request: ClientRequest) -> ClientRequest:
    """A request to send for everyone, which its caller's timer can't cancel."""
    copy = object.__new__(type(request))
    vars(copy).update(vars(request), headers=request.headers.copy(), _timer=_no_timer)
    return copy


def is_timed_out(request: ClientRequest) -> bool:
    return bool(getattr(request._timer, "_cancelled", False))  # with no total, there is no flag


class on_connection:
    """Within the block, call back once `request` has a connection, before a byte is written.

    If the callback returns an awaitable, the request waits for it.
    """

    __slots__ = ("_attributes", "_callback", "_earlier", "_send")

    def __init__(
        self, request: ClientRequest, callback: Callable[[Connection], Awaitable[None] | None]
    ) -> None:
        self._attributes, self._send, self._callback = vars(request), request.send, callback
        self._earlier = self._attributes.get("send")

    def __enter__(self) -> None:
        self._attributes["send"] = self

    def __exit__(self, *exc_info: object) -> None:
        if self._earlier is None:
            del self._attributes["send"]
        else:
            self._attributes["send"] = self._earlier

    def __call__(self, connection: Connection) -> Any:
        waiting = self._callback(connection)
        return self._send(connection) if waiting is None else self._after(waiting, connection)

    async def _after(self, waiting: Awaitable[None], connection: Connection) -> Any:
        await waiting
        return await self._send(connection)


def replace_parser(connection: Connection, stand_in: object) -> Any:
    """Have one response's bytes go to `stand_in`. Returns the parser that they were meant for."""
    protocol: Any = connection.protocol
    parser, protocol._parser = protocol._parser, stand_in
    return parser


def follow_decoding(parser: Any, content: StreamReader, follower: Any) -> None:
    """Show `follower` each piece that `parser` decodes into `content`, and the decoder."""
    # The parser in C shows what it holds only to the garbage collector.
    in_python = getattr(getattr(parser, "_payload_parser", None), "payload", None)
    for held in [in_python] if in_python else gc.get_referents(parser):
        if getattr(held, "out", None) is content and not content.is_eof():
            held.decompressor = _Followed(held.decompressor, follower)


class _Followed:
    """Stands in for one response's decompressor."""

    def __init__(self, decompressor: Any, follower: Any) -> None:
        self._decompressor, self._follower = decompressor, follower

    def decompress_sync(self, data: bytes, **limits: int) -> Any:
        decoded = self._decompressor.decompress_sync(data, **limits)
        self._follower.feed(data, getattr(self._decompressor, "_obj", None))
        return decoded

    def __getattr__(self, name: str) -> Any:
        return getattr(self._decompressor, name)


# What aiohttp found installed. Its `brotli` may be either of two packages.
brotli: Any = getattr(compression_utils, "brotli", None)
HAS_ZSTD: bool = getattr(compression_utils, "HAS_ZSTD", False)


def stop_timer(content: StreamReader) -> None:
    if not content.at_eof():  # the one empty stream has no timer
        content._timer = _no_timer


def let_fill(content: StreamReader, size: int) -> None:
    """Have a stream take in up to `size` bytes that nobody is reading yet."""
    if not content.is_eof() and content.exception() is None and content._high_water < size:
        content._low_water, content._high_water = size // 2, size
        if content._protocol._reading_paused:
            content._protocol.resume_reading()


def buffered(content: StreamReader) -> int:
    return 0 if content.at_eof() else content._size


def unread_bytes(content: StreamReader) -> bytes:
    """What a stream that nobody has read from holds. It stays there."""
    return b"" if content.at_eof() else b"".join(content._buffer)


def deliver_cookies(response: ClientResponse, client: ClientSession) -> None:
    """Put a live response's cookies in the jar now, and keep aiohttp from doing it again."""
    if raw := response._raw_cookie_headers:
        response._cookies = response.cookies
        response._raw_cookie_headers = None
        client.cookie_jar.update_cookies_from_headers(raw, response.url)


def set_headers(response: ClientResponse, fields: Fields) -> None:
    response._headers, response._raw_headers = fields
    response._cache.pop("headers", None)
    response._cache.pop("raw_headers", None)


def blank_for(request: ClientRequest, url: URL) -> ClientResponse:
    """An empty response to `request`, under its own timer."""
    info, kind = request.request_info, request.response_class
    return blank(kind, request.session, url, info, request._timer, request._traces)


def blank(
    kind: type[ClientResponse],
    client: ClientSession,
    url: URL,
    info: RequestInfo,
    timer: Any = None,
    traces: Any = (),
) -> ClientResponse:
    return kind(
        info.method,
        url,
        writer=None,
        continue100=None,
        timer=timer or _no_timer,
        request_info=info,
        traces=traces,
        loop=client._loop,
        session=client,
        **_EXTRA_ARGUMENTS,
    )


def begin(response: ClientResponse, kept: Response, fields: Fields) -> tuple[Any, Any]:
    """Give a blank response its status and headers. Returns the timer and loop for its stream."""
    if type(kept.version) is not HttpVersion:  # it has come from a store
        kept.version = HttpVersion(*kept.version)
    response.version = kept.version
    response.status, response.reason = kept.status, kept.reason
    response._headers, response._raw_headers = fields
    if hdrs.SET_COOKIE in fields[0]:
        # To be read, but never put in the jar: that would roll it back.
        response._raw_cookie_headers = tuple(fields[0].getall("Set-Cookie"))
        response._cookies = response.cookies
        response._raw_cookie_headers = None
    return response._timer, response._loop


def attach(response: ClientResponse, connection: Any) -> None:
    """Make `response` open until its body ends, with `connection` to release or close."""
    response._closed = False
    response._connection = connection
    response.content.on_eof(response._response_eof)


# For the shortcut. If any of this doesn't fit, there is no shortcut, and only speed is lost.


def client_state(client: Any) -> tuple[object, ...]:
    """All that a client adds to a call before a middleware sees it, headers and cookies aside."""
    connector = client._connector
    return (
        client._middlewares, client._trace_configs, client._trust_env, client._raise_for_status,
        client._request_class, client._response_class, connector, connector._closed,
        connector._ssl, client._cookie_jar, client._default_auth, client._default_proxy,
        client._default_proxy_auth, client._skip_auto_headers, client._auto_decompress,
        client._read_bufsize, client._base_url, client._version, type(client)._request,
    )  # fmt: skip


default_headers = attrgetter("_default_headers")
cookie_jar = attrgetter("_cookie_jar")


def is_plain_client(client: ClientSession, middlewares: tuple[object, ...]) -> bool:
    """Whether, on a hit, nothing but aiohttp's own code and `middlewares` would run."""
    own_request = getattr(ClientSession._request, "__code__", None)
    return (
        type(client) is ClientSession
        and getattr(own_request, "co_filename", None) == aiohttp.client.__file__
        and not hasattr(ClientSession._request, "__wrapped__")
        and tuple(client._middlewares or ()) == middlewares
        and not (client._trace_configs or client._trust_env or callable(client._raise_for_status))
        and (client._request_class, client._response_class) == (ClientRequest, ClientResponse)
        and type(client._cookie_jar) in (aiohttp.CookieJar, aiohttp.DummyCookieJar)
        and isinstance(client._connector, TCPConnector)
        and not client.closed
    )


def snapshot(client: ClientSession) -> tuple[object, ...]:
    """`client_state`, with copies of whatever could be changed in place."""
    return tuple([it.copy() if type(it) is list else it for it in client_state(client)])


def set_real_url(response: ClientResponse, url: URL) -> None:
    """With its fragment, which the response's constructor would have to take off again."""
    response._real_url = url


def build_url(client: ClientSession, url: str | URL) -> URL:
    return client._build_url(url)


def send_as_usual(client: ClientSession, method: str, url: Any, options: dict[str, Any]) -> Any:
    return type(client)._request(client, method, url, **options)


@contextmanager
def as_it_was(
    client: ClientSession, default_headers: Iterable[tuple[str, str]], cookies: object
) -> Iterator[None]:
    """Have a plain client build the block's request from these, and not from what it has now.

    With no traces it doesn't wait until it has asked its jar, so no other call sees the stand-ins.
    """
    attributes = vars(client)
    stand_ins = {
        "_default_headers": CIMultiDict(default_headers),
        "_trace_configs": [],
        "_cookie_jar": SimpleNamespace(filter_cookies=lambda url: put_back() or cookies),
    }
    present = {name: attributes[name] for name in stand_ins}

    def put_back() -> Any:
        attributes.update(present)
        present.clear()

    attributes.update(stand_ins)
    try:
        yield
    finally:
        put_back()


def intercept(client: ClientSession, request: Callable[..., Any], ours: type) -> None:
    """Have this one client's calls go to `request`, unless something else has taken them."""
    present = vars(client).get("_request")
    if present is None or isinstance(getattr(present, "__self__", None), ours):
        vars(client)["_request"] = request
