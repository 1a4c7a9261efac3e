"""The decorator, beside cachebox and async-lru. Every contender gets the same key function."""

import asyncio
import gc
import sys
import time
import tracemalloc
from functools import partial

import aiohttp
import cachebox
from async_lru import alru_cache
from w3lib.url import canonicalize_url

from benchmarks.harness import OURS, compare, comparison_table, each, manual_links, workers
from fetchcache import Session, cached_artifact, url_key
from fetchcache.keys.memo import MEMOS
from tests import servers

URLS = [f"https://example.com/articles/{number}" for number in range(20_000)]
MISS_TARGET = 2 if sys.version_info >= (3, 13) else 1.5
EAGER = {"eager_start": True} if sys.version_info >= (3, 12) else {}

# Unbounded, and with no copying of results: each peer's fastest set-up.
DECORATORS = {
    OURS: lambda key: cached_artifact(key=key),
    "cachebox": lambda key: cachebox.cached(cachebox.Cache(0), key_maker=key, postprocess=None),
    "async-lru": lambda key: alru_cache(None, key=key),
}


def bare(key):
    """The least that any decorator which fetches in a task must do. It guarantees nothing."""

    def decorate(function):
        values, flights = {}, {}

        async def run(name, url):
            value = values[name] = await function(url)
            for waiter in flights.pop(name):
                waiter.set_result(value)

        async def call(url):
            if (value := values.get(name := key(url))) is not None:
                return value
            loop = asyncio.get_running_loop()
            waiter = asyncio.Future(loop=loop)
            if name in flights:
                flights[name].append(waiter)
            else:
                flights[name] = [waiter]
                asyncio.Task(run(name, url), loop=loop, **EAGER)
            return await waiter

        return call

    return decorate


async def fetch(url):
    await asyncio.sleep(0)
    return "page"


def as_function(decorator, key=url_key):
    return decorator(key)(fetch)


def as_method(decorator):
    class Client:
        @decorator(lambda self, url: url_key(url))
        async def fetch(self, url):
            return "page"

    return Client()


async def hit(call):
    await each(call, URLS[:1000])
    return await each(call, URLS[:1000] * 100)


async def first_hit(call):
    await workers(100, call, URLS)
    return await each(call, URLS)


async def method_hit(client):
    await each(client.fetch, URLS[:1000])
    urls, started = URLS[:1000] * 100, time.perf_counter()
    for url in urls:
        await client.fetch(url)
    return (time.perf_counter() - started) / len(urls)


async def miss(call):
    return await workers(100, call, URLS)


async def join(decorator):
    """No fetch ends until all the callers have asked, or some would get hits in place of a wait."""
    callers, urls = 1000, URLS[:30]
    asked, all_asked = dict.fromkeys(urls, 0), {url: asyncio.Event() for url in urls}

    @decorator(url_key)
    async def call(url):
        await all_asked[url].wait()
        return "page"

    async def caller():
        for url in urls:
            asked[url] += 1
            if asked[url] == callers:
                all_asked[url].set()
            await call(url)

    started = time.perf_counter()
    await asyncio.gather(*(caller() for _ in range(callers)))
    return (time.perf_counter() - started) / (callers * len(urls))


async def bookkeeping(call):
    tracemalloc.start()
    await workers(100, call, URLS)
    await each(call, URLS)
    gc.collect()
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return used / len(URLS)


def contenders(measure, make=as_function, decorators=DECORATORS):
    async def one(decorator):
        MEMOS[url_key].clear()
        for url in URLS * 2:  # twice, since the memo may start afresh on the way
            url_key(url)
        async with Session():
            return await measure(make(decorator))

    return {name: partial(one, decorator) for name, decorator in decorators.items()}


async def unseen(make_key, urls):
    key, started = make_key(), time.perf_counter()
    for url in urls:
        key(url)
    return (time.perf_counter() - started) / len(urls)


async def follow(decorator, links, log):
    MEMOS[url_key].clear()
    log.write_text("")
    async with Session(), aiohttp.ClientSession() as client:

        @decorator
        async def page(url):
            async with client.get(url) as response:
                return await response.read()

        return await workers(100, page, links) * len(links)


async def main():
    comparison_table()
    await compare("hit, `key=url_key`", contenders(hit), "cachebox", 2)
    await compare("an entry's first hit", contenders(first_hit), "cachebox", rounds=5)
    for name, key in [("lambda", lambda url: url_key(url)), ("tuple", lambda url: (url, 1))]:
        await compare(
            f"hit, {name} key", contenders(hit, partial(as_function, key=key)), "cachebox"
        )
    await compare("hit, method", contenders(method_hit, as_method), "cachebox")
    with_floor = partial(contenders, decorators=DECORATORS | {"a bare task": bare})
    await compare("miss, 100 workers", with_floor(miss), "async-lru", MISS_TARGET)
    await compare("join, 1,000 callers a key", with_floor(join, lambda it: it), "async-lru", 2)

    with servers.nginx(servers.MANUAL) as (site, log):
        internal, external = manual_links(site)
        external = list(dict.fromkeys(external))

        def cold_url_key():
            MEMOS[url_key].clear()
            return url_key

        def cold_w3lib():
            from urllib.parse import clear_cache

            clear_cache()
            return canonicalize_url

        keys = {OURS: partial(unseen, cold_url_key, external)}
        keys["w3lib"] = partial(unseen, cold_w3lib, external)
        await compare(f"`url_key`, {len(external):,} unseen URLs", keys, "w3lib", 6, rounds=15)

        decorators = {
            OURS: lambda: cached_artifact(key=url_key),
            "async-lru + `url_key`": lambda: alru_cache(None, key=url_key),
            "async-lru + w3lib": lambda: alru_cache(None, key=canonicalize_url),
        }
        crawls = {
            name: lambda make=make: follow(make(), internal, log)
            for name, make in decorators.items()
        }
        work = f"following the manual's {len(internal):,} links"
        await compare(work, crawls, "async-lru + `url_key`", rounds=5)

    sizes = await compare(
        "bookkeeping per entry", contenders(bookkeeping), "async-lru", None, 1, "bytes"
    )
    print(f"\nAt most 300 bytes for an entry: {'met' if sizes[OURS] <= 300 else '**missed**'}.")
