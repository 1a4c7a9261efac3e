import asyncio
import inspect
import random
import sys
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass

import pytest
import tenacity

from fetchcache import (
    CycleError,
    Session,
    SessionClosedError,
    cached_artifact,
    cached_batch,
    doi_key,
    retrying,
)
from tests.helpers import check_invariants, settle, spawn, until

pytestmark = pytest.mark.usefixtures("session")


@dataclass
class Work:
    id: int


class Api:
    """A batch endpoint that has no negative ids, and answers only while `gate` is set."""

    def __init__(self, key=lambda ids, extra: (ids,), **options):
        self.requests, self.extras, self.failing = [], [], set()
        self.gate = asyncio.Event()
        self.gate.set()

        @cached_batch(key=key, over="ids", **options)
        async def works(ids: list[int], extra=None) -> dict[int, Work]:
            self.requests.append(ids)
            self.extras.append(extra)
            await self.gate.wait()
            if self.failing.intersection(ids):
                raise ConnectionError(ids)
            return {id: Work(id) for id in ids if id >= 0}

        self.works = works

    @property
    def fetched(self):
        return sorted(id for request in self.requests for id in request)


def works(*ids):
    return {id: Work(id) for id in ids}


async def turns():
    await settle(), await settle()


async def start(call):
    task = await spawn(call)
    await turns()
    return task


async def test_only_what_is_neither_stored_nor_in_flight_is_fetched(session):
    api = Api()
    assert await api.works([1, 2, 3]) == works(1, 2, 3)
    api.gate.clear()
    calls = [await start(api.works(ids)) for ids in ([2, 3, 4], [5, 4, 1, 5])]
    api.gate.set()
    assert [list((await call).items()) for call in calls] == [
        list(works(2, 3, 4).items()),
        list(works(5, 4, 1).items()),
    ]
    assert (await api.works([]), api.requests) == ({}, [[1, 2, 3], [4], [5]])
    assert (session.stats.misses, session.stats.hits, session.stats.coalesced) == (5, 3, 1)


async def test_a_thousand_callers_of_one_id_make_twenty_requests():
    api = Api(max_size=50)
    results = await asyncio.gather(*(api.works([id]) for id in range(1_000)))
    assert results == [works(id) for id in range(1_000)]
    assert list(map(len, api.requests)) == [50] * 20


async def test_so_they_do_through_a_store(store, job):
    api = Api(max_size=50, namespace="works")
    for ids, requests in [(range(0, 2_000, 2), 20), (range(1_000), 30)]:
        async with Session(job, store=store, ttl=60):
            results = await asyncio.gather(*(api.works([id]) for id in ids))
            assert results == [works(id) for id in ids]
        assert list(map(len, api.requests)) == [50] * requests


async def test_calls_of_any_size_and_from_other_fetchers_merge():
    api = Api(max_size=4)

    @cached_artifact(key=str)
    async def one(id):
        return await api.works([id])

    await asyncio.gather(api.works([0]), api.works(range(1, 7)), api.works({7}), api.works((7, 8)))
    await asyncio.gather(*map(one, range(10, 14)))
    assert list(map(len, api.requests)) == [4, 4, 1, 4]


async def test_only_calls_with_the_same_other_arguments_merge():
    api, client = Api(), Work(0)
    extras = [1, 1, True, {"a": [1]}, {"a": [1]}, {"a": [2]}, client, client, Work(0)]
    await asyncio.gather(*(api.works([id], extra) for id, extra in enumerate(extras)))
    assert api.requests == [[0, 1], [2], [3, 4], [5], [6, 7], [8]]
    assert api.extras[4] is client


async def test_a_list_or_dict_that_changes_after_the_call_changes_nothing():
    api, ids, extra = Api(key=lambda id, extra: (id, extra)), [], {}

    async def get(number):
        ids[:], extra["page"] = [number], number
        return await api.works(ids, extra)

    assert await asyncio.gather(get(1), get(2)) == [works(1), works(2)]
    assert api.extras == [{"page": 1}, {"page": 2}]
    assert list(await api.works.entries([1, 2], {"page": 1})) == [1]


@pytest.mark.parametrize("respell", [str, doi_key])
async def test_the_result_has_the_callers_own_spelling(respell):
    requests = []

    @cached_batch(key=lambda doi: doi_key(doi), over="dois")
    async def titles(dois):
        requests.append(dois)
        return {respell(doi): ["title"] for doi in dois} | {"10.5555/unasked": [], None: []}

    spellings = ["10.5555/A", "doi:10.5555/a"]
    found = await titles(spellings)
    assert found == dict.fromkeys(spellings, ["title"])  # noqa: RUF024
    assert found["10.5555/A"] is not found["doi:10.5555/a"]
    assert await titles(["https://doi.org/10.5555/a"]) == {"https://doi.org/10.5555/a": ["title"]}
    assert requests == [["10.5555/A"]]


async def test_an_item_that_is_left_out_is_absent_and_not_stored(store, job):
    api = Api(namespace="works")
    async with Session(job, store=store, ttl=60) as session:
        assert await asyncio.gather(api.works([1, -1]), api.works([-1])) == [works(1), {}]
        assert await api.works([-1, 1]) == works(1)
        assert (api.fetched, session.stats.errors) == ([-1, -1, 1], 0)


async def test_none_is_a_value():
    calls = []

    @cached_batch(key=str, over="ids")
    async def nothing(ids):
        calls.append(ids)
        return dict.fromkeys(ids)

    assert (await nothing([1]), await nothing([1]), calls) == ({1: None}, {1: None}, [[1]])


async def test_it_shares_a_namespace_with_cached_artifact(store, job):
    api, singles = Api(namespace="works"), []

    @cached_artifact(key=lambda id: (id,), namespace="works")
    async def work(id) -> Work:
        singles.append(id)
        return Work(id)

    async with Session(job, store=store, ttl=60):
        await work(1)
        api.gate.clear()
        batch = asyncio.create_task(api.works([1, 2, -3]))
        await until(lambda: api.requests)
        joiners = await spawn(asyncio.gather(work(2), work(-3)))
        api.gate.set()
        assert (await batch, await joiners) == (works(1, 2), [Work(2), Work(-3)])
    async with Session(job, store=store, ttl=60):
        assert (await api.works([1, -3]), await work(2)) == (works(1, -3), Work(2))
    assert (api.fetched, singles) == ([-3, 2], [1, -3])


async def test_a_failed_request_fails_only_its_own_waiters():
    api = Api(max_size=2)
    api.failing = {3}
    calls = [[1, 2], [3], [4, 5], [5, 6], [3, 1]]
    results = await asyncio.gather(*map(api.works, calls), return_exceptions=True)
    assert [isinstance(it, ConnectionError) for it in results] == [False, True, True, False, True]
    assert list(await api.works.entries(range(9))) == [1, 2, 5, 6]
    assert api.requests == [[1, 2], [3, 4], [5, 6]]


@pytest.mark.parametrize("steps", range(1, 9))
@pytest.mark.parametrize("extra", [lambda: None, lambda: {"fields": ["title"]}])
async def test_a_cancelled_caller_costs_the_others_nothing(steps, extra):
    api = Api()
    api.gate.clear()
    first, second = (asyncio.create_task(api.works(ids, extra())) for ids in ([1, 2], [2, 3]))
    for _ in range(steps):
        await asyncio.sleep(0)
    first.cancel()
    await turns()
    api.gate.set()
    assert await second == works(2, 3)
    assert (api.fetched.count(2), api.fetched.count(3)) == (1, 1)


async def test_a_request_that_nobody_waits_for_is_cancelled(session):
    api, before = Api(), asyncio.all_tasks()
    api.gate.clear()
    for caller in [await start(api.works(ids)) for ids in ([1, 2], [2], [3])]:
        caller.cancel()
    await turns()
    assert asyncio.all_tasks() == before
    check_invariants(session, idle=True)


@pytest.mark.parametrize("steps", range(1, 8))
@pytest.mark.parametrize("ids", [[1], [1, 2]])
async def test_the_function_never_gets_an_empty_list(steps, ids):
    api = Api()
    caller = asyncio.create_task(api.works(ids))
    for _ in range(steps):
        await asyncio.sleep(0)
    caller.cancel()
    await turns()
    assert [] not in api.requests


async def test_a_waiter_takes_its_items_over_from_a_caller_with_another_client():
    api, clients = Api(), [Work(1), Work(2)]
    api.gate.clear()
    first = await start(api.works([1, 2, 3], clients[0]))
    second = await start(api.works([2, 3], clients[1]))
    first.cancel()
    await turns()
    api.gate.set()
    assert await second == works(2, 3)
    assert (api.requests, api.extras) == ([[1, 2, 3], [2, 3]], clients)


async def test_closing_the_session_ends_its_requests():
    api, before = Api(), asyncio.all_tasks()
    api.gate.clear()
    async with Session():
        caller = await start(api.works([1, 2]))
    with pytest.raises(SessionClosedError):
        await caller
    assert asyncio.all_tasks() == before


@pytest.mark.parametrize("seed", range(2))
async def test_overlapping_batches_in_workers_fetch_each_item_once(store, job, seed):
    api, rng = Api(max_size=7, namespace="works"), random.Random(seed)

    async def worker():
        async with Session(job, store=store, ttl=60):
            calls = [rng.sample(range(60), 25) for _ in range(4)]
            assert await asyncio.gather(*map(api.works, calls)) == [works(*ids) for ids in calls]

    await asyncio.wait_for(asyncio.gather(*(worker() for _ in range(3))), 30)
    assert api.fetched == sorted(set(api.fetched))


async def test_a_request_doesnt_wait_for_another_workers_items(store, job):
    slow, quick = Api(namespace="works"), Api(namespace="works")
    slow.gate.clear()

    async def worker(api, ids):
        async with Session(job, store=store, ttl=60):
            return await api.works(ids)

    first = asyncio.create_task(worker(slow, [1, 2]))
    await until(lambda: slow.requests)
    second = asyncio.create_task(worker(quick, [2, 3, 4]))
    await until(lambda: quick.requests, seconds=4)  # sooner than the collector's backstop
    slow.gate.set()
    assert (await first, await second) == (works(1, 2), works(2, 3, 4))
    assert quick.requests == [[3, 4]]


async def test_options_apply_to_each_item(now, session):
    api = Api(ttl=10, keep=lambda it: it.id != 2, claims=lambda it: it.id, size=lambda it: 9_000)
    for step in (0, 5, 6):
        now.advance(step)
        assert await api.works([1, 2, 3]) == works(1, 2, 3)
    assert api.requests == [[1, 2, 3], [2], [1, 2, 3]]
    assert (session.stats.claims, session.stats.bytes // 9_000) == (4, 2)


async def test_a_retry_repeats_the_request(session):
    api = Api(retry=retrying(max_wait=0))
    api.failing = {1}
    with pytest.raises(ConnectionError):
        await api.works([1, 2])
    assert (api.requests, session.stats.retries) == ([[1, 2]] * 3, 2)


async def test_what_a_retry_policy_falls_back_on_is_not_stored():
    stop = tenacity.stop_after_attempt(1)
    api = Api(retry=tenacity.AsyncRetrying(stop=stop, retry_error_callback=lambda _: {1: None}))
    api.failing = {1}
    assert (await api.works([1, 2]), await api.works.entries([1, 2])) == ({1: None}, {})


async def test_stale_items_answer_a_failure_and_are_refreshed_together(now):
    api = Api(ttl=10, stale_while_revalidate=10, stale_if_error=100)
    await api.works([1, 2])
    now.advance(11)
    api.gate.clear()
    assert await api.works([1, 2], {"a": 1}) == works(1, 2)
    api.gate.set()
    await turns()
    assert (api.requests, list(await api.works.entries([1, 2]))) == ([[1, 2]] * 2, [1, 2])
    now.advance(50)
    api.failing = {1}
    assert await api.works([1, 2]) == works(1, 2)


async def test_refresh_invalidate_and_clear():
    api = Api()
    await api.works([1, 2, 3])
    assert await api.works.refresh([1, 2]) == works(1, 2)
    await api.works.invalidate([2, 3])
    assert {id: it.value for id, it in (await api.works.entries([1, 2, 3])).items()} == works(1)
    await api.works.clear()
    await api.works([1])
    assert api.requests == [[1, 2, 3], [1, 2], [1]]


async def test_an_item_with_no_key_is_fetched_each_time():
    api = Api(key=lambda id, extra: (id,) if id else None)
    assert await api.works([0, 1]) == await api.works([0, 1]) == works(0, 1)
    assert api.fetched == [0, 0, 1]


async def test_with_no_session_it_still_keeps_to_max_size(session, caplog):
    api = Api(max_size=2)
    await session.aclose()
    assert await api.works([1, 2, 3]) == await api.works([3, 2, 1]) == works(1, 2, 3)
    assert (list(map(len, api.requests)), len(caplog.records)) == ([2, 1, 2, 1], 1)


async def test_a_batch_may_ask_for_other_items_but_not_for_its_own():
    @cached_batch(key=str, over="ids")
    async def depth(ids):
        below = await depth([id if id == 9 else id - 1 for id in ids if id])
        return {id: id and below[id - 1] + 1 for id in ids}

    assert await depth([3]) == {3: 3}
    with pytest.raises(CycleError):
        await depth([9, 8])


async def test_methods_and_keyword_lists_keep_their_signatures():
    class Client:
        @cached_batch(key=lambda doi, self: doi_key(doi), over="dois")
        async def titles(self, *, dois: list[str]) -> Mapping[str, str]:
            """The titles."""
            return {doi: doi.upper() for doi in dois}

    titles = Client().titles
    assert await titles(dois=["10.5555/a"]) == {"10.5555/a": "10.5555/A"}
    assert list(await titles.entries(dois=["10.5555/A"])) == ["10.5555/A"]
    assert list(inspect.signature(titles).parameters) == ["dois"]
    assert (titles.__doc__, inspect.iscoroutinefunction(titles)) == ("The titles.", True)


async def test_a_return_type_may_name_a_class_that_comes_later(sqlite_url):
    deferred = "dict[int, Later]" if sys.version_info >= (3, 14) else '"dict[int, Later]"'
    scope = {"cached_batch": cached_batch, "calls": []}
    exec(
        f"""
@cached_batch(key=str, over="ids", namespace="later")
async def fetch(ids) -> {deferred}:
    calls.append(ids)
    return {{id: Later(id) for id in ids}}
""",
        scope,
    )
    scope["Later"] = Work
    for _ in range(2):
        async with Session("job", store=sqlite_url, ttl=60):
            assert await scope["fetch"]([1]) == works(1)
    assert scope["calls"] == [[1]]


async def test_threads_on_one_session_each_get_their_items():
    @cached_batch(key=str, over="ids", max_size=5)
    async def squares(ids):
        await asyncio.sleep(0)
        return {id: id * id for id in ids}

    async def crawl(rng):
        for _ in range(40):
            calls = [rng.sample(range(200), 8) for _ in range(4)]
            results = await asyncio.gather(*map(squares, calls))
            assert results == [{id: id * id for id in ids} for ids in calls]
            await squares.invalidate(calls[0])

    async with Session(max_bytes=30_000) as session:
        rngs = map(random.Random, range(4))
        await asyncio.gather(*(asyncio.to_thread(asyncio.run, crawl(rng)) for rng in rngs))
        check_invariants(session, idle=True)


async def test_bad_input_names_its_cause():
    async def function(ids, *more):
        return list(ids)

    for options in ({"over": "id"}, {"over": "more"}, {"over": 1}, {"over": "ids", "max_size": 0}):
        with pytest.raises((TypeError, ValueError), match=list(options)[-1]):
            cached_batch(key=str, **options)(function)
    batch = cached_batch(key=str, over="ids")(function)
    for ids, cause in [("ab", "a list"), (1, "a list"), ([[1]], "hashable"), ([1], "a mapping")]:
        with pytest.raises(TypeError, match=cause):
            await batch(ids)


USER = ContextVar("user")


async def as_user(name, call):
    USER.set(name)
    return await call


async def test_calls_whose_keys_read_different_contexts_get_separate_requests():
    requests = []

    @cached_batch(key=lambda id: (id, USER.get() if id == "me" else None), over="ids")
    async def profiles(ids):
        requests.append((USER.get(), ids))
        return {id: USER.get() if id == "me" else id for id in ids}

    calls = [("ann", "me"), ("bob", "x"), ("bob", "me"), ("ann", "y"), ("eve", "z")]
    for _ in range(2):
        found = await asyncio.gather(*(as_user(user, profiles([id])) for user, id in calls))
        assert found == [{"me": "ann"}, {"x": "x"}, {"me": "bob"}, {"y": "y"}, {"z": "z"}]
    assert [user for user, _ in requests] == ["ann", "bob"]


@pytest.mark.parametrize("bobs", [[3, 4], [1, 2]])
async def test_a_merged_request_shows_its_credentials_to_no_other_context(bobs):
    requests = []

    @cached_batch(key=str, over="ids")
    async def works(ids):
        requests.append(USER.get())
        if USER.get() == "ann":
            error = PermissionError()
            error.request = "ann's expired token"
            raise error
        return dict.fromkeys(ids, "found")

    calls = [as_user("ann", works([1, 2])), as_user("ann", works([5])), as_user("bob", works(bobs))]
    first, second, bob = await asyncio.gather(*calls, return_exceptions=True)
    assert (type(first), second, bob) == (PermissionError, first, dict.fromkeys(bobs, "found"))
    assert requests == ["ann", "bob"]
