import asyncio
import os
import time

import pytest

from fetchcache import Guard, Session, Stub, cached_artifact, deduped
from fetchcache.dedup.conversations import MAX_CONVERSATIONS
from fetchcache.dedup.journal import state_folder
from tests.helpers import counting, python

TEXT = "word " * 80

read = deduped("read")(lambda: TEXT)


def seen(session, id):
    with session.conversation(id):
        return isinstance(read(), Stub)


@pytest.fixture(params=["memory", "journal"])
async def session(request, loop_errors):
    async with Session("agent", journal=request.param == "journal") as session:
        yield session


async def test_each_has_its_own_calls_and_numbers_over_the_one_cache(session):
    fetch = counting(lambda name: TEXT)
    page = deduped("page")(fetch)
    for id in ("a", "b"):
        with session.conversation(id):
            assert (await page("u"), (await page("u")).call) == (TEXT, 1)
    assert (await page("u"), fetch.calls, session.stats.stubs) == (TEXT, ["u"], 2)


async def test_a_nested_one_starts_empty_and_gives_way_again(session):
    with session.conversation("parent"):
        read()
        assert [seen(session, "child"), seen(session, "child")] == [False, True]
        assert isinstance(read(), Stub)
    assert read() == TEXT


async def test_forget_calls_acts_on_the_current_one(session):
    read(), seen(session, "a"), seen(session, "b")
    with session.conversation("a"):
        session.forget_calls()
    assert [seen(session, "a"), seen(session, "b"), type(read())] == [False, True, Stub]
    session.forget_calls()
    assert [seen(session, "a"), read()] == [True, TEXT]


async def test_tasks_in_different_ones_never_share_a_run(session):
    slow = deduped("slow", verify=False)(counting(lambda name: TEXT))

    async def agent(id):
        with session.conversation(id):
            return await slow("a")

    assert [it == TEXT for it in await asyncio.gather(*map(agent, "aab"))] == [True, False, True]


@pytest.mark.parametrize(
    "decorator",
    [deduped("ask"), deduped("ask", verify=False), cached_artifact(key=lambda: "ask")],
    ids=["verified", "pure", "cached"],
)
async def test_a_sub_agent_inside_a_tool_is_deduplicated(session, decorator):
    @decorator
    async def ask():
        with session.conversation("sub-agent"):
            inside = [isinstance(read(), Stub) for _ in range(2)]
        return [*inside, *(isinstance(read(), Stub) for _ in range(2))]

    assert await ask() == [False, True, False, False]
    assert read() == TEXT


async def test_a_guard_follows_the_conversation(session):
    with session.conversation("a"):
        Guard.begin("t").commit_full(9)
        assert Guard.begin("t").hit.tokens == 9
    assert Guard.begin("t").hit is None


def test_it_makes_its_session_current_and_means_nothing_to_another():
    one, other = Session(), Session()
    with one.conversation("a") as entered:
        assert (entered, read()) == (one, TEXT)
        assert [seen(other, "a"), seen(other, "a"), type(read())] == [False, True, Stub]
        with other.use():
            assert read() == TEXT


def test_the_least_recently_used_is_dropped():
    session = Session()
    seen(session, "old"), seen(session, "busy")
    for number in range(MAX_CONVERSATIONS - 1):
        seen(session, str(number))
        if number == 500:
            seen(session, "busy")
    assert [seen(session, "busy"), seen(session, "old")] == [True, False]


def test_processes_share_one_through_the_journal():
    code = f"""
from fetchcache import Session, deduped
with Session("s", journal=True).conversation("a/../b"):
    deduped("read")(lambda: {TEXT!r})()
"""
    python("-c", code)
    session = Session("s", journal=True)
    assert [seen(session, "a/../b"), seen(session, "b")] == [True, False]
    assert not seen(Session("other", journal=True), "a/../b")
    with session.use():
        assert read() == TEXT


def test_idle_journals_of_conversations_are_removed():
    seen(Session("s", journal=True), "idle")
    (idle,) = state_folder().iterdir()
    os.utime(idle, (time.time() - 49 * 3600,) * 2)
    seen(Session("s", journal=True), "new")
    assert not idle.exists()


@pytest.mark.parametrize(("id", "error"), [("", ValueError), (None, TypeError), (7, TypeError)])
def test_a_bad_id(id, error):
    with pytest.raises(error, match="id"):
        seen(Session(), id)
