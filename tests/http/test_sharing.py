"""Coalescing, takeover, retries and pauses."""

import asyncio
import gc
import io
import weakref

import aiohttp
import pytest
import tenacity
from aiohttp import ClientTimeout, web

from fetchcache import Session, cached_artifact, retrying, url_key
from fetchcache.http import CacheMiddleware, wrap
from tests import servers
from tests.helpers import settle, spawn, until
from tests.origin import Origin, outcome, text


async def test_many_spellings_make_one_request(origin, client, session):
    pages = await origin.together(*(text(client, origin(f"/?utm_id={n}#{n}")) for n in range(200)))
    assert pages == ["1"] * 200
    assert (session.stats.misses, session.stats.coalesced) == (1, 199)


async def test_which_session_is_used(origin, connect):
    one, two, given = connect(), connect(), connect(session=Session())
    assert [await text(client, origin()) for client in (one, one, two, given)] == [*"1123"]
    async with Session():
        assert [await text(client, origin()) for client in (one, two, given)] == [*"443"]


async def test_a_client_is_not_kept_alive(origin):
    async with wrap(aiohttp.ClientSession()) as client:
        await text(client, origin())
    watched = weakref.ref(client)
    del client
    await settle()
    gc.collect()
    assert watched() is None


async def test_ttl(origin, connect, now):
    default, short = connect(), connect(ttl=10)
    async with Session():
        await text(default, origin())
        now.advance(20)
        assert [await text(default, origin()), await text(short, origin())] == [*"12"]
    for ttl, pages in [(None, "334"), (1000, "555")]:
        async with Session(ttl=ttl):
            for step, page in zip((0, 590, 20), pages, strict=True):
                now.advance(step)
                assert await text(default, origin()) == page


@pytest.mark.parametrize("status", [200, 203, 404, 410, 202, 302, 401, 403])
async def test_which_statuses_are_stored(origin, client, status):
    origin.reply(status=status, Cache_Control="no-cache, max-age=0")
    assert await origin.together(text(client, origin()), text(client, origin())) == ["1", "1"]
    assert await text(client, origin()) == ("1" if status in (200, 203, 404, 410) else "2")


async def test_keep_and_no_cache(origin, connect):
    async def keep(response):
        return await response.text() != "1"

    client = connect(keep=keep)
    assert [await text(client, origin()) for _ in range(3)] == [*"122"]
    assert (
        await outcome(client, origin(), headers={"Cache-Control": "no-cache"})
        == "fwd=request; stored"
    )
    assert await text(client, origin(), headers={"Cache-Control": "no-store"}) == "4"
    assert await text(client, origin()) == "3"


@pytest.mark.parametrize("how", ["total", "sock_read", "close"])
async def test_the_first_callers_end_fails_nobody_else(origin, connect, session, how):
    @origin.route()
    async def hang_for_the_first(request):
        if origin.count() == 1:
            await asyncio.Event().wait()
        return web.Response(text="page")

    leader, others = connect(retry=None), connect()
    timeout = ClientTimeout() if how == "close" else ClientTimeout(**{how: 0.1})
    first = asyncio.create_task(text(leader, origin(), timeout=timeout))
    await origin.saw(1)
    rest = await spawn(asyncio.gather(*(text(others, origin()) for _ in range(5))))
    if how == "close":
        await leader.close()
    with pytest.raises((TimeoutError, aiohttp.ClientError, AssertionError)) as caught:
        await first
    assert caught.errisinstance(aiohttp.ClientConnectionError if how == "close" else TimeoutError)
    assert await rest == ["page"] * 5
    assert (origin.count(), first.cancelling()) == (2, 0)


@pytest.mark.parametrize("timeout", [ClientTimeout(total=0.05), ClientTimeout(sock_read=0.05)])
@pytest.mark.parametrize("mid_body", [False, True])
async def test_each_waiters_own_timeout_fires(origin, connect, timeout, mid_body):
    client, gate = connect(retry=None), asyncio.Event() if mid_body else origin.gate
    origin.stream(b"a", gate, b"b")
    gate.clear()
    first = asyncio.create_task(text(client, origin()))
    await origin.saw(1)
    with pytest.raises(TimeoutError):
        await text(client, origin(), timeout=timeout)
    gate.set()
    assert await first == "ab"


async def test_callers_share_one_series_of_retries_and_get_the_last_response(
    origin, client, session
):
    origin.reply(status=503)

    async def ask():
        async with client.get(origin()) as response:
            return response.status, await response.text()

    assert await origin.together(*(ask() for _ in range(20))) == [(503, "3")] * 20
    assert (origin.count(), session.stats.retries, session.stats.entries) == (3, 2, 0)


async def test_a_refused_connection_reaches_every_caller(client, session):
    url = f"http://127.0.0.1:{servers.free_port()}/"
    errors = await asyncio.gather(*(text(client, url) for _ in range(5)), return_exceptions=True)
    assert {type(error) for error in errors} == {aiohttp.ClientConnectorError}
    assert session.stats.retries == 2


async def test_a_policy_may_retry_on_the_response(origin, connect):
    origin.reply(status=403)
    forbidden = tenacity.retry_if_result(lambda response: response.status == 403)
    policy = tenacity.AsyncRetrying(retry=forbidden, stop=tenacity.stop_after_attempt(2))
    assert await text(connect(retry=policy), origin()) == "2"


@pytest.mark.parametrize("header", [{"Cache-Control": "No-Store"}, {"Vary": "Accept, *"}])
async def test_waiters_on_an_unshareable_response_go_out_together(origin, client, header):
    arrived = asyncio.Barrier(5)

    @origin.route()
    async def unshareable(request):
        number = origin.count()
        if number > 1:
            await arrived.wait()
        return web.Response(text=str(number), headers=header)

    assert sorted(await origin.together(*(text(client, origin()) for _ in range(6)))) == [*"123456"]
    assert len(set(await asyncio.gather(*(text(client, origin()) for _ in range(5))))) == 5
    del origin.handlers["/"]
    assert [await text(client, origin()) for _ in range(3)] == ["12", "13", "13"]


@pytest.mark.parametrize(
    ("method", "body", "requests"),
    [
        ("PUT", b"bytes", 3),
        ("DELETE", None, 3),
        ("PUT", io.BytesIO, 1),
        ("POST", b"bytes", 1),
        ("PATCH", None, 1),
    ],
)
async def test_only_idempotent_replayable_requests_are_retried(
    origin, client, method, body, requests
):
    @origin.route()
    async def echo(request):
        return web.Response(status=503, body=await request.read())

    data = body(b"bytes") if callable(body) else body
    assert await text(client, origin(), method, data=data) == ("bytes" if body else "")
    assert origin.count() == requests


@pytest.mark.parametrize("status", [429, 503])
async def test_retry_after_pauses_only_that_host(origin, client, aiohttp_raw_server, now, status):
    other = await Origin().start(aiohttp_raw_server)
    origin.reply("/busy", status, Retry_After="30")
    await text(client, origin("/known")), await text(client, origin("/busy"))
    assert [await text(client, origin("/known")), await text(client, other())] == ["1", "1"]
    for method in ("GET", "POST"):
        with pytest.raises(TimeoutError):
            await text(client, origin(), method, timeout=ClientTimeout(total=0.05))
    assert origin.count() == 0
    now.advance(30)
    assert await text(client, origin()) == "1"


async def test_an_unsafe_method_invalidates_every_variant(origin, client):
    async def both():
        return [await text(client, origin(), headers={"Accept": kind}) for kind in "ab"]

    origin.reply("/form", 201, Location="/")
    assert await both() == [*"12"]
    assert await text(client, origin(), "PUT") == "3"
    assert await both() == [*"45"]
    await text(client, origin("/form"), "POST")
    assert await both() == [*"67"]
    origin.reply(status=403)
    await text(client, origin(), "DELETE")
    assert await both() == ["9", "10"]


async def test_a_get_in_flight_when_a_put_succeeds_is_not_stored(origin, client):
    state, slow = ["old"], asyncio.Event()

    @origin.route()
    async def resource(request):
        seen = state[0]
        if request.method == "PUT":
            state[0] = "new"
        else:
            await slow.wait()
        return web.Response(text=seen)

    reading = asyncio.create_task(text(client, origin()))
    await origin.saw(1)
    await text(client, origin(), "PUT")
    slow.set()
    assert [await reading, await text(client, origin())] == ["old", "new"]


@pytest.mark.parametrize(
    "options",
    [{"headers": {"Range": "bytes=0-1"}}, {"headers": {"If-None-Match": "x"}}, {"data": b"q"}],
)
async def test_some_gets_pass_through(origin, client, options):
    await text(client, origin())
    assert [await text(client, origin(), **options) for _ in range(2)] == ["2", "3"]
    assert await text(client, origin()) == "1"


async def test_websockets_and_uploads_are_untouched(origin, client):
    @origin.route("/ws")
    async def socket(request):
        response = web.WebSocketResponse()
        await response.prepare(request)
        async for message in response:
            await response.send_str(message.data * 2)
        return response

    @origin.route()
    async def upload(request):
        return web.Response(text=str(len(await request.read())))

    async def pieces():
        for _ in range(100):
            yield b"x" * 1000

    for word in "ab":
        async with client.ws_connect(origin("/ws")) as ws:
            await ws.send_str(word)
            assert await ws.receive_str() == word * 2
    assert await text(client, origin(), "POST", data=pieces()) == "100000"


async def test_wrapping_twice_and_inside_a_fetcher(origin, client, session):
    assert wrap(wrap(client, ttl=5)) is client

    @cached_artifact(key=url_key, retry=retrying())
    async def fetch(url):
        return await text(client, url)

    twice = {"middlewares": (CacheMiddleware(ttl=5), CacheMiddleware(ttl=5))}
    pages = await origin.together(fetch(origin()), text(client, origin(), **twice), fetch(origin()))
    assert pages == ["1"] * 3
    assert await outcome(client, origin(), **twice) == "hit"


async def test_cancelling_every_caller_stops_the_request(origin, client, session):
    origin.gate.clear()
    callers = [asyncio.create_task(text(client, origin())) for _ in range(3)]
    await origin.saw(1)
    for caller in callers:
        caller.cancel()
    await until(lambda: not client.connector._acquired)
    origin.gate.set()
    assert await text(client, origin()) == "2"


@pytest.mark.parametrize(
    "option",
    [
        {"ttl": -1},
        {"freshness": "rfc"},
        {"max_body": "1MB"},
        {"ignore_headers": "X-Run"},
        {"rules": None},
        {"session": "id"},
        {"keep": True},
    ],
)
def test_bad_options(option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        CacheMiddleware(**option)


async def test_connections_are_kept_alive(origin, client):
    origin.stream(b"a", b"b", path="/chunked")
    for path in ("/a", "/chunked", "/b"):
        await text(client, origin(path))
    assert len({id(request.protocol) for request in origin.requests}) == 1


async def test_a_callers_total_timeout_is_never_retried(origin, client, session):
    origin.gate.clear()
    with pytest.raises(TimeoutError):
        await text(client, origin(), "PUT", timeout=ClientTimeout(total=0.05))
    assert (origin.count(), session.stats.retries) == (1, 0)


async def test_callers_with_different_total_timeouts_share_a_request(origin, client):
    calls = [text(client, origin(), **it) for it in ({}, {"timeout": ClientTimeout(total=9)})]
    assert await origin.together(*calls) == ["1", "1"]
