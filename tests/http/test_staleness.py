import asyncio
from datetime import timedelta
from email.utils import formatdate

import pytest
from aiohttp import web
from multidict import CIMultiDict

from fetchcache import Session
from fetchcache.http import rfc9111
from tests.helpers import until
from tests.origin import outcome, text

NOW = 1_800_000_000


def date(offset):
    return formatdate(NOW + offset, usegmt=True)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Cache-Control": "public, MAX-AGE=060", "Expires": date(5)}, 60),
        ({"Cache-Control": 'x="max-age=9", max-age="5", max-age=7'}, 5),
        ({"Cache-Control": "max-age=-1"}, 0),
        ({"Cache-Control": "max-age=" + "9" * 5000}, 2**31),
        ({"Cache-Control": "max-age=60, no-cache"}, 0),
        ({"Cache-Control": "s-maxage=60"}, 0),
        ({"Expires": date(30), "Date": date(-10)}, 40),
        ({"Expires": "0", "Last-Modified": date(-1000)}, 0),
        ({"Last-Modified": date(-1000)}, 100),
        ({"Last-Modified": date(-(10**8))}, 600),
        ({}, 0),
    ],
)
def test_lifetime(headers, seconds):
    assert rfc9111.lifetime(CIMultiDict(headers), NOW, 600) == seconds


@pytest.mark.parametrize(
    ("headers", "age"),
    [
        ({}, 2),
        ({"Age": "30,5"}, 32),
        ({"Age": "30, 5"}, 2**31),
        ({"Age": "x"}, 2**31),
        ({"Date": date(-50)}, 49),
    ],
)
def test_initial_age(headers, age):
    assert rfc9111.initial_age(CIMultiDict(headers), NOW - 2, NOW) == age


@pytest.mark.parametrize(
    ("validator", "condition"),
    [({"ETag": '"v1"'}, "If-None-Match"), ({"Last-Modified": date(-9)}, "If-Modified-Since")],
)
async def test_revalidation_is_one_flight_and_updates_the_headers(
    origin, client, now, validator, condition
):
    @origin.route()
    async def conditional(request):
        headers = {**validator, "X-Seen": str(origin.count())}
        if request.headers.get(condition) in validator.values():
            return web.Response(status=304, headers=headers)
        return web.Response(text="body", headers=headers)

    async def ask():
        async with client.get(origin()) as response:
            headers = response.headers
            return (
                response.status,
                await response.text(),
                headers["X-Seen"],
                response.content_length,
            )

    await ask()
    now.advance(601)
    assert await origin.together(ask(), ask(), ask()) == [(200, "body", "2", 4)] * 3
    assert await outcome(client, origin()) == "hit"
    now.advance(601)
    assert await outcome(client, origin()) == "fwd=stale; fwd-status=304; stored"
    origin.reply(body=b"new")
    now.advance(601)
    assert await text(client, origin()) == "new"


@pytest.mark.parametrize("tag", [{}, {"ETag": f'"{NOW:x}-4"'}], ids=["no ETag", "nginx's"])
async def test_a_second_change_within_one_second_is_seen(origin, connect, tag):
    client, bodies = connect(freshness="http"), ["busy", "done"]

    @origin.route()
    async def file(request):
        headers = {**tag, "Last-Modified": date(0), "Date": date(origin.count() - 1)}
        headers["Cache-Control"] = "no-cache"
        if request.headers.keys() & {"If-None-Match", "If-Modified-Since"}:
            return web.Response(status=304, headers=headers)
        return web.Response(text=bodies.pop(0), headers=headers)

    assert [await text(client, origin()) for _ in range(3)] == ["busy", "done", "done"]


def test_an_etag_of_the_content_validates_a_page_that_is_dated_now():
    headers = CIMultiDict({"ETag": '"v1"', "Last-Modified": date(0), "Date": date(0)})
    assert rfc9111.validators(headers) == {"If-None-Match": '"v1"'}


async def test_a_304_with_another_date_does_not_renew_the_old_body(origin, client, now):
    @origin.route()
    async def rolled_back(request):
        headers = {"Last-Modified": date(-(10**8) - origin.count())}
        if "If-Modified-Since" in request.headers:
            return web.Response(status=304, headers=headers)
        return web.Response(text=str(origin.count()), headers=headers)

    await text(client, origin())
    now.advance(601)
    assert await text(client, origin()) == "3"


@pytest.mark.parametrize("failure", ["503", "reset"])
async def test_stale_if_error(origin, connect, now, failure):
    events = []
    async with Session(on_event=events.append):
        strict, client = connect(ttl=10), connect(ttl=10, stale_if_error=20)
        await text(client, origin())
        origin.reply(status=503, body=b"down")
        if failure == "reset":

            async def reset(request):
                request.transport.abort()
                return web.Response()

            origin.handlers["/"] = reset
        now.advance(15)
        assert await outcome(client, origin()) == "fwd=stale; ttl=-6; detail=stale-if-error"
        assert await asyncio.gather(text(strict, origin()), return_exceptions=True) != ["1"]
        assert await text(client, origin()) == "1"
        now.advance(20)
        assert await asyncio.gather(text(client, origin()), return_exceptions=True) != ["1"]
    assert [event.kind for event in events].count("stale") == 2


async def test_stale_while_revalidate(origin, connect, now, session):
    client = connect(ttl=10, stale_while_revalidate=20)
    await text(client, origin())
    now.advance(15)
    origin.gate.clear()
    assert await outcome(client, origin()) == "hit; ttl=-6; detail=stale-while-revalidate"
    assert await text(client, origin()) == "1"
    origin.gate.set()
    await until(lambda: not session.cache.flights.here().running)
    assert [await text(client, origin()), origin.count()] == ["2", 2]
    now.advance(31)
    assert await text(client, origin()) == "3"


async def test_http_freshness(origin, connect, now):
    client = connect(freshness="http", stale_if_error=100)
    origin.reply(Cache_Control="max-age=100", Age="40", Connection="X-Hop", X_Hop="1")
    await text(client, origin())
    now.advance(50)
    async with client.get(origin()) as response:
        assert (response.headers["Age"], "X-Hop" in response.headers) == ("90", False)
    now.advance(11)
    assert await text(client, origin(), headers={"Cache-Control": "max-stale=5"}) == "1"
    assert await text(client, origin()) == "2"


@pytest.mark.parametrize(
    ("directive", "page"),
    [
        ("max-age=30", "1"),
        ("max-age=10", "2"),
        ("min-fresh=70", "1"),
        ("min-fresh=90", "2"),
        ("no-cache", "2"),
        ("only-if-cached", "1"),
    ],
)
async def test_request_directives(origin, connect, now, directive, page):
    client, headers = connect(freshness="http"), {"Cache-Control": directive}
    origin.reply(Cache_Control="max-age=100")
    await text(client, origin())
    now.advance(20)
    assert await text(client, origin(), headers=headers) == page
    async with client.get(origin("/new"), headers=headers) as response:
        assert response.status == (504 if directive == "only-if-cached" else 200)


@pytest.mark.parametrize("directive", ["must-revalidate", "no-cache"])
async def test_some_responses_are_never_served_stale(origin, connect, now, directive):
    client = connect(freshness="http", stale_if_error=100, stale_while_revalidate=100)
    origin.reply(Cache_Control=f"max-age=10, {directive}")
    await text(client, origin())
    origin.reply(status=503, body=b"down")
    now.advance(11)
    assert await text(client, origin()) == "down"
    assert await text(client, origin(), headers={"Cache-Control": "max-stale"}) == "down"


@pytest.mark.parametrize(
    ("options", "session_ttl", "second"),
    [
        ({}, None, "2"),
        ({"ttl": 600}, None, "1"),
        ({}, 600, "1"),
        ({"freshness": "http"}, 600, "2"),
        ({"freshness": "session"}, None, "1"),
        ({"ttl": lambda url: None}, 600, "2"),
    ],
)
async def test_who_decides_what_is_fresh(origin, connect, options, session_ttl, second):
    origin.reply(Cache_Control="no-cache")
    origin.reply("/long", Cache_Control="max-age=60")
    async with Session(ttl=session_ttl):
        client = connect(**{"freshness": None} | options)
        assert await origin.together(text(client, origin()), text(client, origin())) == ["1", "1"]
        assert await text(client, origin()) == second
        assert [await text(client, origin("/long")) for _ in "12"] == ["1", "1"]


async def test_ttl_may_be_a_function_of_the_url(origin, connect, now):
    lifetimes = {"/never": 0, "/short": timedelta(seconds=10), "/long": 100, "/origin": None}
    client = connect(freshness=None, ttl=lambda url: lifetimes.get(url.path, "soon"))
    origin.reply("/origin", Cache_Control="max-age=30")
    rounds = []
    for step in (0, 5, 15, 15):
        now.advance(step)
        rounds.append("".join([await text(client, origin(path)) for path in lifetimes]))
    assert rounds == ["1111", "2111", "3211", "4312"]
    with pytest.raises(TypeError, match="what ttl returns"):
        await text(client, origin("/other"))


async def test_a_requests_own_limits_count_under_a_ttl_and_a_hit_has_its_age(origin, client, now):
    await text(client, origin())
    now.advance(20)
    async with client.get(origin(), headers={"Cache-Control": "only-if-cached"}) as response:
        assert (response.status, int(response.headers["Age"]) // 10) == (200, 2)
    async with client.get(origin("/new"), headers={"Cache-Control": "only-if-cached"}) as response:
        assert (response.status, origin.count("/new")) == (504, 0)
    asks = [{"Cache-Control": f"max-age={seconds}"} for seconds in (30, 10)]
    assert [await text(client, origin(), headers=it) for it in asks] == ["1", "2"]


@pytest.mark.parametrize(("tag", "page"), [('"v2"', "new"), ('W/"v1"', "old"), ('"v1"', "old")])
async def test_a_304_for_another_version_renews_nothing(origin, client, now, tag, page):
    origin.reply(body=b"old", ETag='"v1"')
    await text(client, origin())

    async def changed(request):
        status = 304 if "If-None-Match" in request.headers else 200
        return web.Response(
            status=status, body=None if status == 304 else b"new", headers={"ETag": tag}
        )

    origin.handlers["/"] = changed
    now.advance(601)
    assert [await text(client, origin()) for _ in "12"] == [page] * 2
