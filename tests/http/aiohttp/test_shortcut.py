"""The shortcut changes how long a hit takes, and nothing else."""

import asyncio
import random
import ssl
from email.utils import formatdate
from unittest import mock

import aiohttp
import pytest
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from fetchcache import Session
from fetchcache.http import CacheMiddleware, Politeness, RobotsError, wrap
from fetchcache.http.aiohttp import front, shortcut
from fetchcache.support import clock
from tests.origin import outcome, text
from tests.stores.helpers import always_read_ahead

pytestmark = pytest.mark.filterwarnings("ignore:.*(auth|Auth).*:DeprecationWarning")


def echo(origin):
    async def handle(request):
        seen = [request.path_qs, sorted(request.headers.items()), len(origin.requests)]
        extra = {"/sets": {"Set-Cookie": "s=1"}, "/cdn": {"Set-Cookie": "__cf_bm=1; Path=/x"}}
        headers = {"Cache-Control": "max-age=50", **extra.get(request.path, {})}
        headers["Date"] = formatdate(clock.wall(), usegmt=True)
        headers |= {"Vary": "Referer"} if request.path == "/varies" else {}
        return web.Response(
            status=404 if request.path == "/gone" else 200, text=str(seen), headers=headers
        )

    origin.handlers.update(
        dict.fromkeys(["/", "/a/b", "/sets", "/cdn", "/varies", "/gone"], handle)
    )
    origin.reply("/moved", 301, b"", Location="/")


async def observe(client, method, url, options):
    try:
        async with client.request(method, url, **options) as got:
            headers = [it for it in got.headers.items() if it[0] not in ("Date", "Age")]
            info = got.request_info
            return (
                got.status, await got.read(), headers, got.url, got.real_url, got.cookies,
                (info.url, info.method, list(info.headers.items()), info.real_url),
                len(got.history), "Age" in got.headers, got.closed,
            )  # fmt: skip
    except (aiohttp.ClientError, ValueError, TypeError) as error:
        return type(error)


async def play(origin, now, seed, options, store=None):
    rng, seen = random.Random(seed), []
    origin.requests.clear()
    jar = aiohttp.CookieJar(unsafe=True)
    changes = [
        lambda: jar.update_cookies({"id": rng.choice("12")}),
        lambda: jar.update_cookies({"deep": "1"}, URL(origin("/a/x"))),
        jar.clear,
        lambda: client.headers.update(Authorization=rng.choice("ab")),
        lambda: client.headers.clear(),
        lambda: now.advance(35),
        *[lambda: session.cache.forget_tables()] * (6 if store else 0),
    ]
    calls = [{}] * 12 + [
        {"headers": {"X-Key": "1"}}, {"headers": {"X-Key": "2"}}, {"headers": [("X-Key", "3")]},
        {"headers": CIMultiDict(Referer="r")}, {"headers": {"Cache-Control": "no-cache"}},
        {"headers": {"Cache-Control": "max-age=20"}}, {"headers": {"Range": "bytes=0-"}},
        {"params": {"q": 1}}, {"params": {"q": True}}, {"auth": aiohttp.BasicAuth("u", "p")},
        {"cookies": {"id": "3"}}, {"raise_for_status": True}, {"allow_redirects": False},
        {"timeout": aiohttp.ClientTimeout(9)}, {"skip_auto_headers": ["Accept"]}, {"ssl": False},
    ]  # fmt: skip
    paths = ["/"] * 8 + [
        "/#top",
        "/#a%20b é",
        "/#",
        "/?utm_id=1",
        "/a/b",
        "/sets",
        "/cdn",
        "/varies",
        "/gone",
        "/moved",
    ]
    async with (
        Session("job", store=store, ttl=store and 50) as session,
        wrap(aiohttp.ClientSession(cookie_jar=jar), **options) as client,
    ):
        if store:
            always_read_ahead(session)
        for _ in range(400):
            if rng.random() < (0.1 if store else 0.05):
                rng.choice(changes)()
            url = origin(rng.choice(paths))
            url = rng.choice([url] * 8 + [URL(url), url.replace("//", "//u:p@")])
            method = rng.choice(["GET"] * 100 + ["HEAD"] * 3 + ["POST"])
            seen.append(await observe(client, method, url, rng.choice(calls)))
    return seen, session.stats.hits, session.stats.misses


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "options", [{}, {"ttl": 50}, {"ttl": 50, "identity": "me"}], ids=["origin", "ttl", "identity"]
)
@pytest.mark.parametrize("stored", [False, True], ids=["memory", "store"])
async def test_the_same_with_it_and_without_it(
    origin, now, built, monkeypatch, tmp_path, seed, options, stored
):
    echo(origin)
    stores = [f"sqlite:///{tmp_path}/{name}.db" if stored else None for name in "ab"]
    with_it = await play(origin, now, seed, options, stores[0])
    skipped = -len(built)
    built.clear(), now.advance(-now.offset)
    monkeypatch.setattr(front, "install", lambda *_: None)
    assert await play(origin, now, seed, options, stores[1]) == with_it
    assert skipped + len(built) > 15


@pytest.mark.parametrize(
    ("client", "call", "options"),
    [
        ({}, {}, {}),
        ({"cookies": {"a": "1", "b": "2"}}, {"headers": {"X-Key": "k"}}, {"identity": "me"}),
        ({}, {"ssl": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "params": {"q": "1"}}, {}),
        ({"base_url": True}, {}, {"ttl": lambda url: 5}),
    ],
)
async def test_usual_set_ups_take_it(origin, connect, session, built, client, call, options):
    base = {"base_url": origin()} if "base_url" in client else {}
    client = connect(aiohttp.ClientSession(**client | base), **options)
    url = "page#top" if base else origin()
    assert [await text(client, url, **call) for _ in range(5)] == ["1"] * 5
    assert (len(built), session.stats.hits) == (2, 4)


async def test_it_stands_aside_for_whatever_else_would_run(origin, connect, session):
    ran = []

    async def note(*args):
        ran.append(1)
        return await args[1](args[0]) if len(args) == 2 else None

    trace = aiohttp.TraceConfig()
    trace.on_request_start.append(note)
    later = connect()
    clients = [
        (connect(aiohttp.ClientSession(middlewares=[note])), {}),
        (connect(aiohttp.ClientSession(trace_configs=[trace])), {}),
        (connect(aiohttp.ClientSession(raise_for_status=note)), {}),
        (connect(), {"raise_for_status": note}),
        (connect(), {"middlewares": [note, CacheMiddleware(freshness="session")]}),
        (later, {}),
    ]
    for _ in range(3):
        await text(later, origin())
    later.trace_configs.append(trace)
    for client, options in clients * 4:
        assert await outcome(client, origin(), **options) == "hit"
    assert len(ran) == 4 * len(clients)


async def test_a_patched_or_closed_client_is_not_answered(origin, client, session):
    for _ in range(3):
        await text(client, origin())
    with (
        mock.patch.object(aiohttp.ClientSession, "_request", side_effect=KeyError),
        pytest.raises(KeyError),
    ):
        await text(client, origin())
    assert await outcome(client, origin()) == "hit"
    pending = client.get(origin())
    await client.close()
    with pytest.raises(RuntimeError, match="closed"):
        await pending


async def test_its_memo_is_bounded(origin, client, session, monkeypatch):
    (
        monkeypatch.setattr(shortcut, "_MAX_SHAPES", 10),
        monkeypatch.setattr(shortcut, "_MAX_TARGETS", 10),
    )
    await text(client, origin())
    asks = (text(client, origin(f"/?utm_id={n}"), headers={"Referer": str(n)}) for n in range(50))
    assert await asyncio.gather(*asks) == ["1"] * 50
    memo = client._request.__self__._shortcut
    assert (0 < len(memo._lessons) <= 10, 0 < len(memo._targets) <= 10) == (True, True)


async def test_it_serves_only_what_robots_txt_allows_now(origin, connect, session, built, now):
    origin.reply("/robots.txt", body=b"User-agent: *\nDisallow: /private\n")
    client = connect(politeness=Politeness(robots="me"), ttl=10**6)
    await text(connect(ttl=10**6), origin("/private"))
    assert [await text(client, origin()) for _ in range(2)] == ["1", "1"]
    built.clear()
    assert (await text(client, origin()), built) == ("1", [])
    with pytest.raises(RobotsError):
        await text(client, origin("/private"))
    origin.reply("/robots.txt", body=b"User-agent: *\nDisallow: /\n")
    now.advance(25 * 3600)
    with pytest.raises(RobotsError):
        await text(client, origin())
