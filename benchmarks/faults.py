"""The same faults, run on fetchcache and on each peer at its safest set-up."""

import asyncio
import logging

import aiocache
import aiohttp
import cachebox
import cashews
from aiohttp_client_cache import CacheBackend, CachedSession
from async_lru import alru_cache

from benchmarks import origin
from benchmarks.harness import OURS, row, table
from fetchcache import Session, cached_artifact
from fetchcache.http import wrap


def with_cashews(fetch):
    cache = cashews.Cache()
    cache.setup("mem://")
    cached = cache(ttl=600, key="{name}", protected=True)(fetch)
    return cached, cache.delete


def with_aiocache(fetch):
    options = {
        "key_builder": lambda function, name: name,
        "serializer": aiocache.serializers.PickleSerializer(),
    }
    cached = aiocache.cached_stampede(lease=2, ttl=600, **options)(fetch)
    return cached, cached.cache.delete


def with_cachebox(fetch):
    cache = cachebox.LRUCache(0)
    cached = cachebox.cached(
        cache, key_maker=lambda name: name, postprocess=cachebox.postprocess_deepcopy
    )(fetch)
    return cached, lambda name: asyncio.sleep(0, cache.pop(name, None))


def with_async_lru(fetch):
    cached = alru_cache(None)(fetch)
    return cached, lambda name: asyncio.sleep(0, cached.cache_invalidate(name))


def with_fetchcache(fetch):
    cached = cached_artifact(key=str)(fetch)
    return cached, cached.invalidate


class Trial:
    """A fetcher that takes 50 ms and returns its own call count, under one library."""

    def __init__(self, library, fails=False):
        self.started = self.finished = 0

        async def fetch(name):
            self.started += 1
            number = self.started
            if name == "again":
                await self.call(name)
            await asyncio.sleep(0.05)
            self.finished += 1
            if fails:
                raise OSError
            return [[number]]

        self.call, self.invalidate = library(fetch)

    async def callers(self, count):
        tasks = [asyncio.ensure_future(self.call("a")) for _ in range(count)]
        await asyncio.sleep(0.01)
        return tasks


async def cancelling_the_first_caller_costs_no_second_fetch(library):
    trial = Trial(library)
    first, *rest = await trial.callers(3)
    first.cancel()
    return await asyncio.gather(*rest) == [[[1]]] * 2


async def cancelling_every_caller_stops_the_fetch(library):
    trial = Trial(library)
    for task in await trial.callers(3):
        task.cancel()
    await asyncio.sleep(0.1)
    return trial.finished == 0


async def a_failure_is_fetched_once_for_all_waiters(library):
    trial = Trial(library, fails=True)
    await asyncio.gather(*await trial.callers(3), return_exceptions=True)
    return trial.started == 1


async def invalidation_in_flight_leaves_nothing_stale(library):
    trial = Trial(library)
    (old,) = await trial.callers(1)
    await trial.invalidate("a")
    return await old == [[1]] and await trial.call("a") == [[2]]


async def a_caller_cannot_change_what_others_get(library):
    trial = Trial(library)
    for task in await trial.callers(2):
        value = await task
        value[0].append("mine")
        if value != [[1, "mine"]]:
            return False
    return await trial.call("a") == [[1]]


async def a_call_that_waits_on_itself_ends(library):
    task = asyncio.ensure_future(Trial(library).call("again"))
    await asyncio.wait([task], timeout=0.5)
    return not task.cancel() and task.exception() is not None


async def text(client, url, **options):
    async with client.get(url, **options) as response:
        return await response.text()


async def authorization_keeps_users_apart(client, url, count, users):
    pages = [await text(client, url, headers={"Authorization": user}) for user in ("ann", "bob")]
    return "bob" in pages[1]


async def cookies_in_the_jar_keep_users_apart(client, url, count, users):
    for user in ("ann", "bob"):
        client.cookie_jar.update_cookies({"user": user})
        page = await text(client, url)
    return "bob" in page


async def auth_from_a_middleware_keeps_users_apart(client, url, count, users):
    for user in ("ann", "bob"):
        users[:] = [user]
        page = await text(client, url)
    return "bob" in page


async def concurrent_callers_make_one_request(client, url, count, users):
    await count()
    await asyncio.gather(*(text(client, url) for _ in range(20)))
    return await count() == "1"


async def cancelling_the_first_caller_costs_no_second_request(client, url, count, users):
    await count()
    first, second = (asyncio.ensure_future(text(client, url)) for _ in range(2))
    await asyncio.sleep(0.02)
    first.cancel()
    await second
    return await count() == "1"


async def verdict(trial):
    task = asyncio.ensure_future(trial)
    await asyncio.wait([task], timeout=5)
    return (
        "yes"
        if not (task.cancel() or task.cancelled() or task.exception()) and task.result()
        else "**no**"
    )


async def main():
    logging.disable()  # some peers log errors that nobody retrieved
    libraries = {
        OURS: with_fetchcache, "async-lru": with_async_lru, "cachebox": with_cachebox,
        "cashews": with_cashews, "aiocache": with_aiocache,
    }  # fmt: skip
    table("decorators", *libraries)
    for scenario in (
        cancelling_the_first_caller_costs_no_second_fetch,
        cancelling_every_caller_stops_the_fetch,
        a_failure_is_fetched_once_for_all_waiters,
        invalidation_in_flight_leaves_nothing_stale,
        a_caller_cannot_change_what_others_get,
        a_call_that_waits_on_itself_ends,
    ):
        async with Session():
            cells = [await verdict(scenario(library)) for library in libraries.values()]
        row(scenario.__name__.replace("_", " "), *cells)

    clients = {
        OURS: lambda **options: wrap(aiohttp.ClientSession(**options), ttl=600),
        "aiohttp-client-cache, `include_headers=True`": lambda **options: CachedSession(
            cache=CacheBackend(include_headers=True), **options
        ),
    }
    table("clients", *clients)
    with origin.running() as site:
        for scenario in (
            authorization_keeps_users_apart,
            cookies_in_the_jar_keep_users_apart,
            auth_from_a_middleware_keeps_users_apart,
            concurrent_callers_make_one_request,
            cancelling_the_first_caller_costs_no_second_request,
        ):
            cells = [await on_client(make, scenario, site) for make in clients.values()]
            row(scenario.__name__.replace("_", " "), *cells)
    logging.disable(logging.NOTSET)


async def on_client(make, scenario, site):
    users = []

    async def sign(request, handler):
        request.headers.update([("Authorization", user) for user in users])
        return await handler(request)

    jar = aiohttp.CookieJar(unsafe=True)
    async with make(cookie_jar=jar, middlewares=[sign]) as client, aiohttp.ClientSession() as plain:
        url = f"{site}/slow/steady"
        return await verdict(scenario(client, url, lambda: text(plain, f"{site}/count"), users))
