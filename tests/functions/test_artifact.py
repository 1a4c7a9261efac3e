import asyncio
import functools
import gc
import inspect
import sys
import threading
import weakref
from collections import namedtuple
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pydantic
import pytest

from fetchcache import Session, UncopyableError, cached_artifact, url_key
from tests.helpers import Gated, counting, settle, spawn

pytestmark = pytest.mark.usefixtures("session")


@dataclass(frozen=True)
class Frozen:
    content: object


@dataclass
class Open:
    content: object


Pair = namedtuple("Pair", "content other")


class Client:
    calls = 0

    @cached_artifact(key=lambda self, url: url_key(url))
    async def fetch(self, url):
        """Fetch it."""
        self.calls += 1
        return self.calls

    @staticmethod
    @cached_artifact(key=url_key)
    async def static(url):
        return url

    @classmethod
    @cached_artifact(key=lambda cls, url: url)
    async def shared(cls, url):
        return cls.__name__


async def test_key_sees_the_arguments_however_they_are_spelled():
    seen = []

    @cached_artifact(key=lambda a, b, *, c: seen.append((a, b, c)) or "k")
    async def fetch(a, /, b=2, *, c=3):
        return a, b, c

    results = [await fetch(1), await fetch(1, 2), await fetch(1, b=2, c=3)]
    assert results == seen == [(1, 2, 3)] * 3
    with pytest.raises(TypeError, match=r"fetch\(\) missing 1 required"):
        await fetch()


@pytest.mark.parametrize(
    "key",
    [
        lambda c, u: u,
        lambda url, client: url,
        lambda *, url, client: url,
        lambda url, **rest: url,
        lambda *args: args[1],
    ],
)
async def test_key_signatures(key):
    @cached_artifact(key=key)
    async def fetch(client, url):
        return url

    assert await fetch("client", url="u") == "u"
    assert (await fetch.entry("other", "u")).key == "u"


async def test_variadic_fetchers_and_partials():
    async def fetch(*args, key, str=None, **more):
        return args, key, more

    cached = cached_artifact(key=lambda *args, **named: repr((args, named)))
    assert await cached(fetch)(1, key=2, x=3) == ((1,), 2, {"x": 3})
    assert await cached(functools.partial(fetch, key=5))(1) == ((1,), 5, {})


def test_bad_functions_fail_at_decoration():
    async def generator(url):
        yield url

    async def two(client, url="x"): ...

    for function, cause in [(str, "async def"), (generator, "generator"), (two, "client, url")]:
        with pytest.raises(TypeError, match=cause):
            cached_artifact(key=url_key)(function)
    with pytest.raises(TypeError, match=r"key=\.\.\."):
        cached_artifact(two)


@pytest.mark.parametrize(
    "option",
    [
        {"ttl": 0},
        {"ttl": "1"},
        {"ttl": float("nan")},
        {"retry": 3},
        {"keep": True},
        {"size": 1234},
        {"namespace": 1},
        {"stale_if_error": -1},
        {"stale_while_revalidate": float("inf")},
    ],
)
def test_bad_options_fail_where_given(option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        cached_artifact(key=str, **option)


async def test_keys_of_equal_but_different_values_differ():
    fetch = counting(repr)
    keys = [(1,), (1.0,), (True,), ("1",), (b"1",), ((1,),), "1", "(1,)", (None,), ()]
    keys += [[1], [True], [], {}, {"a": 1}, {"a": 1.0}, [("a", 1)], {1: 1}, {"1": 1}, ([1],)]
    endless = []
    endless.append(endless)
    assert [await fetch(key) for key in keys * 2] == [repr(key) for key in keys * 2]
    assert len(fetch.calls) == len(keys)
    for bad in (1, {"a"}, (object(),), [{"a": object()}], endless):
        with pytest.raises(TypeError, match="a key"):
            await fetch(bad)


async def test_a_key_may_be_a_json_body_in_any_order(store, job):
    bodies = [{"q": "a", "page": {"n": 1, "of": [2, None]}}, {"page": {"of": [2, None], "n": 1}}]
    bodies[1]["q"] = "a"
    post = counting(len, namespace="posts")
    for body in bodies:
        async with Session(job, store=store, ttl=60):
            assert await post(body) == 2
            assert (await post.entry(body)).key == body
    assert post.calls == bodies[:1]


async def test_clear_drops_one_functions_entries(store, job):
    one, other = counting(namespace="one"), counting(namespace="other")
    for _ in range(2):
        async with Session(job, store=store, ttl=60):
            await one("a"), await other("a"), await one.clear(), await one("a"), await one.clear()
    assert (len(one.calls), len(other.calls)) == (4, 1)
    client = Client()
    await client.fetch("http://h"), await client.fetch.clear()
    assert await client.fetch("http://h") == 2


async def test_a_key_of_none_is_not_cached():
    fetch = counting()
    await fetch(None), await fetch.refresh(None), await fetch.invalidate(None)
    assert (fetch.calls, await fetch.entry(None)) == ([None, None], None)


async def test_namespaces(session):
    one, two = counting(lambda name: 1), counting(lambda name: 2)
    assert (await one("a"), await two("a")) == (1, 2)
    one, two = counting(lambda name: 1, namespace="n"), counting(lambda name: 2, namespace="n")
    assert (await one("a"), await two("a")) == (1, 1)
    assert (await session.get("a", namespace="n")).value == 1


async def test_methods():
    client = Client()
    assert [await client.fetch("http://h"), await Client.fetch(client, "http://h/")] == [1, 1]
    assert await client.fetch.refresh("http://h") == 2
    assert (await client.fetch.entry(url="http://h")).value == 2
    await Client.fetch.invalidate(client, "http://h")
    assert await client.fetch("http://h") == 3
    assert (await client.static("u"), await Client.shared("u")) == ("u", "Client")
    assert (client.fetch.__name__, client.fetch.__doc__) == ("fetch", "Fetch it.")
    assert list(inspect.signature(client.fetch).parameters) == ["url"]
    for function in (counting(), client.fetch, Client.fetch, Client.static, Client.shared):
        assert inspect.iscoroutinefunction(function)


async def test_ttl_overrides_the_sessions(now):
    own, inherited = counting(ttl=timedelta(seconds=100)), counting()
    async with Session(ttl=10):
        for step in (0, 9, 2, 90):
            now.advance(step)
            await own("a"), await inherited("a")
    assert (len(own.calls), len(inherited.calls)) == (2, 3)


async def test_what_keep_rejects_reaches_its_waiters_only():
    fetch = counting(lambda name: "", keep=bool)
    assert await asyncio.gather(fetch("a"), fetch("a")) == ["", ""]
    await fetch("a")
    assert len(fetch.calls) == 2


async def test_claims_are_counted_once(session):
    fetch = counting(claims=len)
    await asyncio.gather(fetch("abc"), fetch("abc"), fetch("de"))
    await fetch("abc"), await fetch.refresh("abc")
    assert (session.stats.claims, (await fetch.entry("abc")).claims) == (5, 3)


@pytest.mark.parametrize(
    ("make", "reach"),
    [
        (lambda inner: inner, lambda value: value),
        (lambda inner: {"a": [(inner,)]}, lambda value: value["a"][0][0]),
        (Frozen, lambda value: value.content),
        (Open, lambda value: value.content),
        (lambda inner: Pair(inner, datetime.now(UTC)), lambda value: value.content),
    ],
)
async def test_no_caller_changes_what_another_gets(make, reach):
    original = [1]
    fetch = counting(lambda name: make(original))
    for value in await asyncio.gather(fetch("a"), fetch("a")):
        assert reach(value) == [1]
        reach(value).append(2)
    original.append(3)
    reach(await fetch("a")).append(4)
    reach((await fetch.entry("a")).value).append(5)
    assert reach(await fetch("a")) == [1]


async def test_copies_keep_types_and_shape():
    loop = [bytearray(b"x"), {1}]
    loop.append(loop)
    copy = await counting(lambda name: loop)("a")
    assert (type(copy[0]), copy[1]) == (bytearray, {1})
    assert copy[2] is copy is not loop


async def test_immutable_values_are_shared():
    value = Frozen((Pair("a", 1), frozenset({2.0}), datetime.now(UTC)))
    assert await counting(lambda name: value)("a") is value


async def test_an_uncopyable_value_names_the_option():
    value = [threading.Lock()]
    with pytest.raises(UncopyableError, match="copy=False"):
        await counting(lambda name: value)("a")
    assert await counting(lambda name: value, copy=False)("a") is value


async def test_self_arguments_and_tasks_are_not_kept_alive():
    watched = []

    class Owner:
        @cached_artifact(key=lambda self, argument: "k")
        async def fetch(self, argument):
            watched.extend(map(weakref.ref, (self, argument, asyncio.current_task())))

    gc.disable()
    try:
        await Owner().fetch(Open(1))
        await settle()
        assert [reference() for reference in watched] == [None] * 3
    finally:
        gc.enable()


async def test_stale_if_error_is_bounded(now, session):
    gated = Gated(ttl=10, stale_if_error=20)
    await spawn(gated.fetch("a"))
    await gated.finish("old")
    outcomes = []
    for _ in range(2):
        now.advance(25)
        caller = await spawn(gated.fetch("a"))
        await gated.finish(OSError())
        outcomes.append(caller.exception() or caller.result())
    assert outcomes[0] == "old"
    assert isinstance(outcomes[1], OSError)
    assert session.stats.stale == 1


async def test_stale_while_revalidate_is_bounded(now):
    gated = Gated(ttl=10, stale_while_revalidate=20)
    await spawn(gated.fetch("a"))
    await gated.finish("old")
    now.advance(15)
    assert [await gated.fetch("a"), await gated.fetch("a")] == ["old", "old"]
    await settle()
    await gated.finish("new")
    assert (await gated.fetch("a"), len(gated.calls)) == ("new", 2)
    now.advance(31)
    late = await spawn(gated.fetch("a"))
    await gated.finish("newest")
    assert await late == "newest"


async def test_a_class_methods_control_never_acts_on_another_key():
    class Site:
        @classmethod
        @cached_artifact(key=lambda cls, name, language: (name, language))
        async def fetch(cls, name, language="en"):
            return name

    await Site.fetch("a", "de")
    if sys.version_info >= (3, 13):
        with pytest.raises(TypeError, match="pass the class"):
            await Site.fetch.invalidate("a", "de")
    arguments = (Site, "a", "de") if sys.version_info >= (3, 13) else ("a", "de")
    assert await Site.fetch.entry(*arguments)
    await Site.fetch.invalidate(*arguments)
    assert await Site.fetch.entry(*arguments) is None


async def test_methods_of_a_pydantic_model():
    class Tool(pydantic.BaseModel):
        runs: int = 0

        async def count(self, query):
            self.runs += 1
            return self.runs

        @cached_artifact(key=lambda self, query: query)
        async def search(self, query):
            return await self.count(query)

        @cached_artifact(key=lambda self, query: query)
        async def _arun(self, query):
            return await self.count(query)

    tool = Tool()
    assert [await call("a") for call in (tool.search, tool._arun) * 2] == [1, 2, 1, 2]
    assert await tool.search.refresh("a") == 3
