"""python -X dev -W error -m benchmarks.soak [--calls N] [--concurrency N] [STORE...]"""

import argparse
import asyncio
import gc
import logging
import os
import sys
import tempfile
import threading
import time
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp
from redis import Redis

from benchmarks.harness import row, table
from benchmarks.soak import origin
from benchmarks.soak.callers import TTL, Callers
from fetchcache import Session, retrying
from fetchcache.http import wrap
from tests import servers
from tests.stores.proxy import proxy_to

STORES = ["memory", "sqlite", "redis", "cluster"]
ENTRY_BYTES = 2_500  # the least that one of the origin's pages weighs
COLUMNS = ("right", "stub", "cancelled", "failed", "wrong", "too old")


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


async def open_store(name, stack):
    """Its URL, and what to do to it half-way."""
    if name == "sqlite":
        return f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/soak.db", None
    if name == "cluster":
        return f"redis+cluster://127.0.0.1:{stack.enter_context(servers.redis_cluster())}", None
    if name != "redis":
        return None, None
    first, _ = stack.enter_context(servers.redis("--repl-diskless-sync-delay", 0))
    second, _ = stack.enter_context(servers.redis("--replicaof", "127.0.0.1", first))
    proxy = await stack.enter_async_context(proxy_to(first))

    def fail_over():
        with Redis("127.0.0.1", first) as old, Redis("127.0.0.1", second) as new:
            new.execute_command("REPLICAOF", "NO", "ONE")
            old.execute_command("REPLICAOF", "127.0.0.1", second)
        proxy.target = second

    return proxy.url, fail_over


async def run(name, calls, concurrency, max_bytes, samples):
    async with AsyncExitStack() as stack:
        sites = stack.enter_context(origin.running())
        store, half_way = await open_store(name, stack)
        session = Session("soak", store=store, ttl=TTL, max_bytes=max_bytes)
        await stack.enter_async_context(session)

        async def client(cookies=None, **options):
            plain = await stack.enter_async_context(aiohttp.ClientSession(cookies=cookies))
            return wrap(plain, retry=retrying(max_wait=0.05), **options)

        identities = (None, None, "one", "two")
        accounts = [await client({"sid": n}, identity=it) for n, it in enumerate(identities)]
        plain = await stack.enter_async_context(aiohttp.ClientSession())
        callers = Callers(sites, plain, await client(), accounts, max(1000, calls // 10))
        remaining = iter(range(calls))

        async def work():
            for number in remaining:
                if number % (calls // 20) == 0:
                    samples.append(resident_bytes())
                if half_way and number == calls // 2:
                    half_way()
                await callers.one_call()

        await asyncio.gather(*(work() for _ in range(concurrency)))
        while any(account.pending for account in callers.accounts):
            await asyncio.sleep(0.01)
        return session.stats, callers.outcomes


async def soak(name, calls, concurrency):
    loop, problems, samples = asyncio.get_running_loop(), [], []
    loop.set_exception_handler(lambda loop, context: problems.append(context))
    loop.set_debug(False)  # a traceback for each future: it multiplies the time and hides leaks
    files, started = len(os.listdir("/proc/self/fd")), time.perf_counter()
    max_bytes = max(1000, calls // 10) * ENTRY_BYTES // 10
    async with asyncio.timeout(180 + calls / 400):  # a hang
        stats, outcomes = await run(name, calls, concurrency, max_bytes, samples)
    await asyncio.sleep(0.3)
    gc.collect()
    left = (
        len(asyncio.all_tasks()) - 1
        + len(os.listdir("/proc/self/fd")) - files
        + sum(thread.name.startswith("fetchcache") for thread in threading.enumerate())
    )  # fmt: skip
    memory = " → ".join(f"{samples[at] / 1e6:.0f}" for at in (1, 10, 15, 19))
    counts = [f"{outcomes[kind]:,}" for kind in COLUMNS]
    seconds = f"{time.perf_counter() - started:.0f} s"
    row(name, *counts, left, stats.store_errors, f"{max_bytes / 1e6:.1f}", memory, seconds)
    assert not problems, problems[:3]
    assert outcomes["wrong"] == outcomes["too old"] == left == 0
    assert outcomes["right"] > calls / 2
    assert stats.evictions > 0
    assert stats.bytes <= max_bytes
    assert name != "redis" or stats.store_errors  # or there was no failover


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--concurrency", type=int, default=10_000)
    parser.add_argument("stores", nargs="*", default=STORES)
    options = parser.parse_args()
    unraisable = []
    sys.unraisablehook = lambda failure: unraisable.append(repr(failure.exc_value))
    logging.getLogger("fetchcache").setLevel(logging.ERROR)
    table(
        "store", "right", "stubs", *COLUMNS[2:], "left over", "store faults", "`max_bytes`, MB",
        "resident MB at 5, 50, 75, 95%", "time",
    )  # fmt: skip
    for name in options.stores:
        asyncio.run(soak(name, options.calls, options.concurrency))
    assert not unraisable, unraisable[:3]


if __name__ == "__main__":
    main()
