import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from fetchcache import cached_artifact
from tests import servers

ROOT = Path(__file__).parent.parent


async def settle():
    """Let everything that can run, run."""
    for _ in range(10):
        await asyncio.sleep(0)


async def spawn(awaitable):
    task = asyncio.ensure_future(awaitable)
    await settle()
    return task


async def until(condition, seconds=10):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.005)


def python(*args, **options):
    """Run Python to its end, and return its stdout."""
    done = subprocess.run(
        [sys.executable, *map(str, args)], capture_output=True, text=True, timeout=170, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_invariants(session, idle=False):
    cache = session.cache
    memory = cache.memory
    records = [record for table in memory.tables.values() for record in table.values()]
    assert memory.entries == len(records)
    assert memory.bytes == sum(record.weight() + memory.surcharge for record in records)
    assert memory.bytes <= memory.max_bytes
    assert all(memory.tables.values())
    assert set(records) <= set(memory._ring)
    tagged = {(tag, record) for tag, group in memory._tagged.items() for record in group}
    assert tagged == {(tag, record) for record in records for tag in record.tags}
    assert not (idle and memory.reserved)
    for table in [*cache.flights.tables.values(), *session.tool_flights.tables.values()]:
        listed = [flight for group in table.listed.values() for flight in group.values()]
        assert set(listed) <= table.running
        if idle:
            assert not table.running
            assert not table.listed


class Gated:
    """A cached fetcher whose calls each wait until the test settles them."""

    def __init__(self, key=lambda name: name, **options):
        self.calls = []

        @cached_artifact(key=key, **options)
        async def fetch(name):
            self.calls.append(asyncio.get_running_loop().create_future())
            return await self.calls[-1]

        self.fetch = fetch

    async def finish(self, outcome, call=-1):
        if isinstance(outcome, BaseException):
            self.calls[call].set_exception(outcome)
        else:
            self.calls[call].set_result(outcome)
        await settle()


def counting(result=lambda name: name, **options):
    """A cached fetcher, with the names that it really fetched in `.calls`."""

    @cached_artifact(key=lambda name: name, **options)
    async def fetch(name):
        fetch.calls.append(name)
        await asyncio.sleep(0)
        return result(name)

    fetch.calls = []
    return fetch


def needs_redis():
    if not servers.REDIS:
        pytest.skip("redis-server is not installed")
