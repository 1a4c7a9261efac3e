"""Reads with memory cold, beside each store's peers, and what a fetch costs Redis."""

import asyncio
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
from benchmarks.harness import OURS, bounded, compare, comparison_table, medians, shown, workers
from benchmarks.http import PEER, read
from fetchcache import Session, cached_artifact, url_key
from fetchcache.http import wrap
from tests import servers

SIZES = {"1 kB": (1_000, 3000), "200 kB": (200_000, 500)}


async def sqlite_reads(site, folder, name, size, count):
    Path(folder, str(size)).write_bytes(os.urandom(size))
    urls = [f"{site}/{size}?{number}" for number in range(count)]

    async def ours():
        store = f"sqlite:///{folder}/ours.db"
        async with Session("b", store=store, ttl=3600), wrap(aiohttp.ClientSession()) as client:
            return await workers(100, partial(read, client), urls)

    async def peer():
        async with CachedSession(
            cache=SQLiteBackend(f"{folder}/peer.db", fast_save=True)
        ) as client:
            return await workers(100, partial(read, client), urls)

    await ours(), await peer()
    await compare(f"SQLite read, {name}", {OURS: ours, PEER: peer}, PEER, 2, rounds=5)


async def redis_reads(port, name, size, count):
    value, urls = os.urandom(size), [f"{url}/{size}" for url in core.URLS[:count]]

    async def fetch(url) -> bytes:
        return value

    async def ours():
        async with Session("b", store=f"redis://127.0.0.1:{port}", ttl=3600):
            return await workers(100, cached_artifact(key=url_key, namespace="n")(fetch), urls)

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
    readers["cashews"] = partial(workers, 100, by_cashews, urls)
    readers["aiocache"] = partial(workers, 100, by_aiocache, urls)
    await medians(readers, 1)
    await compare(f"Redis read, {name}", readers, ["cashews", "aiocache"], 2, rounds=7)
    await cache.close(), await by_aiocache.cache.close()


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
        return bytes(20_000)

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
            for name, (size, count) in SIZES.items():
                await sqlite_reads(site, folder, name, size, count)
        for name, (size, count) in SIZES.items():
            await redis_reads(port, name, size, count)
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


if __name__ == "__main__":
    asyncio.run(hold_leases(sys.argv[1]))
