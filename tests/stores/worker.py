"""A worker process: python worker.py STORE JOB ORIGIN TASK [NAME]. Prints its result."""

import asyncio
import os
import sys

import aiohttp

from fetchcache import CycleError, Session, cached_artifact, url_key
from fetchcache.http import wrap
from fetchcache.stores import protocol

store, job, origin, task, *names = sys.argv[1:]
if task == "hold":
    protocol.LEASE_SECONDS = float(names[0])


@cached_artifact(key=lambda client, url: url_key(url))
async def fetch(client, url) -> str:
    async with client.get(url, raise_for_status=True) as response:
        return await response.text()


@cached_artifact(key=lambda client, name: name)
async def circular(client, name) -> str:
    (await client.get(f"{origin}/barrier")).release()
    return await circular(client, "b" if name == "a" else "a")


async def crawl(client, through_wrap):
    async def page(url):
        return await (await client.get(url)).text() if through_wrap else await fetch(client, url)

    async def work(numbers):
        return [await page(f"{origin}/{n}") == "1" for n in numbers]

    numbers = iter(range(1000))
    return sum(map(sum, await asyncio.gather(*(work(numbers) for _ in range(50)))))


async def main():
    async with Session(job, store=store, ttl=600) as session, aiohttp.ClientSession() as client:
        if task == "crawl":
            print(await crawl(wrap(client) if names else client, bool(names)))
        elif task == "cycle":
            try:
                await circular(client, names[0])
            except CycleError:
                print("cycle")
        elif task == "write":
            for _ in range(200):
                await asyncio.gather(*(session.put(str(n), os.urandom(99_999)) for n in range(20)))
                print("written", flush=True)
        else:
            print(await fetch(client, origin))


asyncio.run(main())
