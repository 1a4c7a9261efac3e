"""Against nginx's limit_req: finding a limit with no option, and keeping a fleet under one."""

import asyncio
import multiprocessing
import random
import tempfile
import time
import tracemalloc

import aiohttp
from aiohttp import web

from benchmarks.harness import OURS, row, shown, table, workers
from fetchcache import Session
from fetchcache.hosts.gate import Gate
from fetchcache.hosts.line import Turn
from fetchcache.http import wrap
from tests import servers
from tests.hosts.limited import limited_nginx
from tests.hosts.worker import run_fleet

RIVAL_SECONDS = 120  # a rival is stopped after this long


async def fetch_all(urls, connections, callers):
    async def get(url):
        async with client.get(url) as response:
            await response.read()

    connector = aiohttp.TCPConnector(limit=connections)
    async with Session(), wrap(aiohttp.ClientSession(connector=connector)) as client:
        await workers(callers, get, urls)


def with_fetchcache(urls, connections, callers=None):
    asyncio.run(fetch_all(urls, connections, callers or len(urls)))


def with_scrapy(urls, connections, start_delay=5.0):
    import scrapy
    from scrapy.crawler import CrawlerProcess

    class Spider(scrapy.Spider):
        name, start_urls = "pages", urls

        def parse(self, response):
            pass

    process = CrawlerProcess({
        "AUTOTHROTTLE_ENABLED": True, "AUTOTHROTTLE_START_DELAY": start_delay,
        "CONCURRENT_REQUESTS": connections, "CONCURRENT_REQUESTS_PER_DOMAIN": connections,
        "LOG_ENABLED": False, "TELNETCONSOLE_ENABLED": False,
    })  # fmt: skip
    process.crawl(Spider)
    process.start()


def with_crawlee(urls, connections):
    from crawlee import ConcurrencySettings, service_locator
    from crawlee.crawlers import HttpCrawler
    from crawlee.request_loaders import ThrottlingRequestManager
    from crawlee.storage_clients import MemoryStorageClient
    from crawlee.storages import RequestQueue

    async def handle(context):
        pass

    async def crawl():
        service_locator.set_storage_client(MemoryStorageClient())
        manager = ThrottlingRequestManager(
            await RequestQueue.open(),
            domains=["127.0.0.1"],
            request_manager_opener=RequestQueue.open,
        )
        limits = ConcurrencySettings(max_concurrency=connections, desired_concurrency=connections)
        crawler = HttpCrawler(
            request_handler=handle,
            request_manager=manager,
            concurrency_settings=limits,
            configure_logging=False,
        )
        await crawler.run(urls)

    asyncio.run(crawl())


def trial(name, crawl, limit, burst, pages, *arguments, status=429):
    """Each crawl has a process of its own, and is timed by nginx's log."""
    with limited_nginx(limit, burst, status) as site:
        urls = [f"{site.base}/{number}" for number in range(pages)]
        process = multiprocessing.get_context("spawn").Process(
            target=crawl, args=(urls, *arguments)
        )
        process.start()
        process.join(RIVAL_SECONDS)
        note = " (stopped)" if process.is_alive() else ""
        process.kill()
        process.join()
        served, refused = site.times(served=True), site.times(served=False)
    seconds = max(served + refused) - min(served + refused)
    ratio = f"{seconds / (pages / limit):.2f}x{note}"
    row(name, limit, burst, f"{len(served)} of {pages}", len(refused), shown(seconds), ratio)


def limits_table():
    table("crawler", "limit a second", "burst", "pages", "refusals", "time", "of the limit's time")


def beside_rivals():
    limits_table()
    for burst in (0, 5):
        trial(OURS, with_fetchcache, 25, burst, 250, 8)
        trial(f"{OURS}, refused with 503", with_fetchcache, 25, burst, 250, 8, status=503)
        trial("Scrapy, AutoThrottle", with_scrapy, 25, burst, 250, 8)
        trial("Crawlee, ThrottlingRequestManager", with_crawlee, 25, burst, 250, 8)


def other_limits():
    limits_table()
    for limit, pages in ((2, 100), (10, 150), (50, 500), (200, 2000)):
        for burst in (0, 5):
            trial(f"{OURS}, 100 callers", with_fetchcache, limit, burst, pages, 100, 100)


def fleets():
    table("8 workers at rate=20, limit 25", "burst", "refusals", "rate")
    with tempfile.TemporaryDirectory() as folder, servers.redis() as (port, _):
        stores = {"SQLite": f"sqlite:///{folder}/store.db", "Redis": f"redis://127.0.0.1:{port}"}
        for name, store in stores.items():
            for burst in (0, 1):
                with limited_nginx(25, burst) as site:
                    run_fleet(8, store, site.base, 20, 50)
                    served, refused = site.times(served=True), site.times(served=False)
                rate = (len(served) - 1) / (served[-1] - served[0])
                row(name, burst, f"{len(refused)} in {len(served)}", f"{rate:.1f} a second")


async def random_faults():
    """What the gate costs where slowing down doesn't help."""

    async def answer(request):
        await asyncio.sleep(0.02)
        return web.Response(status=503 if rng.random() < share else 200)

    table("503s at random, 2,000 pages, 100 callers", "time")
    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    urls = [f"http://127.0.0.1:{runner.addresses[0][1]}/{number}" for number in range(2000)]
    for share in (0, 0.01, 0.05, 0.2):
        rng, started = random.Random(0), time.perf_counter()
        await fetch_all(urls, 100, 100)
        row(f"{share:.0%}", shown(time.perf_counter() - started))
    await runner.cleanup()


def a_million_hosts():
    table("hosts that each asked for a pause", "in the table", "memory")
    gate = Session().part(Gate)
    tracemalloc.start()
    for number in range(1, 1_000_001):
        gate.answered(Turn(f"host{number}.example"), 429, {"Retry-After": "60"})
        if number in (10_000, 1_000_000):
            megabytes = tracemalloc.get_traced_memory()[0] / 1e6
            row(f"{number:,}", f"{len(gate.hosts):,}", shown(megabytes, "MB"))
    tracemalloc.stop()


async def main():
    beside_rivals()
    other_limits()
    fleets()
    await random_faults()
    a_million_hosts()
