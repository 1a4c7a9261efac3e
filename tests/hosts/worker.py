"""One worker of a fleet: python -m tests.hosts.worker STORE SESSION BASE RATE PAGES

It says when it is ready, and starts once its stdin closes.
"""

import asyncio
import os
import subprocess
import sys
from contextlib import ExitStack

import aiohttp

from fetchcache import Session
from fetchcache.http import Politeness, wrap


def run_fleet(workers, store, base, rate, pages):
    """Returns once each worker has asked for `pages` pages of its own."""
    arguments = map(str, (store, os.urandom(8).hex(), base, rate, pages))
    command = [sys.executable, "-m", "tests.hosts.worker", *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ExitStack() as stack:
        fleet = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(workers)]
        for worker in fleet:
            stack.callback(worker.kill)
            worker.stdout.readline()
        for worker in fleet:
            worker.stdin.close()
        assert [worker.wait(120) for worker in fleet] == [0] * workers


async def main(store, job, base, rate, pages):
    async def get(number):
        async with client.get(f"{base}/{os.getpid()}/{number}", raise_for_status=True) as response:
            await response.read()

    client = wrap(aiohttp.ClientSession(), politeness=Politeness(rate=float(rate)))
    async with Session(job, store=store, ttl=600), client:
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.read)
        await asyncio.gather(*map(get, range(int(pages))))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
