"""RFC 9309 on a wrapped client."""

import asyncio

import aiohttp
import pytest
from aiohttp import ClientTimeout, web

from fetchcache import Session
from fetchcache.documents import fetch_document
from fetchcache.http import HostPausedError, Politeness, RobotsError, robots
from tests import servers
from tests.helpers import spawn
from tests.hosts.helpers import pages, script, status, statuses
from tests.origin import Origin

RULES = b"User-agent: *\nAllow: /\nDisallow: /private\n"
POLITE = Politeness(robots="my-bot")


@pytest.fixture
async def client(connect, gate):
    return connect(politeness=POLITE)


async def is_allowed(client, url):
    try:
        await status(client, url)
    except RobotsError:
        return False
    return True


@pytest.mark.parametrize(
    ("rules", "allowed", "forbidden"),
    [
        (RULES, "/public", "/private/a"),
        (b"\xef\xbb\xbfuser-agent: *\r\n\r\nDISALLOW: /a # why\r\n", "/b", "/a"),
        (b"User-agent: *\nDisallow: /\nUser-agent: MY-BOT\nDisallow: /a", "/b", "/a"),
        (b"User-agent: my\nUser-agent: bot\nDisallow: /b\n" + RULES, "/b", "/private"),
        (b"User-agent: my-bot/2.1 # us\rDisallow: /b\r" + RULES, "/private", "/b"),
        (b"User-agent: *\nDisallow: /" + b"*a" * 30 + b"b", "/" + "a" * 99, "/" + "a" * 99 + "b"),
        (b"User-agent: *\nDisallow: /*.pdf$", "/a.pdf?x", "/a/b.pdf"),
        (b"User-agent: *\nDisallow: /a\nAllow: /a/b", "/a/b", "/a/c"),
        (b"User-agent: *\nDisallow: /*?s=", "/a", "/a?s=1"),
        ("User-agent: *\nDisallow: /é".encode() + b"\n\xff", "/e", "/%C3%A9"),
        (b"User-agent: *\nDisallow: /", "/robots.txt", "/"),
        (b"#" * 500 * 1024 + b"\n" + RULES + b"#" * 10**6 + b"\nDisallow: /a", "/a", "/private"),
    ],
    ids=range(12),
)
async def test_rules(origin, client, rules, allowed, forbidden):
    origin.reply("/robots.txt", body=rules)
    assert not await is_allowed(client, origin(forbidden))
    assert [request.path for request in origin.requests] == ["/robots.txt"]
    assert await is_allowed(client, origin(allowed))


async def test_the_error_is_a_client_error_with_no_credential(origin, client):
    origin.reply("/robots.txt", body=RULES)
    with pytest.raises(aiohttp.ClientError, match=r"forbids my-bot to fetch .*/private") as caught:
        await client.post(origin("/private?api_key=hunter2"), headers={"Authorization": "hunter2"})
    assert "hunter2" not in repr(caught.value) + repr(origin.requests[0].headers)


@pytest.mark.parametrize("headers", [{}, {"Cache_Control": "no-store"}])
async def test_it_is_fetched_once_and_again_after_a_day(origin, connect, now, session, headers):
    client = connect(politeness=POLITE, ttl=10**9)
    origin.reply("/robots.txt", body=RULES, **headers)
    assert await statuses(client, pages(origin, 50)) == [200] * 50
    assert (origin.count("/robots.txt"), session.stats.hits) == (1, 0)
    origin.reply("/robots.txt", body=b"User-agent: *\nDisallow: /")
    now.advance(86_000)
    assert await is_allowed(client, pages(origin, 1)[0])
    now.advance(500)
    assert not await is_allowed(client, pages(origin, 1)[0])


async def test_workers_share_it_through_a_store(origin, connect, sqlite_url, job):
    origin.reply("/robots.txt", body=RULES)
    for _ in range(2):
        async with Session(job, store=sqlite_url, ttl=600):
            assert not await is_allowed(connect(politeness=POLITE), origin("/private"))
    assert origin.count("/robots.txt") == 1


async def test_every_hop_is_checked_against_its_own_origin(origin, client, aiohttp_raw_server):
    other = await Origin().start(aiohttp_raw_server)
    other.reply("/robots.txt", body=RULES)
    origin.reply("/robots.txt", 404)
    origin.reply("/private", 301, Location=other("/private"))
    for _ in range(2):
        assert not await is_allowed(client, origin("/private"))
    with pytest.raises(RobotsError):
        await fetch_document(client, origin("/private"))
    assert [request.path for request in other.requests] == ["/robots.txt"]


async def test_what_another_client_cached_is_forbidden_all_the_same(origin, client, connect):
    origin.reply("/robots.txt", body=RULES)
    assert await is_allowed(connect(), origin("/private"))
    assert not await is_allowed(client, origin("/private"))


@pytest.mark.parametrize(
    ("code", "allowed"), [(401, True), (403, True), (404, True), (429, False), (500, False)]
)
async def test_a_file_that_cannot_be_had(origin, client, code, allowed):
    origin.reply("/robots.txt", code, b"User-agent: *\nDisallow: /")
    assert [await is_allowed(client, origin()) for _ in range(2)] == [allowed] * 2
    assert origin.count("/robots.txt") == (1 if allowed else 3)


async def test_an_outage_forbids_for_a_while_unless_the_old_rules_are_known(origin, client, now):
    script(origin, 500, 500, 500, 200, *[500] * 3, path="/robots.txt")
    with pytest.raises(RobotsError, match=r"can't be read \(HTTP 500\)"):
        await status(client, origin())
    for seconds in (31, 90_000):
        now.advance(seconds)
        assert await is_allowed(client, origin())
    assert origin.count("/robots.txt") == 7


async def test_a_host_that_is_down(client):
    with pytest.raises(RobotsError, match="ClientConnectorError"):
        await status(client, f"http://127.0.0.1:{servers.free_port()}/")


async def test_its_redirects_are_followed_and_a_loop_means_no_rules(origin, connect):
    origin.reply("/robots.txt", 302, Location="/private/rules")
    origin.reply("/private/rules", body=RULES)
    async with Session():
        assert not await is_allowed(connect(politeness=POLITE), origin("/private"))
    origin.reply("/private/rules", 302, Location="/robots.txt")
    async with Session():
        assert await is_allowed(connect(politeness=POLITE), origin("/private"))


async def test_an_endless_file_is_cut_off(origin, client):
    @origin.route("/robots.txt")
    async def endless(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(RULES)
        for _ in range(2000):
            await response.write(b"# padding\n" * 1000)
        await asyncio.Event().wait()

    assert not await is_allowed(client, origin("/private"))


@pytest.mark.parametrize(("delay", "rate"), [(100, 1000), (0.001, 0.01)])
async def test_the_slower_of_crawl_delay_and_rate_holds(origin, connect, now, gate, delay, rate):
    client = connect(politeness=Politeness(rate=rate, robots="my-bot"))
    origin.reply("/robots.txt", body=f"User-agent: *\nCrawl-delay: {delay}".encode())
    first = await spawn(status(client, origin()))
    await origin.saw(1, "/robots.txt")
    now.advance(100)
    await first
    with pytest.raises(HostPausedError):
        await status(client, origin("/next"), timeout=ClientTimeout(total=20))


async def test_the_first_callers_end_fails_nobody_else(origin, client):
    origin.reply("/robots.txt", body=RULES)
    origin.gate.clear()
    first, second = [await spawn(status(client, url)) for url in pages(origin, 2)]
    first.cancel()
    origin.gate.set()
    assert (await second, origin.count("/robots.txt")) == (200, 1)


async def test_it_goes_as_the_hop_would(origin, client):
    await status(client, "http://site.invalid/a", proxy=origin(), headers={"User-Agent": "my-bot"})
    sent = [(it.host, it.path, it.headers["User-Agent"]) for it in origin.requests]
    assert sent == [("site.invalid", "/robots.txt", "my-bot"), ("site.invalid", "/a", "my-bot")]


def test_the_table_of_rules_is_bounded():
    known = Session().part(robots.KnownRules)
    for number in range(40):
        known.add(str(number), robots.Rules(b"#" * 500_000))
    assert known.fresh("0") is None
    assert known.fresh("39") is not None
