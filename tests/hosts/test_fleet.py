"""The rate and the pauses of workers that share a store."""

import asyncio
import time
from functools import partial

import pytest
from aiohttp import ClientTimeout

from fetchcache import Session
from fetchcache.http import HostPausedError, Politeness
from fetchcache.stores.tier import StoreTier
from tests import servers
from tests.helpers import needs_redis, spawn
from tests.hosts.helpers import needs_nginx, order, pages, script, status, statuses, written
from tests.hosts.limited import limited_nginx
from tests.hosts.worker import run_fleet

SHORT = ClientTimeout(total=20)


@pytest.fixture
async def worker(connect, job):
    sessions = []

    def worker(store, job=job, **options):
        sessions.append(Session(job, store=store, ttl=600))
        return connect(session=sessions[-1], **options)

    yield worker
    for session in sessions:
        await session.aclose()


async def test_a_pause_holds_for_every_worker_with_that_token(origin, worker, store):
    ann = {"headers": {"Authorization": "Bearer ann"}, "timeout": SHORT}
    script(origin, (429, {"Retry-After": "100"}))
    first = worker(store)
    assert await status(first, origin(), **ann) == 429
    assert await status(first, origin("/bob")) == 200  # after which the store has heard
    for options in ({}, {"politeness": Politeness(rate=100)}):
        with pytest.raises(HostPausedError, match="asked for a pause"):
            await status(worker(store, **options), origin("/other"), **ann)
    assert await status(worker(store), origin("/anonymous")) == 200
    assert await status(worker(store, job="another"), origin("/other"), **ann) == 200


async def test_a_pause_holds_a_turn_that_was_already_booked(origin, worker, store):
    polite, origin_is_busy = Politeness(rate=1), (503, {"Retry-After": "100"})
    script(origin, origin_is_busy, path="/busy")
    client = worker(store, politeness=polite)
    await status(client, origin("/first"))
    booked = await spawn(status(client, origin(), timeout=SHORT))
    await status(worker(store), origin("/busy"))
    with pytest.raises(HostPausedError):
        await booked


async def test_a_turn_taken_by_one_worker_is_gone_for_the_others(origin, worker, store):
    first, second = (worker(store, politeness=Politeness(rate=0.01)) for _ in range(2))
    await status(first, origin())
    with pytest.raises(HostPausedError, match="next turn"):
        await status(second, origin("/next"), timeout=SHORT)


async def test_a_cancelled_waiters_booking_goes_to_the_next(origin, worker, sqlite_url, now):
    client = worker(sqlite_url, politeness=Politeness(rate=0.02))
    urls = pages(origin, 3)
    await status(client, urls[0])
    calls = [await spawn(status(client, url)) for url in urls[1:]]
    await asyncio.sleep(0.2)
    calls[0].cancel()
    now.advance(50)
    async with asyncio.timeout(10):
        await calls[1]
    assert order(origin) == [0, 2]


async def test_with_the_store_down_each_worker_keeps_the_rate(origin, worker):
    needs_redis()
    with servers.redis() as (port, _):
        client = worker(f"redis://127.0.0.1:{port}", politeness=Politeness(rate=20))
        await status(client, origin("/first"))
    times = written(client)
    assert await statuses(client, pages(origin, 8)) == [200] * 8
    assert times[-1] - times[0] >= 0.8 * 7 / 20


@pytest.mark.parametrize("trouble", ["a distant store", "a busy loop"])
async def test_a_worker_that_is_always_late_still_gets_its_turns(
    origin, worker, sqlite_url, monkeypatch, trouble
):
    loop, turn = asyncio.get_running_loop(), StoreTier.turn

    def distant(*args, **kwargs):
        late = loop.create_future()
        pass_on = partial(loop.call_later, 0.08, late.set_result)
        turn(*args, **kwargs).add_done_callback(lambda reply: pass_on(reply.result()))
        return late

    client = worker(sqlite_url, politeness=Politeness(rate=5))
    calls = asyncio.ensure_future(statuses(client, pages(origin, 3), timeout=SHORT))
    if trouble == "a distant store":
        monkeypatch.setattr(StoreTier, "turn", distant)
    while trouble == "a busy loop" and not calls.done():
        time.sleep(0.02)
        await asyncio.sleep(0)
    assert await calls == [200] * 3


@needs_nginx
@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_processes_together_stay_under_a_limit(request, kind):
    with limited_nginx(25, burst=4) as site:
        run_fleet(4, request.getfixturevalue(f"{kind}_url"), site.base, 20, 10)
        assert (len(site.times(served=True)), site.times(served=False)) == (40, [])
