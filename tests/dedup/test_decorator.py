"""The rules that hold with and without `verify`, shown without it. See also test_verify.py."""

import asyncio
import inspect
import json
import os
import pickle
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, get_args

import pytest

from fetchcache import Guard, Session, Stub, cached_artifact, deduped, url_key
from fetchcache.dedup.calls import GENERATION
from fetchcache.dedup.tokens import count_tokens
from tests.helpers import counting, python, settle, spawn

OUTPUT = "word " * 80


@pytest.fixture(autouse=True, params=["memory", "journal"])
async def session(request, loop_errors):
    async with Session("agent", journal=request.param == "journal") as session:
        yield session


def tool(name="read", result=lambda: OUTPUT, **options):
    @deduped(name, **{"verify": False} | options)
    async def read(x=None, y=None):
        read.runs += 1
        await read.gate.wait()
        return result()

    read.runs, read.gate = 0, asyncio.Event()
    read.gate.set()
    return read


async def stubs(*calls):
    return [isinstance(await call, Stub) for call in calls]


@dataclass
class Point:
    x: object


async def test_a_repeat_is_one_line(now, session):
    read = tool()
    await read("first"), await read("second")
    assert await read("a") == OUTPUT
    now.advance(40)
    stub = await read("a")
    assert stub == "# read: already returned in call #3 (~40s ago); pass force=true to repeat"
    assert (stub.tool, stub.call, stub.age, stub.tokens, read.runs) == ("read", 3, 40, 100, 3)
    assert json.loads(stub.render("json")) == {
        "dedup": True, "dup_of_call": 3, "age": "40s", "hint": "pass force=true to repeat",
    }  # fmt: skip
    assert pickle.loads(pickle.dumps(stub)).call == 3
    assert (session.stats.stubs, session.stats.tokens_saved) == (1, 100 - count_tokens(stub))


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ({"a": 1, "b": [2]}, {"b": [2], "a": 1}, True),
        ({1, "a", None}, {None, "a", 1}, True),
        (Point([1]), Point([1]), True),
        (b"a", b"a", True),
        ([1, 2], [2, 1], False),
        (1, 1.0, False),
        (1, True, False),
        (1, "1", False),
        ("a", b"a", False),
        ("a", Path("a"), False),
        ({1: "a"}, {"1": "a"}, False),
        (["a", "b"], ["a', 'b"], False),
        (Point(1), {"x": 1}, False),
    ],
)
async def test_what_is_the_same_argument(first, second, same):
    read = tool()
    assert await stubs(read(first), read(second)) == [False, same]


async def test_arguments_are_bound_to_their_names():
    read = tool()
    assert await stubs(read("a", "b"), read("b", "a"), read(1), read(y=1)) == [False] * 4
    assert await stubs(read(x=1), read(1, None), read(y="b", x="a")) == [True] * 3
    assert await stubs(tool("other")(1)) == [False]


@pytest.mark.parametrize("slots", [(), ("__weakref__",)])
async def test_instances_never_share_a_key(slots):
    class Reader:
        __slots__ = slots

        @deduped("read", key=lambda self, path: path)
        async def read(self, path):
            return OUTPUT

    reader = Reader()
    assert await stubs(reader.read("a"), reader.read("a")) == [False, True]
    for _ in range(20):  # each may be given the address of the one before
        assert await Reader().read("a") == OUTPUT


async def test_an_argument_with_no_stable_value_asks_for_a_key():
    with pytest.raises(TypeError, match=r"argument 'y', a object has no stable value.* key="):
        await tool()("a", [object()])
    with pytest.raises(TypeError, match="what key= returned"):
        await tool(key=lambda x, y: x)(object())
    read = tool(key=lambda client, url: url)
    calls = [read(object(), url) for url in ("u", "u", None, None)]
    assert await stubs(*calls) == [False, True, False, False]


async def test_concurrent_calls_run_once_and_one_live_caller_gets_the_output():
    read = tool(max_stubs=1)
    read.gate.clear()
    callers = [await spawn(read("a")) for _ in range(10)]
    callers.pop(0).cancel()
    await settle()
    read.gate.set()
    await asyncio.sleep(0)
    callers.pop(0).cancel()  # after the tool returned, before this caller woke
    results = await asyncio.gather(*callers)
    assert [result == OUTPUT for result in results] == [True] + [False] * 7
    assert {result.call for result in results[1:]} == {1}
    assert await stubs(read("a")) == [True]  # those that joined didn't use up max_stubs
    assert read.runs == 1


@pytest.mark.parametrize("steps", range(5))
async def test_a_newcomer_as_the_tool_ends_does_not_run_it_again(steps):
    read = tool()
    read.gate.clear()
    first = await spawn(read("a"))
    read.gate.set()
    for _ in range(steps):
        await asyncio.sleep(0)
    assert sorted(await stubs(read("a"), first)) == [False, True]
    assert read.runs == 1


@pytest.mark.parametrize("steps", range(2))
async def test_output_that_nobody_received_is_not_recorded(steps):
    read = tool()
    read.gate.clear()
    caller = await spawn(read("a"))
    read.gate.set()
    for _ in range(steps):
        await asyncio.sleep(0)
    assert caller.cancel()
    await settle()
    assert await read("a") == OUTPUT


async def test_failures_and_timeouts_record_nothing():
    with pytest.raises(ZeroDivisionError):
        await tool(result=lambda: 1 / 0)("a")
    slow = tool()
    slow.gate.clear()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(slow("a"), 0.001)
    await settle()
    assert await tool()("a") == OUTPUT


async def test_stubs_name_the_real_call_and_then_the_forced_one():
    read = tool()
    await read("a")
    assert [(await read("a")).call for _ in range(2)] == [1, 1]
    assert await read("a", force=True) == OUTPUT
    assert (await read("a")).call == 4


async def test_the_window_slides(now):
    read = tool(window=100)
    await read("a")
    ages = []
    for step in (90, 90, 101):
        now.advance(step)
        ages.append(getattr(await read("a"), "age", None))
    assert ages == [90, 180, None]


@pytest.mark.parametrize(
    ("setting", "window"), [("30", 30), (" 30\n", 30), ("-1", 180), ("1.5", 180), ("", 180)]
)
async def test_the_window_from_the_environment(monkeypatch, now, setting, window):
    monkeypatch.setenv("FETCHCACHE_DEDUP_WINDOW", setting)
    read = tool()
    await read("a")
    now.advance(window - 1)
    assert await stubs(read("a")) == [True]
    now.advance(window + 1)
    assert await stubs(read("a")) == [False]


async def test_a_window_of_zero_turns_dedup_off(monkeypatch):
    monkeypatch.setenv("FETCHCACHE_DEDUP_WINDOW", "0")
    read, own = tool(), tool("own", window=5)
    assert await asyncio.gather(read(), read()) == [OUTPUT] * 2
    assert await stubs(own(), own()) == [False, True]


async def test_max_stubs_forget_calls_and_a_clock_that_jumps_back(session, now):
    read = tool(max_stubs=2)
    assert await stubs(*(read() for _ in range(5))) == [False, True, True, False, True]
    session.forget_calls()
    assert await stubs(read(), read()) == [False, True]
    now.advance(-60)
    assert await stubs(read()) == [False]


async def test_an_edited_path_gives_the_full_output(tmp_path):
    read, path = tool(), tmp_path / "a.py"
    assert await stubs(read([path]), read([path])) == [False, True]
    for mtime in (1, 2):
        path.write_text("same size")
        os.utime(path, (mtime, mtime))
        assert await stubs(read([path]), read([path])) == [False, True]


async def test_stub_maps_to_the_tools_own_type():
    read = tool(result=lambda: Point(1), stub=lambda stub: Point(stub.call + 1))
    assert await asyncio.gather(read(), read()) == [Point(1), Point(2)]
    assert await read() == Point(2)


async def test_a_force_parameter_of_its_own():
    async def delete(path: "Annotated[Path, 1]", force: "Unknown" = False, **more) -> "str":  # noqa: F821
        return f"forced: {force}"

    with pytest.raises(TypeError, match="force_param"):
        deduped("delete")(delete)
    delete = deduped("delete", force_param="again", verify=False)(delete)
    assert list(inspect.signature(delete).parameters) == ["path", "force", "again", "more"]
    annotations = dict(delete.__annotations__)
    assert get_args(annotations.pop("again"))[0] is bool
    assert annotations == {"path": Annotated[Path, 1], "force": "Unknown", "return": str}
    await delete("a", force=True)
    assert "pass again=true" in await delete("a", force=True)
    assert await delete("a", True, again=True) == "forced: True"


async def test_over_cached_artifact_neither_a_repeat_nor_force_fetches_again():
    fetch = counting(lambda name: OUTPUT)
    read = deduped("read")(fetch)
    assert await stubs(read("a"), read("a"), read("a", force=True)) == [False, True, False]
    assert (fetch.calls, (await fetch.entry("a")).value) == (["a"], OUTPUT)


async def test_under_cached_artifact_no_stub_is_stored(session):
    @cached_artifact(key=url_key)
    @deduped("read", stub=lambda stub: "mapped stub")
    async def read(url):
        return OUTPUT

    assert [await read("u"), await read.refresh("u"), await read("u", force=True)] == [OUTPUT] * 3
    stub = Stub("read", 1, 0, 1)
    passing = counting(lambda name: stub)
    assert (await passing("a"), await passing.entry("a")) == (stub, None)
    with pytest.raises(TypeError, match="Stub"):
        await session.put("k", stub)


@pytest.mark.parametrize(
    "options", [{}, {"verify": False}, {"window": 0}, {"key": lambda name: None}]
)
async def test_output_that_only_another_tool_saw_is_not_recorded(options):
    read = tool()

    @deduped("length", **options)
    async def length(name):
        return len(await read(name))

    assert await length("a") == len(OUTPUT)
    assert await read("a") == OUTPUT


async def test_guard():
    assert Guard.begin("grep", "path=a", "text=b").hit is None
    guard = Guard.begin("grep", "path=a", "text=b")
    assert guard.hit is None
    with pytest.raises(RuntimeError, match="no stub"):
        guard.commit_stub()
    assert guard.commit_full(500) == 1
    guard = Guard.begin("grep", "text=b", "path=a", max_stubs=1)
    assert (guard.hit.call, guard.hit.tokens, guard.commit_stub()) == (1, 500, True)
    assert Guard.begin("grep", "text=b", "path=a", max_stubs=1).hit is None
    assert Guard.begin("grep", "path=a", "text=b", force=True).hit is None
    assert Guard.begin("grep", "path=atext=b").hit is None


async def test_tokens(session):
    assert [count_tokens(value) for value in ("abcd" * 5, "日本語abcd", b"abcd\xff")] == [5, 4, 2]
    assert count_tokens(Point("日本")) == count_tokens({"x": "日本"}) == 5
    read = tool(tokens=str.split)
    await read()
    assert (await read()).tokens == 80
    saved = session.stats.tokens_saved
    tiny = tool("tiny", result=lambda: "ok", tokens=lambda text: 1 / 0)
    assert await stubs(tiny(), tiny()) == [False, True]
    assert session.stats.tokens_saved == saved == 80 - 13


async def test_memory_stays_bounded(session):
    for number in range(2 * GENERATION + 10):
        Guard.begin("t", number).commit_full(1)
    history = session.conversations.current()
    assert len(history._recent) + len(history._older) <= 2 * GENERATION
    assert Guard.begin("t", 0).hit is None
    assert Guard.begin("t", GENERATION + 20).hit.call == GENERATION + 21


def test_keys_are_the_same_in_every_process():
    code = "from fetchcache.keys.call import *; print(call_key('t', 'x', ({'a', 'b', 'c', 1},)))"
    keys = {python("-c", code, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"}
    assert len(keys) == 1


async def test_clearing_the_session_does_not_disturb_a_call(session):
    gate, runs = asyncio.Event(), []

    @deduped(tool="read", verify=False)
    async def read():
        runs.append(1)
        await gate.wait()
        return "output " * 100

    first = await spawn(read())
    await session.clear()
    second = await spawn(read())
    gate.set()
    assert ([isinstance(await it, Stub) for it in (first, second)], runs) == ([False, True], [1])


def test_arguments_that_are_equal_but_of_other_types_are_other_calls(session):
    @deduped("tool", verify=False)
    def tool(value):
        return repr(value)

    values = [1, True, 1.0, "1", StrEnum("Digit", {"ONE": "1"}).ONE, None]
    assert [tool(value) for value in values] == [repr(value) for value in values]
    assert [tool(value).call for value in values] == [1, 2, 3, 4, 5, 6]
