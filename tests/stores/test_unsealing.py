"""A thread may decompress part of a large batch, and no reader depends on it."""

import asyncio
import random
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fetchcache import Session
from fetchcache.stores import envelope
from tests.helpers import counting
from tests.stores.helpers import always_read_ahead

PAGES = {str(number): random.Random(number).randbytes(20_000).hex() for number in range(30)}


class _Prompt(ThreadPoolExecutor):
    """Ends each job before any reader has begun."""

    def submit(self, job, *args):
        future = super().submit(job, *args)
        future.result()
        return future


class _Starved(ThreadPoolExecutor):
    def submit(self, job, *args):
        return super().submit(lambda: None)


@pytest.mark.parametrize("threads", [_Prompt, _Starved, ThreadPoolExecutor])
async def test_each_reader_gets_its_own_value_and_a_damaged_one_is_a_miss(
    sqlite_url, loop_errors, monkeypatch, threads
):
    fetch = counting(PAGES.get, namespace="n")
    async with Session("job", store=sqlite_url, ttl=600):
        for name in PAGES:
            await fetch(name)
    database = sqlite3.connect(sqlite_url.removeprefix("sqlite:///"), isolation_level=None)
    database.execute("UPDATE entries SET value = substr(value, 1, 9000) WHERE rowid = 30")
    database.close()
    fetch.calls.clear()
    unseal, used = envelope.unseal, set()
    monkeypatch.setattr(
        envelope, "unseal", lambda it: used.add(threading.get_ident()) or unseal(it)
    )
    asyncio.get_running_loop().set_default_executor(threads(1))
    async with Session("job", store=sqlite_url, ttl=600) as session:
        always_read_ahead(session)
        assert await asyncio.gather(*map(fetch, PAGES)) == [*PAGES.values()]
    assert fetch.calls == ["29"]
    assert len(used) in {_Prompt: [2], _Starved: [1], ThreadPoolExecutor: [1, 2]}[threads]
