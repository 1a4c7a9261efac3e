"""`fetch_document` on the Python manual, beside a bare fetch plus trafilatura."""

import asyncio
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import aiohttp
import trafilatura

from benchmarks.harness import bounded, comparison_table, medians, row, shown, workers
from fetchcache import Session
from fetchcache.documents import fetch_document
from tests import servers


async def bare(client, url):
    async with client.get(url) as response:
        return trafilatura.extract(await response.text(), include_comments=False)


async def timed(fetch, urls, concurrency, stalls):
    async def watch_the_loop():
        while True:
            before = time.perf_counter()
            await asyncio.sleep(0.005)
            stalls.append(time.perf_counter() - before - 0.005)

    watcher = asyncio.create_task(watch_the_loop())
    async with Session(), aiohttp.ClientSession() as client:
        seconds = await workers(concurrency, partial(fetch, client), urls)
    watcher.cancel()
    return seconds


async def main():
    pages = sorted(servers.MANUAL.glob("library/*.html"))[::5]
    pool = ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))
    ways = {
        "bare": (bare, 1),
        "one at a time": (fetch_document, 1),
        "threads": (fetch_document, 8),
        "processes": (partial(fetch_document, executor=pool), 8),
    }
    stalls = {name: [] for name in ways}
    with pool, servers.nginx(servers.MANUAL) as (site, _):
        urls = [f"{site}/library/{page.name}" for page in pages]
        for fetch, _ in ways.values():
            await timed(fetch, urls[:4], 4, [])  # imports and worker start-up
        runs = {
            name: partial(timed, fetch, urls, concurrency, stalls[name])
            for name, (fetch, concurrency) in ways.items()
        }
        costs = await medians(runs, 3)
    comparison_table()
    work = f"`fetch_document`, a miss ({len(urls)} pages)"
    bounded(work, costs["one at a time"], costs["bare"], "fetch + trafilatura", 1.1)
    gain = costs["one at a time"] / costs["processes"]
    goal = f"1.6x: {'met' if gain >= 1.6 else '**missed**'}"
    threads = f"8 at once on threads {shown(costs['threads'])}"
    row(
        "with a pool of 2 processes",
        shown(costs["processes"]),
        threads,
        f"{gain:.2f}x one at a time",
        goal,
    )
    worst = ", ".join(f"{name} {shown(max(times))}" for name, times in stalls.items())
    print(f"\nWorst event-loop stall: {worst}.")
