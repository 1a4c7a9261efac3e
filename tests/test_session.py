import asyncio
import gc
import random
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from fetchcache import Session, SessionClosedError
from tests.helpers import Gated, check_invariants, counting, settle, spawn


async def test_get_put_invalidate(session):
    value = ["v"]
    await session.put(("k", 1), value, claims=2)
    value.append("changed")
    entry = await session.get(("k", 1))
    assert (entry.key, entry.value, entry.claims) == (("k", 1), ["v"], 2)
    assert await session.get(("k", 1), namespace="other") is None
    with pytest.raises(AttributeError):
        entry.value = 1
    await session.invalidate(("k", 1))
    assert await session.get(("k", 1)) is None
    assert (session.stats.hits, session.stats.misses, session.stats.claims) == (1, 2, 2)


async def test_sessions_never_see_each_other():
    fetch = counting()

    async def job():
        async with Session():
            await fetch("a"), await fetch("a")
            async with Session():
                await fetch("a")
            await fetch("a")

    await asyncio.gather(job(), job())
    assert len(fetch.calls) == 4


async def test_without_a_session_calls_run_uncached_with_one_log_line(caplog):
    fetch = counting()
    async with Session() as closed:
        outliving = asyncio.create_task(fetch("a"))
    await outliving, await fetch("a"), await fetch("a")
    assert len(fetch.calls) == 3
    assert ["async with Session()" in line for line in caplog.messages] == [True]
    with pytest.raises(SessionClosedError):
        await closed.get("a")
    with pytest.raises(SessionClosedError), closed.use():
        pass


def test_a_long_lived_session_spans_loops():
    session, fetch, gated = Session(), counting(), Gated()

    async def run():
        await spawn(gated.fetch("abandoned"))
        return await fetch("a")

    with session.use():
        assert [asyncio.run(run()) for _ in range(3)] == ["a"] * 3
    assert (fetch.calls, len(gated.calls)) == (["a"], 3)
    assert len(session.cache.flights.tables) == 1


def test_threads_get_right_values():
    session, fetch = Session(max_bytes=20_000), counting(lambda name: [name])

    async def worker(rng):
        for _ in range(300):
            name = str(rng.randrange(100))
            assert await fetch(name) == [name]
            if rng.random() < 0.05:
                await fetch.invalidate(name)

    async def run(seed):
        with session.use():
            await asyncio.gather(*(worker(random.Random(seed + n)) for n in range(10)))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda seed: asyncio.run(run(seed)), (0, 100, 200)))
    assert session.stats.hits > 0


async def test_closing_reaches_a_waiter_on_another_thread():
    session, gated = Session(), Gated()
    with session.use():
        waiter = asyncio.create_task(asyncio.to_thread(asyncio.run, gated.fetch("a")))
    while not gated.calls:
        await asyncio.sleep(0.001)
    await session.aclose()
    with pytest.raises(SessionClosedError):
        await waiter


async def test_stats_and_events():
    events = []
    fetch = counting(lambda name: "x" * 1000 if name else 1 / 0, namespace="n")
    async with Session(max_bytes=2000, on_event=events.append) as session:
        await asyncio.gather(fetch("a"), fetch("a"))
        await fetch("a"), await fetch("a"), await fetch("b")
        with pytest.raises(ZeroDivisionError):
            await fetch("")
        stats = session.stats
    assert [(event.kind, event.key) for event in events] == [
        ("miss", "a"), ("join", "a"), ("hit", "a"), ("hit", "a"),
        ("miss", "b"), ("eviction", "a"), ("miss", ""), ("error", ""),
    ]  # fmt: skip
    assert (events[-1].namespace, events[-1].error) == ("n", "ZeroDivisionError")
    assert (stats.entries, stats.bytes_saved) == (1, 3000)
    assert stats.seconds_saved > 0
    assert str(stats).startswith("2 hits, 1 coalesced, 3 misses, 1 errors, 1 evictions; saved 3.0")
    for record in (stats, events[0]):
        with pytest.raises(AttributeError):
            record.hits = 0


async def test_hits_are_counted_exactly_across_snapshots_and_removal(session):
    fetch = counting()
    for round in range(1, 4):
        for _ in range(6):
            await fetch("abcd")
        await fetch.invalidate("abcd")
        assert (session.stats.hits, session.stats.bytes_saved) == (5 * round, 20 * round)


async def test_a_hook_that_raises_fails_no_call(caplog):
    fetch = counting()
    async with Session(on_event=lambda event: 1 / 0):
        assert [await fetch("a"), await fetch("a")] == ["a", "a"]
    assert len(caplog.messages) == 1


async def test_a_value_over_the_budget_is_returned_and_flushes_nothing():
    fetch = counting(lambda name: [name * 1000])
    async with Session(max_bytes=10_000) as session:
        await fetch("a")
        assert await fetch("too large!") == ["too large!" * 1000]
        assert (session.stats.entries, session.stats.evictions) == (1, 0)
        assert await fetch.entry("a")


async def test_eviction_is_by_recency():
    fetch = counting(lambda name: "x" * 1000)
    async with Session(max_bytes=1_000_000) as session:
        for number in range(5_000):
            await fetch(str(number)), await fetch("hot"), await fetch(str(max(0, number - 300)))
        check_invariants(session)
        assert session.stats.evictions > 4_000
    assert fetch.calls.count("hot") == 1
    assert len(fetch.calls) < 5_500  # nine in ten second visits hit, though few pages fit


async def test_real_memory_stays_within_the_budget():
    async with Session(max_bytes=1_000_000) as session:
        tracemalloc.start()
        for number in range(10_000):
            await session.put(f"{number:0>100}", {"n": [number] * 5}, ttl=100 + number)
            await session.put((number, "é"), None)
        await settle()
        gc.collect()
        used, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert 500_000 < used < 1_100_000


async def test_a_removed_value_is_freed(session):
    class Value: ...

    fetch = counting(lambda name: Value(), copy=False)
    watched = weakref.ref(await fetch("a"))
    await fetch("a"), await fetch.invalidate("a"), await settle()
    assert watched() is None


@pytest.mark.parametrize(
    "options",
    [{"max_bytes": -1}, {"ttl": 0}, {"id": ""}, {"journal": True}, {"on_event": asyncio.sleep}],
)
def test_bad_options(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        Session(**options)
