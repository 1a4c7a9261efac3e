"""`fetch_document` on the Python manual, beside a bare fetch plus trafilatura; then `extract`."""

import asyncio
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import aiohttp
import trafilatura

from benchmarks import extraction
from benchmarks.harness import bounded, comparison_table, medians, row, shown, table, workers
from fetchcache import Session
from fetchcache.documents import extract, fetch_document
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


def large_table(megabytes):
    """CPU seconds to extract and to cut into pages, and this process's peak memory."""
    line = b"<tr><td>123456</td><td>name</td><td>3.14</td><td>kelp</td></tr>"
    body = b"<table>" + line * (megabytes * 1_000_000 // len(line))
    started = time.process_time()
    document = extract(body, url="table", content_type="text/html")
    extracted = time.process_time()
    document.pages(max_tokens=2000)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return extracted - started, time.process_time() - extracted, peak


def large_tables():
    table("a page that is one table", "`extract`", "`pages`", "peak memory")
    for megabytes in (1, 15, 30):
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as fresh:
            extracting, paging, peak = fresh.submit(large_table, megabytes).result()
        row(f"{megabytes} MB", shown(extracting), shown(paging), f"{peak / 1e6:.0f} MB")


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
    large_tables()
    await extraction.main()
