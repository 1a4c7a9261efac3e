"""A remembered redirect is asked for again, once, when its chain ends badly."""

import asyncio
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from fetchcache import Session
from fetchcache.http.aiohttp.fetching import fetch
from tests import servers
from tests.origin import Origin, text

pytestmark = pytest.mark.usefixtures("session")


async def as_client(client, url):
    async with client.get(url) as response:
        return response.status, response.url.path


async def as_document(client, url):
    async with fetch(client, URL(url)) as page:
        await page.response.read()
        return page.response.status, page.response.url.path


WAYS = [(as_client, 301), (as_client, 308), (as_document, 302), (as_document, 301)]


@pytest.mark.parametrize(("ask", "status"), WAYS)
@pytest.mark.parametrize("end", [403, 404, 500, "loop"])
async def test_a_chain_that_now_fails_is_asked_again(origin, connect, ask, status, end):
    client = connect(retry=None)
    origin.reply("/start", status, Location="/dir/hop")
    origin.reply("/dir/hop", status, Location="/old/blob")
    origin.reply("/old/blob", Cache_Control="no-store")
    assert await ask(client, origin("/start")) == (200, "/old/blob")

    origin.reply("/dir/hop", status, Location="new")
    if end == "loop":
        origin.reply("/old/blob", 307, Location="/start", Cache_Control="no-store")
    else:
        origin.reply("/old/blob", end)
    assert [await ask(client, origin("/start")) for _ in "12"] == [(200, "/dir/new")] * 2
    assert [origin.count(path) for path in ("/start", "/dir/hop", "/dir/new")] == [2, 2, 1]


@pytest.mark.parametrize(("ask", "status"), WAYS)
async def test_a_hop_to_a_dead_host_is_asked_again(origin, connect, ask, status):
    client = connect(retry=None)
    origin.reply("/start", status, Location=f"http://127.0.0.1:{servers.free_port()}/")
    with pytest.raises(aiohttp.ClientConnectorError):
        await ask(client, origin("/start"))
    origin.reply("/start")
    assert await ask(client, origin("/start")) == (200, "/start")


@pytest.mark.parametrize(("ask", "status"), WAYS)
async def test_a_chain_that_still_fails_costs_one_request_for_each_hop(
    origin, connect, ask, status
):
    client = connect(retry=None)
    origin.reply("/start", status, Location="/down")
    origin.reply("/down", 403)
    assert [await ask(client, origin("/start")) for _ in range(3)] == [(403, "/down")] * 3
    assert [origin.count("/start"), origin.count("/down")] == [3, 3]


async def test_a_temporary_redirect_to_a_missing_page_is_not_remembered(origin, client):
    origin.reply("/start", 302, Location="/missing")
    origin.reply("/missing", 404)
    assert await as_document(client, origin("/start")) == (404, "/missing")
    origin.reply("/start")
    assert await as_document(client, origin("/start")) == (200, "/start")


async def test_a_reversed_redirect_does_not_loop(origin, client):
    origin.reply("/a", 301, Location="/b")
    async with client.get(origin("/a"), allow_redirects=False):
        origin.reply("/a"), origin.reply("/b", 301, Location="/a")
    assert (
        await asyncio.gather(*(as_client(client, origin(it)) for it in ("/a", "/b")))
        == [(200, "/a")] * 2
    )


async def test_a_real_loop_is_an_error_and_is_not_remembered(origin, client):
    origin.reply("/a", 301, Location="/b"), origin.reply("/b", 301, Location="/a")
    with pytest.raises(aiohttp.TooManyRedirects):
        await text(client, origin("/a"))
    origin.reply("/b")
    assert await as_client(client, origin("/a")) == (200, "/b")


async def test_a_hop_to_a_host_that_hangs_is_forgotten(origin, client):
    @origin.route("/hangs")
    async def hang(request):
        await asyncio.Event().wait()

    origin.reply("/start", 301, Location="/hangs")
    call = asyncio.create_task(text(client, origin("/start"), timeout=aiohttp.ClientTimeout(1)))
    with pytest.raises(TimeoutError):
        await call
    origin.reply("/start")
    assert await as_client(client, origin("/start")) == (200, "/start")


async def test_a_mended_chain_carries_credentials_as_far_as_a_new_one_would(
    origin, connect, aiohttp_raw_server
):
    cdn, client = await Origin().start(aiohttp_raw_server), connect(retry=None)
    origin.reply("/file", 301, Location=cdn("/old"))
    cdn.reply("/old", 403)
    await text(client, origin("/file"), headers={"Authorization": "ann"})
    origin.reply("/file", 301, Location="/v2"), origin.reply("/v2", 302, Location=cdn("/new"))
    await text(client, origin("/file"), headers={"Authorization": "ann"})
    assert (origin.requests[-1].path, cdn.requests[-1].path) == ("/v2", "/new")
    assert {it.headers.get("Authorization") for it in origin.requests} == {"ann"}
    assert {it.headers.get("Authorization") for it in cdn.requests} == {None}


@pytest.mark.parametrize("marked", ["no-cache", "no-store"])
@pytest.mark.parametrize("size", [10, 2_000_000])
async def test_an_error_keeps_its_body_while_its_chain_is_asked_again(
    origin, connect, marked, size
):
    client = connect(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=1)))
    origin.reply("/start", 301, Location="/denied")

    @origin.route("/denied")
    async def denied(request):
        response = web.StreamResponse(status=403, headers={"Cache-Control": marked})
        await response.prepare(request)
        await asyncio.sleep(0.01)
        await response.write(b"x" * size)
        return response

    async with asyncio.timeout(20):
        assert [len(await text(client, origin("/start"))) for _ in "12"] == [size] * 2
    assert (origin.count("/start"), origin.count("/denied")) == (2, 2)


async def test_a_hop_that_became_a_page_keeps_its_body(origin, client, sqlite_url):
    async def read():
        async with fetch(client, URL(origin("/start"))) as page:
            return await page.response.read()

    async with Session("job", store=sqlite_url, ttl=600):
        origin.reply("/start", 301, Location="/hop")
        origin.reply("/hop", 403)
        await read()
        origin.reply("/hop", 302, Location="/gone")
        origin.reply("/gone", 403)
        del origin.handlers["/start"]
        origin.stream(
            b"new ", SimpleNamespace(wait=lambda: asyncio.sleep(0.05)), b"page", path="/start"
        )
        assert await read() == b"new page"
