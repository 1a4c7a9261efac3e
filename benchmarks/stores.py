"""Reads with memory cold, beside each store's peers, and what a fetch costs Redis."""

import asyncio
import math
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import aiocache
import aiohttp
import cashews
from aiocache.serializers import PickleSerializer
from aiohttp_client_cache import CachedSession, SQLiteBackend
from redis import Redis

from benchmarks import core
from benchmarks.harness import (
    OURS,
    bounded,
    compare,
    comparison_table,
    medians,
    row,
    shown,
    table,
    workers,
)
from benchmarks.http import PEER, read
from fetchcache import Session, cached_artifact, url_key
from fetchcache.http import wrap
from fetchcache.stores import sweep
from tests import servers


def workloads():
    """Each row's values, how many callers read them at once, and its Redis and SQLite targets."""
    small, pages = os.urandom(1_000), sorted(servers.MANUAL.rglob("*.html"))
    return {
        "1 kB": ([small] * 3000, 100, 3, 2.5),
        "1 kB, one caller": ([small] * 1000, 1, 0.95, None),
        "the manual's pages": ([page.read_bytes() for page in pages], 100, 1.5, None),
        "200 kB, random": ([os.urandom(200_000)] * 500, 100, None, None),
    }


async def sqlite_reads(site, folder, name, values, callers, target):
    files = {value: os.urandom(8).hex() for value in set(values)}
    for value, file in files.items():
        Path(folder, file).write_bytes(value)
    urls = [f"{site}/{files[value]}?{number}" for number, value in enumerate(values)]

    async def ours():
        store = f"sqlite:///{folder}/ours.db"
        async with Session("b", store=store, ttl=3600), wrap(aiohttp.ClientSession()) as client:
            return await workers(callers, partial(read, client), urls)

    async def peer():
        async with CachedSession(
            cache=SQLiteBackend(f"{folder}/peer.db", fast_save=True)
        ) as client:
            return await workers(callers, partial(read, client), urls)

    await ours(), await peer()
    await compare(f"SQLite read, {name}", {OURS: ours, PEER: peer}, PEER, target, rounds=5)


async def redis_reads(port, name, values, callers, target):
    by_url = {f"https://example.org/{name}/{n}": value for n, value in enumerate(values)}
    urls = list(by_url)

    async def fetch(url) -> bytes:
        return by_url[url]

    async def ours():
        async with Session("b", store=f"redis://127.0.0.1:{port}", ttl=3600):
            return await workers(callers, cached_artifact(key=url_key, namespace="n")(fetch), urls)

    cache = cashews.Cache()
    cache.setup(f"redis://127.0.0.1:{port}", max_connections=100)
    by_aiocache = aiocache.cached(
        3600,
        key_builder=lambda function, url: f"aiocache:{url_key(url)}",
        cache=aiocache.Cache.REDIS,
        serializer=PickleSerializer(),
        port=port,
        timeout=None,
    )(fetch)
    by_cashews = cache(ttl=3600, key="cashews:{url}", protected=False)(fetch)
    readers = {OURS: ours}
    readers["cashews"] = partial(workers, callers, by_cashews, urls)
    readers["aiocache"] = partial(workers, callers, by_aiocache, urls)
    await medians(readers, 1)
    await compare(f"Redis read, {name}", readers, "aiocache", target, rounds=7)
    await cache.close(), await by_aiocache.cache.close()


async def compression(folder):
    pages = [page.read_bytes() for page in servers.MANUAL.rglob("*.html")]
    async with Session("b", store=f"sqlite:///{folder}/manual.db", ttl=math.inf) as session:
        await workers(100, lambda page: session.put(str(id(page)), page), pages)
        stored = (await sweep.usage(session.cache.tier.run)).bytes
    size, file = sum(map(len, pages)), Path(folder, "manual.db").stat().st_size
    print(
        f"\nThe manual's {len(pages)} pages are {size / 1e6:.1f} MB. They take {size / stored:.1f}"
        f" times less as stored values, and {size / file:.1f} times less as an SQLite file."
    )


async def bulk(name, store, count):
    """Half of the entries are in the namespace that is cleared."""

    async def fetch(number) -> str:
        return "x" * 200

    halves = [cached_artifact(key=str, namespace=namespace)(fetch) for namespace in "ab"]
    async with Session("bulk", store=store, ttl=math.inf, max_bytes=0) as session:
        await workers(1000, lambda number: halves[number % 2](number), range(count))

        async def list_all():
            listed = 0
            async for _ in session.entries():
                listed += 1
            assert listed == count, listed

        times = []
        for step in (list_all, halves[0].clear, session.clear):
            started = time.perf_counter()
            await step()
            times.append(shown(time.perf_counter() - started))
        assert session.stats.store_errors == 0
    row(name, f"{count:,}", *times)


async def bulk_table(count):
    table("store", "entries", "`entries()`", "clearing half of them", "clearing the rest")
    with tempfile.TemporaryDirectory() as folder:
        await bulk("SQLite", f"sqlite:///{folder}/bulk.db?max_bytes={2**32}", count)
    with servers.redis("--slowlog-log-slower-than", 1000) as (port, _):
        await bulk("Redis", f"redis://127.0.0.1:{port}", count)
        with Redis("127.0.0.1", port) as admin:
            longest = max([it["duration"] for it in admin.slowlog_get(128)], default=1000) / 1e6
    with servers.redis_cluster() as port:
        await bulk("a cluster of three", f"redis+cluster://127.0.0.1:{port}", count)
    print(f"\nOf Redis's last 128 commands over 1 ms, the longest took {shown(longest)}.")


@cached_artifact(key=str, namespace="wake")
async def slow(name) -> float:
    print(name, flush=True)
    await asyncio.sleep(0.05)
    return time.time()


async def hold_leases(store):
    async with Session("wake", store=store, ttl=60):
        for number in range(50):
            await slow(str(number))
            await asyncio.sleep(0.01)


async def wake_up(store):
    command = (sys.executable, "-m", "benchmarks.stores", store)
    holder = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    delays = []
    async with Session("wake", store=store, ttl=60):
        async for line in holder.stdout:
            fetched_at = await slow(line.decode().strip())
            delays.append(time.time() - fetched_at)
    await holder.wait()
    return f"{shown(median(delays))} (worst of {len(delays)}: {shown(max(delays))})"


async def traffic(port):
    @cached_artifact(key=url_key, namespace="traffic")
    async def fetch(url) -> bytes:
        await asyncio.sleep(0)
        return os.urandom(20_000)

    with Redis("127.0.0.1", port) as admin:
        for kind in ("fetch", "read"):
            before = admin.info("all")
            async with Session("traffic", store=f"redis://127.0.0.1:{port}", ttl=60):
                for url in core.URLS[:2000]:  # one at a time: no batching to flatter it
                    await fetch(url)
            after = admin.info("all")

            def used(*names, before=before, after=after):
                return sum(after[name] - before[name] for name in names) / 2000

            print(
                f"\nOne unbatched 20 kB {kind} costs Redis {used('total_commands_processed'):.0f}"
                f" commands (those inside scripts included),"
                f" {used('total_net_input_bytes', 'total_net_output_bytes'):,.0f} bytes and"
                f" {shown(used('used_cpu_user', 'used_cpu_sys'))} of CPU."
            )


async def main():
    comparison_table()
    with tempfile.TemporaryDirectory() as folder, servers.redis() as (port, _):
        with servers.nginx(folder) as (site, _):
            for name, (values, callers, _, target) in workloads().items():
                await sqlite_reads(site, folder, name, values, callers, target)
        for name, (values, callers, target, _) in workloads().items():
            await redis_reads(port, name, values, callers, target)
        redis = f"redis://127.0.0.1:{port}"

        async def memory_hit(**options):
            async with Session("hits", **options):
                return await core.hit(cached_artifact(key=url_key, namespace="n")(core.fetch))

        sessions = {"with": partial(memory_hit, store=redis, ttl=600), "without": memory_hit}
        costs = await medians(sessions, 9)
        bounded("memory hit with a store", costs["with"], costs["without"], "without", 1.5)
        print(
            f"\nA waiter in another process has the value {await wake_up(redis)} after the fetch"
            f" ends on Redis, and {await wake_up(f'sqlite:///{folder}/wake.db')} on SQLite."
        )
        await traffic(port)
        await compression(folder)
    await bulk_table(100_000)


if __name__ == "__main__":
    # With a number, the bulk table for that many entries. With a URL, the other end of `wake_up`.
    argument = sys.argv[1]
    asyncio.run(bulk_table(int(argument)) if argument.isdigit() else hold_leases(argument))
