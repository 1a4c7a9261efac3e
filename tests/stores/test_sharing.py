"""Several sessions with one id stand in for workers here; test_workers has real processes."""

import asyncio
import math
import os
import time

import aiohttp
import anyio
import pytest

from fetchcache import Session, SessionClosedError, UnstorableError, cached_artifact
from fetchcache.stores import sweep
from tests.helpers import Gated, check_invariants, counting, until
from tests.origin import outcome, text
from tests.stores.helpers import is_waiting, start


async def test_entries_are_shared_by_id(worker, job):
    fetch = counting(namespace="n", claims=len)
    first, second = worker(), worker()
    assert [await start(session, fetch("abc")) for session in (first, second)] == ["abc"] * 2
    assert (len(fetch.calls), second.stats.hits, second.stats.claims) == (1, 1, 0)
    assert (await worker().get("abc", namespace="n")).claims == 3
    await start(worker(job + "x"), fetch("abc"))
    assert len(fetch.calls) == 2
    check_invariants(second, idle=True)


async def test_a_waiter_gets_the_holders_value(worker):
    gated = Gated(namespace="n")
    callers = [start(worker(), gated.fetch("a")) for _ in range(4)]
    await until(lambda: gated.calls)
    await asyncio.sleep(0.1)
    await gated.finish("value")
    assert (await asyncio.gather(*callers), len(gated.calls)) == (["value"] * 4, 1)


@pytest.mark.parametrize(("how", "then"), [("fail", 4), ("cancel", 2)])
async def test_after_a_failure_all_go_at_once_but_after_a_cancel_one_does(worker, how, then):
    gated, others = Gated(namespace="n"), [worker() for _ in range(3)]
    holder = start(worker(), gated.fetch("a"))
    await until(lambda: gated.calls)
    waiters = [start(session, gated.fetch("a")) for session in others]
    await until(lambda: all(map(is_waiting, others)))
    await gated.finish(OSError()) if how == "fail" else holder.cancel()
    await until(lambda: len(gated.calls) == then)
    for call in gated.calls[1:]:
        call.set_result("value")
    assert await asyncio.gather(*waiters) == ["value"] * 3
    assert await start(worker(), gated.fetch("a")) == "value"
    assert len(gated.calls) == then
    await asyncio.gather(holder, return_exceptions=True)


async def test_invalidation_voids_a_fill_in_flight(worker):
    gated, holder = Gated(namespace="n"), worker()
    caller = start(holder, gated.fetch("a"))
    await until(lambda: gated.calls)
    await start(worker(), gated.fetch.invalidate("a"))
    await gated.finish("old")
    assert await caller == "old"
    assert [await it.get("a", namespace="n") for it in (holder, worker())] == [None, None]


@pytest.mark.parametrize("how", ["invalidate", "refresh", "put", "clear"])
async def test_changes_reach_other_workers_memory(worker, now, how):
    state = ["old"]
    fetch = counting(lambda name: state[0], namespace="n")
    reader, writer = worker(), worker()
    await start(reader, fetch("a"))
    state[0] = "new"
    change = {
        "invalidate": lambda: fetch.invalidate("a"),
        "refresh": lambda: fetch.refresh("a"),
        "put": lambda: writer.put("a", "new", namespace="n"),
        "clear": writer.clear,
    }[how]
    await start(writer, change())
    now.advance(2.1)
    assert (await start(reader, fetch("a")), len(fetch.calls)) == ("new", 1 if how == "put" else 2)


async def test_a_copy_in_memory_ends_with_the_stored_entry(worker):
    fetch, reader = counting(namespace="n"), worker(ttl=1000)
    await start(worker(ttl=0.5), fetch("a"))
    await start(reader, fetch("a"))
    assert len(fetch.calls) == 1
    await asyncio.sleep(0.55)
    await start(reader, fetch("a"))
    await asyncio.sleep(0.02)
    await start(worker(ttl=0.01), fetch("a"))  # and a shorter ttl counts at once
    assert len(fetch.calls) == 3


async def test_stale_values_come_from_the_store(worker):
    outcomes = ["old", OSError(), "new"]

    def result(name):
        if isinstance(next := outcomes.pop(0), Exception):
            raise next
        return next

    lenient = counting(result, namespace="n", ttl=0.05, stale_if_error=50)
    eager = counting(result, namespace="n", stale_while_revalidate=50)
    await start(worker(), lenient("a"))
    await asyncio.sleep(0.06)
    assert await start(worker(), lenient("a")) == "old"
    session = worker()
    assert await start(session, eager("a")) == "old"
    await until(lambda: not session.cache.flights.here().running)
    assert await start(worker(), eager("a")) == "new"


async def test_a_value_that_no_longer_fits_is_a_miss(worker):
    @cached_artifact(key=str, namespace="n")
    async def fetch(name) -> list[int]:
        return [1]

    await worker().put("a", ["text"], namespace="n")
    assert await start(worker(), fetch("a")) == [1]
    assert (await worker().get("a", namespace="n")).value == [1]


async def test_what_cannot_be_stored_is_a_clear_error(worker):
    session = worker()
    with pytest.raises(UnstorableError, match="namespace="):
        await start(session, counting()("a"))
    with pytest.raises(UnstorableError):
        await session.put("a", math)
    assert session.stats.entries == 0


def test_a_long_lived_session_spans_loops(store, job):
    session, fetch = Session(job, store=store, ttl=100, max_bytes=0), counting(namespace="n")
    files = len(os.listdir("/dev/fd"))
    with session.use():
        assert [asyncio.run(fetch("a")) for _ in range(3)] == ["a"] * 3
    assert (fetch.calls, session.stats.store_errors) == (["a"], 0)
    assert len(os.listdir("/dev/fd")) <= files


async def test_responses_go_through_the_store(worker, connect, origin, now):
    origin.stream(b"one", b"two", X_Odd="é")
    one, two = connect(session=worker()), connect(session=worker())
    assert await origin.together(text(one, origin()), text(two, origin())) == ["onetwo"] * 2
    async with connect(session=worker()).get(origin("/?utm_id=1")) as response:
        assert response.headers["Cache-Status"] == "fetchcache; hit"
        assert (response.headers["X-Odd"], await response.text()) == ("é", "onetwo")
    private = {"headers": {"Authorization": "ann"}}
    await text(two, origin(), **private)
    await text(one, origin(), "PUT")
    now.advance(2.1)
    assert [await outcome(two, origin(), **it) for it in ({}, private)] == [
        "fwd=uri-miss; stored",
        "fwd=uri-miss; detail=credentials",
    ]


async def test_another_worker_revalidates(worker, connect, origin):
    origin.reply(body=b"page", ETag='"v"')
    await text(connect(session=worker(ttl=0.05)), origin())
    await asyncio.sleep(0.06)
    origin.reply(status=304, body=b"")
    assert await text(connect(session=worker()), origin()) == "page"
    assert origin.requests[-1].headers["If-None-Match"] == '"v"'
    assert await outcome(connect(session=worker()), origin()) == "hit"


async def test_no_secret_is_written(sqlite_url, connect, origin, tmp_path):
    origin.reply("/private", body=b"SECRET", Cache_Control="private")
    origin.reply("/mine", body=b"SECRET")
    origin.reply("/public-path", body=b"PUBLIC", Set_Cookie="id=SECRET")
    async with Session("SECRET", store=sqlite_url, ttl=100):
        client = connect(aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()))
        for name in ("Authorization", "Cookie", "X-Api-Key"):
            await text(client, origin("/mine"), headers={name: "k=SECRET"})
            assert await outcome(client, origin("/mine"), headers={name: "k=SECRET"}) == "hit"
        for path in ("/private", "/mine?token=SECRET", "/public-path"):
            await text(client, origin(path))
    written = b"".join(file.read_bytes() for file in tmp_path.glob("store.db*"))
    assert [word in written for word in (b"PUBLIC", b"SECRET", b"public-path")] == [
        True,
        False,
        True,
    ]


async def test_a_stale_response_comes_from_the_store_while_it_is_refreshed(worker, connect, origin):
    await text(connect(session=worker(ttl=0.05), stale_while_revalidate=50), origin())
    await asyncio.sleep(0.06)
    session = worker()
    client = connect(session=session, stale_while_revalidate=50)
    assert (await outcome(client, origin())).endswith("stale-while-revalidate")
    await until(lambda: not session.cache.flights.here().running)
    assert await text(connect(session=worker()), origin()) == "2"


async def test_a_value_that_happens_not_to_round_trip_stays_in_memory(worker, caplog):
    values = [{"bio": "old"}, {"bio": None}, {"bio": None}]

    @cached_artifact(key=str, namespace="n")
    async def profile(name) -> dict[str, str]:
        return values.pop(0)

    session = worker()
    with session.use():
        await profile("a")
        results = [await profile.refresh("a"), await profile("a"), await profile("b")]
    assert (results, session.stats.unstored) == ([{"bio": None}] * 3, 2)
    assert ["round-trip" in record.getMessage() for record in caplog.records] == [True]
    await session.aclose()
    assert await worker().get("a", namespace="n") is None


async def test_a_type_that_can_never_be_stored_fails_before_the_fetch(worker):
    @cached_artifact(key=str, namespace="n")
    async def fetch(name) -> "Unknown":  # noqa: F821
        pytest.fail("it was fetched")

    with pytest.raises(UnstorableError, match="return type"):
        await start(worker(), fetch("a"))


async def test_a_holder_whose_loop_was_blocked_keeps_its_value(worker, monkeypatch):
    monkeypatch.setattr("fetchcache.stores.protocol.LEASE_SECONDS", 0.01)
    fetch = counting(lambda name: time.sleep(0.05) or name, namespace="n")
    holder = worker()
    assert [await start(session, fetch("a")) for session in (holder, worker())] == ["a"] * 2
    assert (fetch.calls, holder.stats.entries) == (["a"], 1)


async def test_closing_in_a_cancelled_anyio_scope_leaves_no_task_or_lease(store, job):
    gated, before = Gated(namespace="n"), asyncio.all_tasks()
    with anyio.CancelScope() as scope:
        async with Session(job, store=store, ttl=100):
            caller = asyncio.create_task(gated.fetch("a"))
            await until(lambda: gated.calls)
            scope.cancel()
    assert (scope.cancelled_caught, asyncio.all_tasks()) == (True, before)
    assert isinstance(caller.exception(), SessionClosedError)
    async with Session(job, store=store, ttl=100) as session:
        assert (await sweep.usage(session.cache.tier.run)).leases == 0


def test_a_loop_that_starts_tasks_eagerly(store, job):
    async def main():
        # Python 3.11 has no such factory, and so runs this as usual.
        asyncio.get_running_loop().set_task_factory(getattr(asyncio, "eager_task_factory", None))
        fetch = counting(namespace="n")
        async with (
            Session(job, store=store, ttl=100) as one,
            Session(job, store=store, ttl=100) as two,
        ):
            for _ in range(2):
                calls = [start(session, fetch(name)) for name in "abc" for session in (one, two)]
                assert await asyncio.gather(*calls) == [*"aabbcc"]
                await asyncio.gather(fetch.invalidate("a"), one.clear(namespace="n"), two.clear())
        assert (len(fetch.calls), one.stats.store_errors, len(asyncio.all_tasks())) == (6, 0, 1)

    asyncio.run(main())


async def test_a_turn_is_shared_and_never_raises(worker):
    one, two = worker(), worker()
    one.cache.tier.turn("example.org", interval=100).cancel()
    await one.cache.tier.turn("example.org")
    assert (await two.cache.tier.turn("example.org", 100))[0] == pytest.approx(100, abs=30)
    await two.aclose()
    assert await two.cache.tier.turn("example.org", 100) is None
