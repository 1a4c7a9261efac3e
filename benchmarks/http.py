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
from fetchcache.http.aiohttp import compat
from tests import servers

PEER, PLAIN = "aiohttp-client-cache", "plain aiohttp"
FLOOR = "a middleware that only replays"
CLIENTS = {
    OURS: lambda **options: wrap(aiohttp.ClientSession(**options), ttl=600),
    PEER: lambda **options: CachedSession(cache=CacheBackend(), **options),
    PLAIN: aiohttp.ClientSession,
}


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
        return await each(partial(reader, client), [url] * 1000, time.process_time)


async def floor(url):
    """What aiohttp itself spends on a request that a middleware answers."""
    async with aiohttp.ClientSession() as client, client.get(url) as live:
        body, flow = await live.read(), compat.Flow()
    line, headers = (live.version, live.status, live.reason), (live.headers, live.raw_headers)

    async def replay(request, handler):
        response = compat.new_response(request, request.url, line, headers, flow, 2**16)
        response.content.feed_data(body, len(body))
        response.content.feed_eof()
        return response

    async with aiohttp.ClientSession(middlewares=[replay]) as client:
        return await each(partial(read, client), [url] * 1000, time.process_time)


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


async def main():
    comparison_table()
    with tempfile.TemporaryDirectory() as folder, servers.nginx(folder) as (site, _):
        for name, size in (("1 kB", 1_000), ("20 kB", 20_000), ("2 MB", 2_000_000)):
            Path(folder, str(size)).write_bytes(os.urandom(size))
            hits = {it: partial(hit, it, f"{site}/{size}") for it in (OURS, PEER)}
            if name == "20 kB":
                hits[FLOOR] = partial(floor, f"{site}/{size}")
            await compare(f"HTTP hit, {name}", hits, PEER, 2)
        url = f"{site}/20000"
        for name, options in [
            ("with cookies", {"cookies": {"id": "1", "theme": "dark"}}),
            ("through `content`", {"reader": stream}),
        ]:
            hits = {it: partial(hit, it, url, **options) for it in (OURS, PEER)}
            await compare(f"HTTP hit, 20 kB, {name}", hits, PEER, 2)
        await compare("HTTP miss, 20 kB", {it: partial(miss, it, url) for it in CLIENTS}, PEER, 2)

    with servers.nginx(servers.MANUAL) as (site, log):
        links, requests = manual_links(site)[0], {}
        crawls = {it: partial(follow, it, links, log, requests) for it in (OURS, PEER)}
        await compare("HTTP, following the manual's links", crawls, PEER, 8, rounds=1)
    pages = len({link.partition("#")[0] for link in links})
    print(f"\nRequests for the manual's {pages} distinct URLs: {requests}")

    table(
        "1,000 callers", "calls a second", "p50", "p99", "origin requests", "calls that got a 503"
    )
    with origin.running() as site:
        for name in CLIENTS:
            await storm(name, site)
            await asyncio.sleep(0.1)
