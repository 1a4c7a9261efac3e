"""The shortcut may wait for a store, and the call is still the one that was made."""

import asyncio

import aiohttp
import pytest
from aiohttp import web

from fetchcache import Session, SessionClosedError
from fetchcache.http import Politeness
from fetchcache.http.robots import KnownRules
from fetchcache.stores.tier import READ_AFTER_HITS
from tests.helpers import until
from tests.origin import Origin, outcome, text
from tests.stores.helpers import always_read_ahead


@pytest.fixture
async def reader(sqlite_url):
    async with Session("job", store=sqlite_url, ttl=600) as session:
        always_read_ahead(session)
        yield session


async def learn(client, origin, **options):
    for _ in range(2):
        await text(client, origin("/known"), **options)


def stall_reads(session):
    """Returns the event that lets the store answer."""
    backend, answering = session.cache.tier.batcher().backend, asyncio.Event()
    run = backend.run

    async def stalled(operations):
        await answering.wait()
        return await run(operations)

    backend.run = stalled
    return answering


async def test_a_resumed_crawl_builds_few_requests(origin, connect, store, job, built):
    urls = [origin(f"/{number}#top") for number in range(3 * READ_AFTER_HITS)]
    for expected in ("fwd=uri-miss; stored", "hit"):
        built.clear()
        async with Session(job, store=store, ttl=600) as session:
            client = connect()
            assert {await outcome(client, url) for url in urls} == {expected}
    assert (session.stats.hits, len(origin.requests)) == (len(urls), len(urls))
    assert len(built) < 2 * READ_AFTER_HITS


async def test_a_miss_is_sent_as_it_was_when_it_was_made(origin, connect, reader):
    @origin.route("/echo")
    async def echo(request):
        sent = [request.headers.get(it) for it in ("Authorization", "Cookie", "X-Key", "X-Late")]
        return web.json_response([*sent, request.query_string])

    async def note(*args):
        traced.append(args[-1].url.path)

    origin.reply("/old", 302, Location="/echo")
    traced, trace = [], aiohttp.TraceConfig()
    trace.on_request_start.append(note)
    trace.freeze()
    client = connect(identity="me")
    client.headers["Authorization"] = "ann"
    client.cookie_jar.update_cookies({"id": "ann"})
    headers, params = {"X-Key": "ann"}, {"as": ["ann"]}
    await learn(client, origin, headers=headers)
    answering = stall_reads(reader)
    calls = [
        text(client, origin(path), headers=headers, params=params) for path in ("/echo", "/old")
    ]
    calls = asyncio.gather(*calls)
    await asyncio.sleep(0)
    client.headers.update({"Authorization": "bob", "X-Late": "bob"})
    client.cookie_jar.update_cookies({"id": "bob"})
    client.trace_configs.append(trace)
    headers["X-Key"] = params["as"][0] = "bob"
    answering.set()
    assert await calls == [
        '["ann", "id=ann", "ann", null, "as=ann"]',
        '["ann", "id=bob", "ann", null, ""]',  # aiohttp asks its jar again for each hop
    ]
    later = await text(client, origin("/echo"), headers=headers, params=params)
    assert (later, traced) == ('["bob", "id=bob", "bob", "bob", "as=bob"]', ["/echo"])


async def test_the_wait_counts_against_the_total_timeout(origin, client, reader, built):
    await learn(client, origin)
    answering = stall_reads(reader)
    built.clear()
    with pytest.raises(TimeoutError):
        await text(client, origin(), timeout=aiohttp.ClientTimeout(0.01))
    answering.set()
    assert (built, origin.count()) == ([], 0)
    origin.gate.clear()
    with pytest.raises(TimeoutError):
        await text(client, origin("/slow"), timeout=aiohttp.ClientTimeout(0.2))
    with pytest.raises(aiohttp.SocketTimeoutError):
        await text(client, origin("/mute"), timeout=aiohttp.ClientTimeout(9, sock_read=0.01))


async def test_a_client_that_closes_meanwhile_fails_as_under_a_request(origin, client, reader):
    await learn(client, origin)
    answering = stall_reads(reader)
    call = asyncio.ensure_future(text(client, origin()))
    await asyncio.sleep(0)
    await client.close()
    answering.set()
    with pytest.raises(aiohttp.ClientConnectionError):
        await call


async def test_what_stays_out_of_a_store_is_not_looked_for_there(origin, client, reader):
    token = {"headers": {"Authorization": "ann"}}
    await learn(client, origin), await learn(client, origin, **token)
    stall = stall_reads(reader)
    assert await text(client, origin("/a"), **token) == "1"
    assert await text(client, origin("/b?api_key=secret")) == "1"
    stall.set()


async def test_a_session_that_closes_meanwhile_sends_nothing(origin, client, reader):
    await learn(client, origin)
    call = asyncio.ensure_future(text(client, origin()))
    await asyncio.sleep(0)
    await reader.aclose()
    with pytest.raises(SessionClosedError):
        await call
    assert origin.count() == 0


async def test_a_redirect_is_resolved_against_the_url_without_its_params(origin, client, reader):
    @origin.route("/page")
    async def page(request):
        if request.query:
            raise web.HTTPFound("#top")
        return web.Response(text="page")

    await learn(client, origin)
    async with aiohttp.ClientSession() as plain:
        texts = [await text(it, origin("/page"), params={"from": "a"}) for it in (plain, client)]
    assert texts == ["page", "page"]


async def test_misses_still_share_a_wait_for_robots_txt(
    origin, connect, reader, aiohttp_raw_server
):
    await (other := Origin()).start(aiohttp_raw_server)
    other.reply("/robots.txt", 200, **{"Cache-Control": "no-store"})
    other.gate.clear()
    for number in range(5):
        origin.reply(f"/{number}", 302, Location=other(f"/{number}"))
    client = connect(politeness=Politeness(robots="kelp"))
    await learn(client, origin)
    calls = asyncio.gather(*[text(client, origin(f"/{number}")) for number in range(5)])
    flights = reader.part(KnownRules).flights.here().running
    await until(lambda: sum(len(it.waiters) for it in flights) == 5)
    other.gate.set()
    await calls
    assert other.count("/robots.txt") == 1
