"""What a request that may change something drops, and what it leaves."""

import asyncio
import ssl
from contextvars import Context

import aiohttp
import pytest
from aiohttp import ClientTimeout, web

from fetchcache import Session, UrlRules
from fetchcache.http import wrap
from tests.helpers import until
from tests.origin import Origin, outcome, text

ANN, BOB = ({"headers": {"Authorization": f"Bearer {name}"}} for name in ("ann", "bob"))


async def is_hit(client, url, **options):
    return await outcome(client, url, **options) == "hit"


def fail_writes(origin, how):
    @origin.route("/w")
    async def write(request):
        if how == "reset":
            request.transport.abort()
        elif how in ("timeout", "cancel"):
            await asyncio.Event().wait()
        return web.Response(status=how if isinstance(how, int) else 200)


@pytest.fixture(params=["memory", "sqlite", "redis"])
async def workers(request, job):
    """The same session twice if there is no store, and otherwise two workers of one job."""
    if request.param == "memory":
        async with Session(ttl=600) as session:
            yield session, session
        return
    options = {"store": request.getfixturevalue(f"{request.param}_url"), "ttl": 600}
    async with Session(job, **options) as one, Session(job, **options) as two:
        yield one, two


@pytest.mark.parametrize("how", [200, 403, 500, "reset", "timeout", "cancel"])
async def test_a_write_drops_what_it_may_have_changed(
    origin, connect, aiohttp_raw_server, workers, now, how
):
    other = await Origin().start(aiohttp_raw_server)
    reader, writer = (connect(session=it, retry=None) for it in workers)
    fail_writes(origin, how)
    for server in (origin, other):
        server.reply("/missing", 404), server.reply("/gone", 410)
    dropped = [(origin("/missing"), {}), (origin("/gone"), BOB), (origin("/mine"), ANN)]
    kept = [(origin("/public"), {}), (origin("/mine"), BOB), (other("/missing"), ANN)]
    for url, options in dropped + kept:
        await text(reader, url, **options)

    timeout = ClientTimeout(total=0.2 if how == "timeout" else None)
    write = asyncio.create_task(text(writer, origin("/w"), "POST", timeout=timeout, **ANN))
    await origin.saw(1, "/w")
    if how == "cancel":
        write.cancel()
    await asyncio.gather(write, return_exceptions=True)
    await workers[1].invalidate("behind the write in the store's queue")
    now.advance(2.1)

    assert [await is_hit(reader, url, **it) for url, it in dropped + kept] == [False] * 3 + [
        True
    ] * 3
    assert await is_hit(reader, origin("/missing"))


async def test_what_a_write_dropped_stays_dropped_after_a_restart(origin, connect, store, job):
    origin.reply("/missing", 404)
    urls = [origin(path) for path in ("/missing", "/mine")]
    hits = []
    for writes in (False, False, True, False, False):
        async with Session(job, store=store, ttl=600):
            client = connect(identity="me")
            if writes:
                await text(client, origin("/w"), "POST", **ANN)
            else:
                hits.append([await is_hit(client, url, **ANN) for url in urls])
    assert hits == [[False, False], [True, True], [False, False], [True, True]]


@pytest.mark.parametrize(
    ("read", "write"),
    [
        ({"cookies": {"id": "1"}}, {"cookies": {"id": "1", "more": "2"}}),
        ({"params": {"api_key": "k", "q": "1"}}, {"params": {"api_key": "k"}}),
        ({"headers": {"X-Key": "k"}}, {"headers": {"X-Key": "k", "X-CSRFToken": "c"}, "json": {}}),
    ],
)
async def test_one_credential_in_common_is_enough(origin, connect, session, read, write):
    await text(connect(), origin(), **read)
    await text(connect(), origin("/w"), "POST", **write)
    assert not await is_hit(connect(), origin(), **read)


@pytest.mark.parametrize("freshness", ["session", "http"])
async def test_a_caller_does_not_join_a_request_from_before_its_write(
    origin, connect, session, freshness
):
    client, state, slow = connect(freshness=freshness), ["old"], asyncio.Event()

    @origin.route()
    async def page(request):
        seen = state[0]
        await slow.wait()
        return web.Response(text=seen)

    early = asyncio.create_task(text(client, origin(), **ANN))
    await origin.saw(1)
    state[0] = "new"
    await text(client, origin("/w"), "POST", **ANN)
    late = [asyncio.create_task(text(client, origin(), **ANN)) for _ in range(5)]
    await until(lambda: session.stats.coalesced >= 4)
    slow.set()
    assert (await early, await asyncio.gather(*late)) == ("old", ["new"] * 5)
    assert origin.count() == 2


@pytest.mark.parametrize("body", [{"json": {"q": 1}}, {"data": {"q": "1"}}, {"data": b"q"}, {}])
async def test_a_safe_post_is_cached_by_its_body_and_drops_nothing(origin, connect, session, body):
    client = connect(safe_post=lambda url: url.path == "/graphql")
    await text(client, origin("/mine"), **ANN)

    def ask(**body):
        return text(client, origin("/graphql"), "POST", **body, **ANN)

    assert await origin.together(ask(**body), ask(**body)) == ["1", "1"]
    assert [await ask(**body), await ask(json={"q": 2})] == ["1", "2"]
    assert await text(client, origin("/graphql"), **ANN) == "3"
    assert await is_hit(client, origin("/mine"), **ANN)
    assert [await text(client, origin("/other"), "POST", **body) for _ in "12"] == ["1", "2"]


async def test_a_safe_post_is_retried_with_its_body_and_stored(origin, connect, sqlite_url):
    @origin.route()
    async def flaky(request):
        return web.Response(status=503 if origin.count() == 1 else 200, body=await request.read())

    for _ in range(2):
        async with Session("job", store=sqlite_url, ttl=600):
            client = connect(safe_post=lambda url: True)
            assert await text(client, origin(), "POST", data=b"query") == "query"
    assert origin.count() == 2


async def test_a_safe_post_with_a_stream_passes_through(origin, connect, session):
    async def pieces():
        yield b"query"

    client = connect(safe_post=lambda url: True)
    await text(client, origin())
    assert [await text(client, origin(), "POST", data=pieces()) for _ in "12"] == ["2", "3"]
    assert await is_hit(client, origin())


async def test_invalidate_url_drops_every_variant(origin, connect, workers, now):
    reader, other = workers
    clients = [
        connect(session=reader),
        connect(session=reader, freshness="http", identity="me"),
        connect(session=reader, rules=UrlRules(ignore_params=["sid"])),
    ]
    origin.reply("/a/", Cache_Control="max-age=600")
    asks = [(client, options) for client in clients for options in ({}, ANN)]
    for client, options in asks:
        await text(client, origin("/a/?sid=1"), **options), await text(client, origin("/b"))
    await other.invalidate_url(origin("/a/?sid=1&utm_id=2#top").replace("//", "//u:p@"))
    now.advance(2.1)
    assert not any([await is_hit(it, origin("/a/?sid=1"), **options) for it, options in asks])
    assert await is_hit(clients[0], origin("/b"))
    with pytest.raises(ValueError, match="http"):
        await other.invalidate_url("example.org")


async def test_a_client_wrapped_in_a_session_uses_it_where_none_is_current(origin):
    async with Session(ttl=60) as lifespan, wrap(aiohttp.ClientSession()) as client:

        def handler():
            return asyncio.create_task(text(client, origin()), context=Context())

        assert [await handler(), await text(client, origin())] == ["1", "1"]
        async with Session(ttl=60):
            assert await text(client, origin()) == "2"
        assert lifespan.stats.hits == 1
        await lifespan.aclose()
        assert await handler() == "3"


@pytest.mark.parametrize(
    "options",
    [{"headers": {"X-Oddly-Named": "k"}}, {"ssl": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}],
    ids=["header", "certificate"],
)
async def test_a_known_client_with_no_cookies_drops_its_own_pages(
    origin, connect, session, options
):
    client = connect(aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()), identity="me")
    options = {"proxy": origin(), **options}  # the origin plays the proxy, so that TLS counts
    for _ in range(2):
        assert [await is_hit(client, origin(), **options) for _ in "12"] == [False, True]
        await text(client, origin("/w"), "POST", **options)


async def test_an_expired_safe_post_is_sent_with_no_condition(origin, connect, session, now):
    client = connect(safe_post=lambda url: True)
    origin.reply(ETag='"v"')
    for page in "12":
        assert await text(client, origin(), "POST", json={}) == page
        now.advance(601)
    assert "If-None-Match" not in origin.requests[-1].headers
