"""The rate and the concurrency that a user sets."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import pytest
from aiohttp import ClientTimeout, web

from fetchcache import Session
from fetchcache.documents import fetch_document
from fetchcache.http import CacheMiddleware, HostPausedError, Politeness, wrap
from tests.helpers import settle, spawn, until
from tests.hosts.helpers import gaps, order, pages, script, status, statuses, written
from tests.origin import Origin

pytestmark = pytest.mark.usefixtures("gate")


async def test_a_rate_spaces_requests_in_order(origin, connect):
    client = connect(politeness=Politeness(rate=40))
    times = written(client)
    assert await statuses(client, pages(origin, 12)) == [200] * 12
    assert order(origin) == list(range(12))
    assert times[-1] - times[0] >= 0.8 * 11 / 40


async def test_requests_held_up_by_the_pool_do_not_bunch(origin, connect, gate):
    connector = aiohttp.TCPConnector(limit=1)
    client = connect(aiohttp.ClientSession(connector=connector), politeness=Politeness(rate=20))
    times = written(client)
    origin.gate.clear()
    calls = await spawn(statuses(client, pages(origin, 6)))
    await until(lambda: origin.count() and not any(it.waiting for it in gate.hosts.values()))
    origin.gate.set()
    assert await calls == [200] * 6
    assert sum(gaps(times)[1:]) >= 0.7 * 4 / 20


async def test_retries_and_redirects_take_turns_but_hits_and_joins_do_not(origin, connect, now):
    client = connect(politeness=Politeness(rate=0.02))
    script(origin, 500, (301, {"Location": "/end"}))
    calls = await spawn(statuses(client, [origin()] * 5))
    for sent in (1, 2):
        await until(lambda sent=sent: len(origin.requests) == sent)
        await asyncio.sleep(0.1)
        assert len(origin.requests) == sent
        now.advance(50)
    assert await calls == [200] * 5
    assert await status(client, origin(), timeout=ClientTimeout(total=10)) == 200
    assert len(origin.requests) == 3


async def test_a_cancelled_waiter_wastes_no_turn(origin, connect, now):
    client = connect(politeness=Politeness(rate=0.02))
    calls = [await spawn(status(client, url)) for url in pages(origin, 5)]
    await calls[0]
    for call in calls[1:4]:
        call.cancel()
    now.advance(50)
    async with asyncio.timeout(10):
        await calls[4]
    assert order(origin) == [0, 4]


async def test_a_line_longer_than_the_timeout_is_refused_at_once(origin, connect, now):
    client = connect(politeness=Politeness(rate=0.1))
    timeout = ClientTimeout(total=25)
    calls = [await spawn(status(client, url, timeout=timeout)) for url in pages(origin, 6)]
    assert [call.done() for call in calls[1:]] == [False, False, True, True, True]
    for call in calls[3:]:
        with pytest.raises(HostPausedError, match=r"next turn at 127\.0\.0\.1"):
            await call
    for call in calls[:3]:
        assert await call == 200
        now.advance(10)


async def test_a_timeout_spent_in_line_names_the_host(origin, connect):
    client = connect(politeness=Politeness(concurrency=1))
    origin.gate.clear()
    first = await spawn(status(client, origin()))
    timeout = ClientTimeout(total=0.3, ceil_threshold=0.1)  # aiohttp's own timer then fires later
    with pytest.raises(HostPausedError, match=r"waiting for a turn at 127\.0\.0\.1"):
        await status(client, origin("/next"), timeout=timeout)
    origin.gate.set()
    await first


@pytest.mark.parametrize("headers", [{}, {"Cache_Control": "no-store"}])
@pytest.mark.parametrize("ending", ["read", "close"])
async def test_concurrency_counts_a_body_until_it_ends(origin, connect, headers, ending):
    client, rest = connect(politeness=Politeness(concurrency=2)), asyncio.Event()
    origin.stream(b"a", rest, b"b", **headers)
    responses = [await client.get(url) for url in pages(origin, 2)]
    third = await spawn(status(client, origin("/third")))
    await asyncio.sleep(0.05)
    assert origin.count("/third") == 0
    if ending == "close":
        responses[0].close()
        assert await third == 200
    rest.set()
    assert (await third, await responses[1].read()) == (200, b"ab")
    responses[0].release()


async def test_errors_and_cancellations_give_their_slots_back(origin, connect):
    client = connect(politeness=Politeness(concurrency=1))
    origin.stream(b"a", None, path="/cut")
    origin.gate.clear()
    calls = [await spawn(status(client, url)) for url in pages(origin, 3)]
    await origin.saw(1)
    for call in calls:
        call.cancel()
    origin.gate.set()
    cut, whole = await statuses(client, [origin("/cut"), origin("/whole")])
    assert (type(cut), whole) == (aiohttp.ClientPayloadError, 200)


async def test_a_slow_host_holds_up_no_other(origin, connect, aiohttp_raw_server):
    other = await Origin().start(aiohttp_raw_server)
    slow = {origin.base.removeprefix("http://"): Politeness(rate=0.1)}
    client = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=2))
    connect(client, politeness=Politeness(concurrency=2, hosts=slow))
    calls = await spawn(statuses(client, pages(origin, 20)))
    assert await statuses(client, pages(other, 20)) == [200] * 20
    assert origin.count() == 1
    calls.cancel()
    await settle()


def test_hosts_override_by_name():
    hosts = {
        "API.Example.org.": Politeness(rate=9),
        "api.example.org:8080": Politeness(concurrency=1),
        "bücher.example": Politeness(robots="other"),
        "::1": Politeness(),
    }
    default = Politeness(2, 4, "bot", hosts)
    assert default.for_host("api.example.org", 443) == Politeness(9, 4, "bot")
    assert default.for_host("api.example.org.", 8080) == Politeness(2, 1, "bot")
    assert default.for_host("xn--bcher-kva.example", 80) == Politeness(2, 4, "other")
    assert default.for_host("::1", 80) == Politeness()
    assert default.for_host("example.org", 80) is default


@pytest.mark.parametrize(
    "options",
    [
        *({"rate": rate} for rate in (0, -1, float("nan"), "2", True)),
        *({"concurrency": count} for count in (0, 1.5)),
        *({"robots": token} for token in (True, "", "bot/1.0 (+https://example.org)")),
        *({"hosts": {name: Politeness()}} for name in ("https://a.org", "*.a.org", "", "a:b", 1)),
        {"hosts": ["a.org"]},
        {"hosts": {"a.org": 2}},
        {"hosts": {"a.org": Politeness(hosts={"b.org": Politeness()})}},
    ],
    ids=repr,
)
def test_bad_politeness(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        Politeness(**options)


@pytest.mark.parametrize(
    "options", [{"politeness": 2}, {"inner": print}, {"inner": [1]}, {"inner": [CacheMiddleware()]}]
)
def test_bad_options(options):
    with pytest.raises(TypeError, match=next(iter(options))):
        CacheMiddleware(**options)


async def test_fetch_document_uses_its_clients_gate(origin, connect):
    client = aiohttp.ClientSession(timeout=ClientTimeout(total=20))
    connect(client, politeness=Politeness(rate=0.01))
    await status(client, origin())
    with pytest.raises(HostPausedError):
        await fetch_document(client, origin("/page"))


async def test_threads_share_one_hosts_limits(origin):
    session, polite = Session(), Politeness(rate=400, concurrency=2)
    barrier, now_open, most_open = threading.Barrier(4), 0, 0

    @origin.route()
    async def slow(request):
        nonlocal now_open, most_open
        most_open = max(most_open, now_open := now_open + 1)
        await asyncio.sleep(0.005)
        now_open -= 1
        return web.Response()

    async def crawl(thread):
        barrier.wait()
        async with wrap(aiohttp.ClientSession(), session=session, politeness=polite) as client:
            return await statuses(client, [f"{url}&thread={thread}" for url in pages(origin, 25)])

    with ThreadPoolExecutor(4) as pool:
        runs = [asyncio.wrap_future(pool.submit(asyncio.run, crawl(n))) for n in range(4)]
        assert await asyncio.gather(*runs) == [[200] * 25] * 4
    assert most_open <= 2
