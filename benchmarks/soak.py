"""A seeded soak. Every answer is checked, and nothing may be left behind.

python -X dev -W error -m benchmarks.soak [--calls N] [--concurrency N] [STORE...]
"""

import argparse
import asyncio
import gc
import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import aiohttp

from benchmarks import origin
from benchmarks.harness import row, table
from fetchcache import Session, Stub, cached_artifact, deduped, retrying, url_key
from fetchcache.http import wrap
from tests import servers

USERS = (None, None, "ann", "bob")
ENTRY_BYTES = 2_500  # the least that one of the origin's pages weighs
EXPECTED = (aiohttp.ClientError, TimeoutError)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


class Soak:
    def __init__(self, site, plain, wrapped, distinct):
        self.site, self.wrapped, self.distinct = site, wrapped, distinct
        self.rng = random.Random(5)
        self.outcomes = Counter()
        self.received = set()  # hashes of the calls whose full output reached a caller

        @cached_artifact(
            key=lambda url, user: (url_key(url), user),
            namespace="soak",
            retry=retrying(max_wait=0.05),
        )
        async def fetch(url, user) -> list[str]:
            return [await self.get(plain, url, user)]

        self.fetch = fetch
        self.read = deduped("read", verify=False)(fetch)

    async def get(self, client, url, user, method="GET"):
        headers = {"Authorization": user} if user else {}
        async with client.request(method, url, headers=headers, raise_for_status=True) as response:
            return await response.text()

    async def call(self):
        rng = self.rng
        # Half of the calls go to a few hot pages, and half to far more pages than fit.
        path = f"/chaos/{rng.randrange(rng.choice((200, self.distinct)))}"
        url, user, roll = (
            f"{self.site}{path}?utm_id={rng.randrange(3)}",
            rng.choice(USERS),
            rng.random(),
        )
        if roll < 0.005:
            return await self.fetch.invalidate(url, user)
        if roll < 0.01:
            answer = await self.get(self.wrapped, url, user, "PUT")
        elif roll < 0.34:
            answer = await self.get(self.wrapped, url, user)
        else:
            tool = self.read if roll < 0.67 else self.fetch.refresh if roll < 0.675 else self.fetch
            result = await tool(url, user)
            if isinstance(result, Stub):
                self.outcomes["stub" if hash((url, user)) in self.received else "wrong"] += 1
                return None
            if tool is self.read:
                self.received.add(hash((url, user)))
            answer = result.pop()  # which would spoil it for others, if it were shared
        self.outcomes["right" if answer == origin.page(path, user) else "wrong"] += 1
        return None

    async def work(self, remaining, samples, every):
        for number in remaining:
            if number % every == 0:
                samples.append(
                    resident_bytes() - sys.getsizeof(self.received) - 36 * len(self.received)
                )
            roll = self.rng.random()
            try:
                if roll < 0.03:
                    task = asyncio.create_task(self.call())
                    await asyncio.sleep(self.rng.random() / 100)
                    self.outcomes["cancelled"] += task.cancel()
                    with suppress(asyncio.CancelledError):
                        await task
                else:
                    async with asyncio.timeout(self.rng.random() / 20 if roll < 0.06 else None):
                        await self.call()
            except EXPECTED:
                self.outcomes["failed"] += 1


async def soak(name, store, site, calls, concurrency):
    loop, problems, samples = asyncio.get_running_loop(), [], []
    loop.set_exception_handler(lambda loop, context: problems.append(context))
    loop.set_debug(False)  # a traceback for each future: it multiplies the time and hides leaks
    files, distinct = len(os.listdir("/proc/self/fd")), max(1000, calls // 10)
    max_bytes, started = distinct * ENTRY_BYTES // 10, time.perf_counter()
    async with (
        asyncio.timeout(120 + calls / 500),  # a hang
        Session("soak", store=store, ttl=3600, max_bytes=max_bytes) as session,
        aiohttp.ClientSession() as plain,
        wrap(aiohttp.ClientSession(), retry=retrying(max_wait=0.05)) as wrapped,
    ):
        run, remaining = Soak(site, plain, wrapped, distinct), iter(range(calls))
        await asyncio.gather(
            *(run.work(remaining, samples, calls // 20) for _ in range(concurrency))
        )
        stats, outcomes = session.stats, run.outcomes
    await asyncio.sleep(0.3)
    gc.collect()
    left = (
        len(asyncio.all_tasks()) - 1
        + len(os.listdir("/proc/self/fd")) - files
        + sum(thread.name.startswith("fetchcache") for thread in threading.enumerate())
    )  # fmt: skip
    memory = " → ".join(f"{samples[at] / 1e6:.0f}" for at in (1, 10, 15, 19))
    counts = [f"{outcomes[kind]:,}" for kind in ("right", "stub", "cancelled", "failed", "wrong")]
    seconds = f"{time.perf_counter() - started:.0f} s"
    row(name, *counts, left, stats.store_errors, f"{max_bytes / 1e6:.1f}", memory, seconds)
    assert not problems, problems[:3]
    assert outcomes["wrong"] == left == 0
    assert outcomes["right"] > calls / 2
    assert stats.evictions > 0
    assert stats.bytes <= max_bytes


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--concurrency", type=int, default=10_000)
    parser.add_argument("stores", nargs="*", default=["memory", "sqlite", "redis", "cluster"])
    options = parser.parse_args()
    unraisable = []
    sys.unraisablehook = lambda failure: unraisable.append(repr(failure.exc_value))
    table(
        "store", "right", "stubs", "cancelled", "failed", "wrong", "left over", "store faults",
        "`max_bytes`, MB", "resident MB at 5, 50, 75, 95%", "time",
    )  # fmt: skip
    for name in options.stores:
        with ExitStack() as stack:
            store, site = None, stack.enter_context(origin.running())
            if name == "sqlite":
                store = f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/soak.db"
            elif name == "redis":
                store = f"redis://127.0.0.1:{stack.enter_context(servers.redis())[0]}"
            elif name == "cluster":
                store = f"redis+cluster://127.0.0.1:{stack.enter_context(servers.redis_cluster())}"
            asyncio.run(soak(name, store, site, options.calls, options.concurrency))
    assert not unraisable, unraisable[:3]


if __name__ == "__main__":
    main()
