import asyncio
import contextvars

import pytest

from fetchcache import (
    CycleError,
    FetchCancelledError,
    Session,
    SessionClosedError,
    cached_artifact,
    url_key,
)
from tests.helpers import Gated, check_invariants, counting, settle, spawn

pytestmark = pytest.mark.usefixtures("session")


async def test_ten_thousand_spellings_make_one_call(session):
    gated = Gated(key=url_key)
    spellings = [f"HTTP://Example.com:80/a/?utm_id={n}#{n}" for n in range(10_000)]
    callers = await spawn(asyncio.gather(*map(gated.fetch, spellings)))
    await gated.finish("page")
    assert await callers == ["page"] * 10_000
    assert len(gated.calls) == 1
    assert (session.stats.misses, session.stats.coalesced) == (1, 9_999)


@pytest.mark.parametrize("victim", [0, 1, 2])
@pytest.mark.parametrize("how", ["cancel", "timeout"])
async def test_one_caller_leaving_spares_the_rest(victim, how):
    gated, timeouts = Gated(), []

    async def call():
        async with asyncio.timeout(None) as timeout:
            timeouts.append(timeout)
            return await gated.fetch("a")

    callers = [await spawn(call()) for _ in range(3)]
    callers[victim].cancel() if how == "cancel" else timeouts[victim].reschedule(0)
    with pytest.raises(asyncio.CancelledError if how == "cancel" else TimeoutError):
        await callers.pop(victim)
    await gated.finish("value")
    assert await asyncio.gather(*callers) == ["value", "value"]
    assert len(gated.calls) == 1


async def test_all_leaving_stops_the_fetch(session):
    gated = Gated()
    before = asyncio.all_tasks()
    for caller in [await spawn(gated.fetch("a")) for _ in range(3)]:
        caller.cancel()
    await settle()
    assert gated.calls[0].cancelled()
    assert asyncio.all_tasks() == before
    check_invariants(session, idle=True)


@pytest.mark.parametrize("steps_before", range(1, 4))
@pytest.mark.parametrize("steps_after", range(4))
async def test_a_newcomer_right_after_a_cancel_gets_a_value(steps_before, steps_after):
    fetch = counting()
    first = asyncio.create_task(fetch("a"))
    for _ in range(steps_before):
        await asyncio.sleep(0)
    first.cancel()
    for _ in range(steps_after):
        await asyncio.sleep(0)
    assert await fetch("a") == "a"


async def test_a_fetcher_that_swallows_its_cancellation_stores_nothing():
    @cached_artifact(key=str)
    async def fetch(name):
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return "partial"

    (await spawn(fetch("a"))).cancel()
    await settle()
    assert await fetch.entry("a") is None


async def test_an_error_reaches_every_waiter_and_is_not_stored(session):
    gated, error = Gated(), OSError("down")
    callers = await spawn(asyncio.gather(*map(gated.fetch, "aaa"), return_exceptions=True))
    await gated.finish(error)
    assert await callers == [error] * 3
    again = await spawn(gated.fetch("a"))
    await gated.finish(None)
    assert await again is None
    assert await gated.fetch("a") is None
    assert (len(gated.calls), session.stats.errors) == (2, 1)


async def test_an_error_as_the_waiter_is_cancelled_logs_nothing():
    for steps in range(3):
        gated = Gated()
        caller = await spawn(gated.fetch("a"))
        gated.calls[0].set_exception(OSError())
        for _ in range(steps):
            await asyncio.sleep(0)
        caller.cancel()
        with pytest.raises((asyncio.CancelledError, OSError)):
            await caller


async def test_a_fetcher_that_cancels_itself_strands_nobody():
    gated = Gated()
    callers = await spawn(asyncio.gather(*map(gated.fetch, "aa"), return_exceptions=True))
    gated.calls[0].cancel()
    assert [type(outcome) for outcome in await callers] == [FetchCancelledError] * 2


async def test_a_flight_cancelled_before_its_first_step_strands_nobody():
    gated = Gated()
    caller = asyncio.create_task(gated.fetch("a"))
    before = asyncio.all_tasks()
    await asyncio.sleep(0)
    (flight,) = asyncio.all_tasks() - before
    flight.cancel()
    with pytest.raises(FetchCancelledError):
        await caller
    assert gated.calls == []


@pytest.mark.parametrize("how", ["invalidate", "clear", "session", "put"])
async def test_invalidation_in_flight_writes_nothing_stale(session, how):
    gated = Gated(namespace="n")
    old = await spawn(gated.fetch("a"))
    await {
        "invalidate": lambda: gated.fetch.invalidate("a"),
        "clear": session.clear,
        "session": lambda: session.invalidate("a", namespace="n"),
        "put": lambda: session.put("a", "new", namespace="n"),
    }[how]()
    new = await spawn(gated.fetch("a"))
    if how != "put":
        await gated.finish("new", 1)
    await gated.finish("old", 0)
    assert (await old, await new, await gated.fetch("a")) == ("old", "new", "new")


async def test_refresh_wins_over_the_flight_before_it():
    gated = Gated()
    old, new = await spawn(gated.fetch("a")), await spawn(gated.fetch.refresh("a"))
    await gated.finish("new", 1)
    await gated.finish("old", 0)
    assert (await old, await new, await gated.fetch("a")) == ("old", "new", "new")
    failing = await spawn(gated.fetch.refresh("a"))
    await gated.finish(OSError())
    assert isinstance(failing.exception(), OSError)
    assert await gated.fetch("a") == "new"


async def test_eviction_never_touches_a_flight():
    async with Session(max_bytes=5_000) as session:
        gated = Gated()
        first = await spawn(gated.fetch("a"))
        for number in range(100):
            await session.put(str(number), "x" * 500)
        second = await spawn(gated.fetch("a"))
        await gated.finish("value")
        assert (await first, await second, len(gated.calls)) == ("value", "value", 1)
        assert session.stats.evictions > 90


async def test_when_a_route_fails_the_others_try_theirs():
    publisher, mirror = Gated(namespace="doi"), Gated(namespace="doi")
    failing = [await spawn(publisher.fetch("a")) for _ in range(2)]
    others = [await spawn(mirror.fetch("a")) for _ in range(2)]
    assert mirror.calls == []
    await publisher.finish(OSError())
    await mirror.finish("paper")
    assert all(isinstance(task.exception(), OSError) for task in failing)
    assert await asyncio.gather(*others, publisher.fetch("a")) == ["paper"] * 3
    assert (len(publisher.calls), len(mirror.calls)) == (1, 1)


@pytest.mark.parametrize("starts", ["a", "ab", "abc", "s"])
@pytest.mark.parametrize("through_gather", [False, True])
async def test_cycles_are_errors(starts, through_gather):
    @cached_artifact(key=str)
    async def fetch(name):
        await asyncio.sleep(0)
        call = fetch({"a": "b", "b": "c", "c": "a", "s": "s"}[name])
        return await (asyncio.gather(call) if through_gather else call)

    outcomes = await asyncio.gather(*map(fetch, starts), return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [CycleError] * len(starts)


async def test_reentry_with_other_arguments_runs():
    @cached_artifact(key=url_key)
    async def fetch(url):
        return "index" if url.endswith("/") else await fetch(url + "/")

    assert await fetch("http://h/docs") == "index"
    assert (await fetch.entry("http://h/docs/")).value == "index"


async def test_endless_reentry_is_an_error():
    @cached_artifact(key=lambda depth: "same")
    async def fetch(depth):
        return await fetch(depth + 1)

    with pytest.raises(CycleError):
        await fetch(0)


async def test_a_diamond_is_not_a_cycle():
    leaf = counting()

    @cached_artifact(key=str)
    async def branch(name):
        return await leaf("x")

    assert await asyncio.gather(branch("a"), branch("b"), leaf("x")) == ["x"] * 3
    assert leaf.calls == ["x"]


async def test_a_flight_runs_in_a_copy_of_the_first_callers_context():
    variable = contextvars.ContextVar("variable")
    variable.set("caller")
    fetch = counting(lambda name: (variable.get(), variable.set("flight"))[0])
    assert await fetch("a") == variable.get() == "caller"


async def test_closing_cancels_and_awaits_flights():
    cleaned = []

    @cached_artifact(key=str)
    async def fetch(name):
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            cleaned.append(name)

    async with Session():
        callers = [await spawn(fetch(name)) for name in "aab"]
        await fetch.invalidate("b")
    assert sorted(cleaned) == ["a", "b"]
    assert [type(caller.exception()) for caller in callers] == [SessionClosedError] * 3
