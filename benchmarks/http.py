"""The wrapped client against nginx, beside aiohttp-client-cache and plain aiohttp."""

import asyncio
import os
import random
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import quantiles

import aiohttp
from aiohttp_client_cache import CacheBackend, CachedSession

from benchmarks import origin
from benchmarks.harness import (
    OURS,
    compare,
    comparison_table,
    each,
    manual_links,
    row,
    shown,
    table,
    workers,
)
from fetchcache.http import wrap
from tests import servers

PEER, PLAIN = "aiohttp-client-cache", "plain aiohttp"
CLIENTS = {
    OURS: lambda ttl=600, **options: wrap(aiohttp.ClientSession(**options), ttl=ttl),
    PEER: lambda ttl=600, **options: CachedSession(
        cache=CacheBackend(cache_control=ttl is None), **options
    ),
    PLAIN: aiohttp.ClientSession,
}


async def passing_on(request, handler):
    return await handler(request)


async def read(client, url):
    async with client.get(url) as response:
        return await response.read()


async def stream(client, url):
    async with client.get(url) as response:
        async for _ in response.content.iter_chunked(65536):
            pass


async def hit(name, url, reader=read, **options):
    async with CLIENTS[name](**options) as client:
        await reader(client, url)
        return await each(partial(reader, client), [url] * 2000, time.process_time)


async def miss(name, url):
    async with CLIENTS[name]() as client:
        urls = [f"{url}?n={number}" for number in range(2000)]
        return await workers(100, partial(read, client), urls, time.process_time)


async def follow(name, links, log, requests):
    log.write_text("")
    async with CLIENTS[name]() as client:
        seconds = await workers(100, partial(read, client), links) * len(links)
    requests[name] = len(log.read_text().splitlines())
    return seconds


async def storm(name, site):
    rng, times, failures = random.Random(3), [], 0
    ranks = rng.choices(range(2000), [1 / (rank + 1) for rank in range(2000)], k=20_000)

    async def timed(rank):
        nonlocal failures
        started = time.perf_counter()
        async with client.get(f"{site}/slow/{rank}") as response:
            await response.read()
        failures += response.status != 200
        times.append(time.perf_counter() - started)

    async with CLIENTS[name]() as client, aiohttp.ClientSession() as plain:
        seconds = await workers(1000, timed, ranks)
        requests = int(await read(plain, f"{site}/count"))
    cuts = quantiles(times, n=100)
    row(name, f"{1 / seconds:,.0f}", shown(cuts[49]), shown(cuts[98]), f"{requests:,}", failures)


async def hits_and_misses():
    with tempfile.TemporaryDirectory() as folder, servers.nginx(folder) as (site, _):
        for size in (1_000, 20_000, 2_000_000):
            Path(folder, str(size)).write_bytes(os.urandom(size))
            os.utime(Path(folder, str(size)), (0, 1e9))  # old, so that it is fresh by its headers
        for name, size, options, target in [
            ("1 kB", 1_000, {}, 4.5),
            ("20 kB", 20_000, {}, 4.5),
            ("2 MB", 2_000_000, {}, 4.5),
            ("by the origin's headers", 20_000, {"ttl": None}, 3.5),
            ("with two cookies", 20_000, {"cookies": {"id": "1", "theme": "dark"}}, 3),
            ("behind another middleware", 20_000, {"middlewares": [passing_on]}, 1.25),
            ("read through `content`", 20_000, {"reader": stream}, 2),
        ]:
            hits = {it: partial(hit, it, f"{site}/{size}", **options) for it in (OURS, PEER)}
            await compare(f"HTTP hit, {name}", hits, PEER, target)
        misses = {it: partial(miss, it, f"{site}/20000") for it in CLIENTS}
        await compare("HTTP miss, 20 kB", misses, PEER, 2)


async def the_manual():
    with servers.nginx(servers.MANUAL) as (site, log):
        links, requests = manual_links(site)[0], {}
        pages = [link.partition("#")[0] for link in links]
        ours = partial(follow, OURS, links, log, requests)
        for name, theirs, target in [
            ("with fragments stripped for the peer", pages, 2.5),
            ("as they are", links, 8),
        ]:
            crawls = {OURS: ours, PEER: partial(follow, PEER, theirs, log, requests)}
            await compare(f"HTTP, the manual's links {name}", crawls, PEER, target, rounds=3)
    print(f"\nRequests for the links as they are, to {len(set(pages))} distinct URLs: {requests}")


async def main():
    comparison_table()
    await hits_and_misses()
    await the_manual()
    table(
        "1,000 callers", "calls a second", "p50", "p99", "origin requests", "calls that got a 503"
    )
    with origin.running() as site:
        for name in CLIENTS:
            await storm(name, site)
            await asyncio.sleep(0.1)
