"""A caller's own ttl holds, whoever wrote the entry and however the caller comes by it."""

import asyncio
from math import inf
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fetchcache import Session, cached_artifact
from fetchcache.core.freshness import FRESH, Limits, judge
from fetchcache.core.key import CacheKey
from fetchcache.stores.tier import FlightLease
from fetchcache.support import clock
from tests.helpers import Gated, counting, spawn, until

# Quarters are exact as floats, so many examples fall on a boundary.
spans = st.integers(1, 12).map(lambda quarters: quarters / 4)
ttls = st.none() | spans | st.just(inf)


def finish(call):
    """The result of a call that never suspends."""
    with pytest.raises(StopIteration) as end:
        call.send(None)
    return end.value.value


@settings(max_examples=1_000)
@given(
    writer=ttls,
    reader=ttls,
    session_ttl=ttls,
    age=st.just(0.0) | spans,
    trust=st.none() | spans,
    key=st.sampled_from([str, lambda name: (name, 1)]),
)
def test_the_inlined_hit_is_a_hit_exactly_where_judge_says_fresh(
    writer, reader, session_ttl, age, trust, key
):
    time, session = SimpleNamespace(now=100.0), Session(ttl=session_ttl)
    cache = session.cache

    @cached_artifact(key=key, namespace="n", ttl=reader)
    async def read(name): ...

    async def engine(*args):
        return "left to the engine"

    with mock.patch.object(clock, "monotonic", lambda: time.now), session.use():
        finish(session.put(key("a"), "hit", namespace="n", ttl=writer))
        record, cache.get = cache.memory.get(CacheKey("n", key("a"))), engine
        if trust is not None and session_ttl is not None:  # a store needs the session's ttl
            cache.trusted_until = time.now + trust
        time.now += age
        is_hit = finish(read("a")) == "hit"
    is_fresh = judge(record, Limits(reader or session_ttl or inf), time.now) is FRESH
    assert is_hit == (is_fresh and time.now < cache.trusted_until) or (
        # An entry with no lifetime needs no clock, so a reader with a ttl goes the long way.
        is_fresh and record.expires is None and reader is not None
    )
    assert session.stats.hits == is_hit


def strict():
    return counting(lambda name: "new", namespace="n", ttl=0.1)


@pytest.mark.parametrize("ttl", [None, 100])
async def test_a_short_ttl_refuses_anothers_older_value_in_memory(now, ttl, session):
    await counting(lambda name: "old", namespace="n", ttl=ttl)("a")
    now.advance(0.2)
    assert (await strict().entry("a"), await strict()("a")) == (None, "new")


@pytest.mark.parametrize("joins", [False, True])
async def test_and_from_a_store_even_by_joining_anothers_read(store, job, joins):
    lenient = counting(lambda name: "old", namespace="n")
    async with Session(job, store=store, ttl=100):
        await lenient("a")
    await asyncio.sleep(0.15)  # a store goes by its own clock
    async with Session(job, store=store, ttl=100) as session:
        calls = [lenient("a"), strict()("a")] if joins else [strict()("a")]
        assert await asyncio.gather(*calls) == ["old"] * joins + ["new"]
        assert session.stats.coalesced == joins


async def test_and_from_a_flight_that_a_slow_store_held_up(now, sqlite_url, monkeypatch):
    fill = FlightLease.fill

    async def slowly(self, record):
        written = await fill(self, record)
        if record.value == "old":
            await asyncio.sleep(0.15)
        return written

    monkeypatch.setattr(FlightLease, "fill", slowly)
    lenient = Gated(namespace="n")
    async with Session("job", store=sqlite_url, ttl=100):
        leader = asyncio.create_task(lenient.fetch("a"))
        await until(lambda: lenient.calls)
        joiner = await spawn(strict()("a"))
        await lenient.finish("old")
        assert (await leader, await joiner) == ("old", "new")


async def test_and_from_a_flight_whose_waiters_woke_late(now, session):
    lenient = Gated(namespace="n")
    leader = await spawn(lenient.fetch("a"))
    joiner = await spawn(strict()("a"))
    (flight,) = session.cache.flights.here().running
    next(iter(flight.waiters)).add_done_callback(lambda _: now.advance(0.2))
    await lenient.finish("old")
    assert (await leader, await joiner) == ("old", "new")
