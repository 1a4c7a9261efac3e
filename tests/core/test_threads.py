"""Several threads, each with its own loop, on one session. CI also runs this without the GIL."""

import asyncio
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from fetchcache import Session, cached_artifact
from tests.helpers import check_invariants

THREADS = 6


@pytest.fixture(autouse=True)
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@pytest.mark.parametrize(("stored", "calls"), [(False, 4000), (True, 150)], ids=["memory", "store"])
@pytest.mark.parametrize("change", ["invalidate", "put", "clear"])
def test_no_call_reads_what_its_own_thread_has_replaced(sqlite_url, stored, calls, change):
    options = {"store": sqlite_url, "ttl": 600} if stored else {}
    session, versions = Session("job", max_bytes=12_000, **options), [0] * (3 * THREADS)

    @cached_artifact(key=str, namespace="n")
    async def read(number):
        return versions[number], "x" * (number * 50)

    async def replace(number):
        versions[number] += 1
        if change == "put":
            await session.put(str(number), (versions[number], ""), namespace="n")
        else:
            await (session.clear() if change == "clear" else read.invalidate(number))

    async def work(thread):
        rng = random.Random(thread)
        with session.use():
            for _ in range(calls):
                number = rng.randrange(len(versions))
                if number % THREADS == thread:  # only this thread changes it
                    await replace(number)
                    assert (await read(number))[0] == versions[number]
                else:
                    await read(number)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(lambda thread: asyncio.run(work(thread)), range(THREADS)))
    check_invariants(session, idle=True)
    asyncio.run(session.aclose())
    assert (session.stats.bytes, session.stats.entries) == (0, 0)
