import asyncio
import contextlib
import contextvars

import anyio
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


async def test_a_flight_cancelled_as_soon_as_it_exists_strands_nobody():
    gated = Gated()
    before = asyncio.all_tasks()
    caller = asyncio.create_task(gated.fetch("a"))
    while not (flights := asyncio.all_tasks() - before - {caller}):
        await asyncio.sleep(0)
    flights.pop().cancel()
    with pytest.raises(FetchCancelledError):
        await caller
    assert all(call.cancelled() for call in gated.calls)  # an eager start has made one


async def test_a_fetcher_that_swallows_its_cancellation_fills_no_store(sqlite_url):
    started = asyncio.Event()

    @cached_artifact(key=str, namespace="n")
    async def fetch(name):
        started.set()
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        return "partial"

    async with Session("job", store=sqlite_url, ttl=60):
        caller = asyncio.create_task(fetch("a"))
        await started.wait()
        caller.cancel()
        await settle()
        assert await fetch.entry("a") is None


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


async def through_task_group(call):
    async with asyncio.TaskGroup() as group:
        group.create_task(call)


async def through_anyio(call):
    async def run():
        await call

    async with anyio.create_task_group() as group:
        group.start_soon(run)


async def through_wait(call):
    (done,), _ = await asyncio.wait([asyncio.create_task(call)])
    done.result()


async def through_as_completed(call):
    for finished in asyncio.as_completed([call]):
        await finished


async def awaited_late(call):
    task = asyncio.create_task(call)
    await asyncio.sleep(0.02)
    await task


@pytest.mark.parametrize(
    "through",
    [
        asyncio.create_task,
        asyncio.shield,
        lambda call: asyncio.wait_for(call, 60),
        through_task_group,
        through_anyio,
        through_wait,
        through_as_completed,
        awaited_late,
    ],
)
async def test_a_cycle_through_an_awaited_task_is_an_error(through):
    calls = []

    @cached_artifact(key=str)
    async def fetch(name):
        calls.append(name)
        await through(fetch("b" if name == "a" else "a"))

    with pytest.raises((CycleError, ExceptionGroup)) as caught:
        await asyncio.wait_for(fetch("a"), 10)
    assert caught.type is CycleError or caught.value.subgroup(CycleError)
    assert calls == ["a", "b"]


@pytest.mark.parametrize("links", [{"a": "a"}, {"a": "b", "b": "a"}, dict.fromkeys("abc", "abc")])
async def test_a_prefetch_is_not_a_cycle(links):
    calls, prefetches, running, gate = [], [], set(), asyncio.Event()

    @cached_artifact(key=str)
    async def page(name):
        calls.append(name)
        for link in links[name]:
            prefetches.append((link, task := asyncio.create_task(page(link))))
            running.add(task)
            task.add_done_callback(running.discard)
        await gate.wait()
        return name

    caller = await spawn(page("a"))
    await asyncio.sleep(0.02)
    gate.set()
    assert await caller == "a"
    assert [await task for _, task in prefetches] == [link for link, _ in prefetches]
    assert sorted(calls) == sorted(links)


async def test_a_prefetch_that_awaits_its_starter_gets_the_value():
    prefetches, gate = [], asyncio.Event()

    @cached_artifact(key=str)
    async def page(name):
        if name == "next":
            return f"after {await page('first')}"
        prefetches.append(asyncio.create_task(page("next")))
        await gate.wait()
        return name

    caller = await spawn(page("first"))
    gate.set()
    assert (await caller, await prefetches[0], len(prefetches)) == ("first", "after first", 1)


async def test_a_cycle_that_cant_be_seen_is_fetched_in_the_end(now):
    tasks, done = [], asyncio.Event()

    async def again():
        value = await fetch("a")
        done.set()
        return value

    @cached_artifact(key=str)
    async def fetch(name):
        if tasks:
            return "inner"
        tasks.append(None)
        tasks.append(asyncio.create_task(again()))
        await done.wait()
        return "outer"

    caller = await spawn(fetch("a"))
    assert not caller.done()
    now.advance(31)
    assert (await caller, await tasks[1]) == ("outer", "inner")


async def test_a_long_chain_of_calls_needs_no_deep_stack():
    @cached_artifact(key=str)
    async def depth(number):
        return number and 1 + await depth(number - 1)

    assert await depth(1_500) == 1_500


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
