"""An invalidation is never lost in silence."""

import asyncio
import gc
import logging
import multiprocessing
import sqlite3
import threading
from contextlib import AsyncExitStack, ExitStack, closing, contextmanager

import pytest
from redis import Redis

from fetchcache import Session, StoreError
from fetchcache.stores import tier
from tests import servers
from tests.helpers import needs_redis, until
from tests.origin import text
from tests.stores.helpers import changing, eventually, start, stored

pytestmark = pytest.mark.usefixtures("impatient", "loop_errors")


@pytest.fixture
def locked(tmp_path):
    @contextmanager
    def locked():
        with closing(sqlite3.connect(tmp_path / "store.db", isolation_level=None)) as other:
            other.execute("BEGIN EXCLUSIVE")
            yield

    return locked


def errors_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno == logging.ERROR]


@pytest.mark.parametrize("how", ["invalidate", "clear", "namespace"])
async def test_an_unconfirmed_one_raises_acts_in_memory_and_is_sent_later(sqlite_url, locked, how):
    fetch = changing()
    async with Session("job", store=sqlite_url, ttl=100) as session:
        await fetch("a"), await fetch("b")
        fetch.truth["a"] = "new"
        drop = {
            "invalidate": lambda: fetch.invalidate("a"),
            "clear": session.clear,
            "namespace": lambda: session.clear(namespace="n"),
        }[how]
        with locked():
            for _ in range(2):  # as the store fails, and then while it is known to be down
                with pytest.raises(StoreError, match="didn't confirm"):
                    await drop()
            assert await fetch("a") == "new"
        await until(lambda: not session.cache.tier.health.backoff)
        assert await stored(sqlite_url, "a") is None
        assert await stored(sqlite_url, "b") == ("old" if how == "invalidate" else None)
        await fetch("c")
        session.cache.forget_tables()
        assert (await fetch("c"), fetch.calls.count("c")) == ("old", 1)


@pytest.mark.parametrize("is_back", [True, False])
async def test_a_write_requests_drop_fails_no_call_and_is_tried_at_close(
    sqlite_url, locked, connect, origin, caplog, monkeypatch, is_back
):
    monkeypatch.setattr("fetchcache.stores.health.BACKOFF", (100, 100))  # so only close can send it
    with ExitStack() as lock:
        async with Session("job", store=sqlite_url, ttl=100):
            client = connect()
            assert await text(client, origin()) == "1"
            lock.enter_context(locked())
            assert await text(client, origin(), "PUT") == "2"
            if is_back:
                lock.close()
    assert ["never confirmed" in error for error in errors_in(caplog)] == [True] * (not is_back)
    async with Session("job", store=sqlite_url, ttl=100):
        assert await text(connect(), origin()) == ("3" if is_back else "1")


async def test_too_many_missed_invalidations_become_one_clear(
    sqlite_url, locked, monkeypatch, caplog
):
    monkeypatch.setattr(tier, "MAX_OWED", 5)
    async with Session("job", store=sqlite_url, ttl=100) as session:
        await session.put("0", "old", namespace="n")
        with locked():
            for number in range(9):
                with pytest.raises(StoreError):
                    await session.invalidate(str(number), namespace="n")
            assert len(session.cache.tier.health.owed) <= 5
    assert (await stored(sqlite_url, "0"), len(errors_in(caplog))) == (None, 1)


async def test_a_worker_that_opened_during_a_fault_has_missed_nothing(sqlite_url, locked, now):
    fetch = changing()
    await stored(sqlite_url, "creates it")
    async with AsyncExitStack() as stack:
        with locked():
            blind = await stack.enter_async_context(Session("job", store=sqlite_url, ttl=100))
            await fetch("a")
        fetch.truth["a"] = "new"
        async with Session("job", store=sqlite_url, ttl=100):
            await fetch.invalidate("a")
        await until(lambda: not blind.cache.tier.health.backoff)
        now.advance(2.1)
        assert await fetch("a") == "new"


@pytest.fixture
def snapshots(tmp_path):
    """A Redis that can be killed, and started again from its last snapshot."""
    needs_redis()
    with ExitStack() as stack:
        port, process = stack.enter_context(servers.redis("--dir", tmp_path))

        def restart():
            process.kill(), process.wait()
            stack.enter_context(servers.redis("--dir", tmp_path, port=port))

        with Redis("127.0.0.1", port) as admin:
            yield f"redis://127.0.0.1:{port}", admin.save, restart


@pytest.fixture
def backups(sqlite_url, tmp_path):
    def copy(source, target):
        with (
            closing(sqlite3.connect(tmp_path / source)) as one,
            closing(sqlite3.connect(tmp_path / target)) as other,
        ):
            one.backup(other)

    return sqlite_url, lambda: copy("store.db", "old.db"), lambda: copy("old.db", "store.db")


@pytest.mark.parametrize("how", ["invalidate", "put", "clear"])
@pytest.mark.parametrize("kind", ["snapshots", "backups"])
async def test_a_store_that_was_rolled_back_is_told_again(request, now, kind, how):
    url, save, roll_back = request.getfixturevalue(kind)
    fetch = changing()
    async with Session("job", store=url, ttl=100) as reader:
        await fetch("a")
        async with Session("job", store=url, ttl=100) as writer:
            save()
            fetch.truth["a"] = "new"
            await {
                "invalidate": lambda: fetch.invalidate("a"),
                "put": lambda: writer.put("a", "new", namespace="n"),
                "clear": writer.clear,
            }[how]()
            roll_back()

            async def is_dropped():
                return await stored(url, "a") is None

            await eventually(is_dropped)  # although the writer makes no call
        now.advance(2.1)
        assert await start(reader, fetch("a")) == "new"


async def test_a_rollback_just_before_closing_is_noticed(backups, monkeypatch):
    monkeypatch.setattr("fetchcache.stores.changes.CHECK_SECONDS", 100)
    url, save, roll_back = backups
    async with Session("job", store=url, ttl=100) as session:
        await changing()("a")
        save()
        await session.invalidate("a", namespace="n")
        roll_back()
    assert await stored(url, "a") is None


@pytest.mark.parametrize("loss", ["flushed", "evicted"])
async def test_a_lost_log_is_not_taken_for_no_changes(now, loss):
    needs_redis()
    fetch = changing()
    with servers.redis() as (port, _), Redis("127.0.0.1", port) as admin:
        url = f"redis://127.0.0.1:{port}"
        async with Session("job", store=url, ttl=100):
            await fetch("a")
            fetch.truth["a"] = "new"
            async with Session("job", store=url, ttl=100):
                await fetch.invalidate("a")
            admin.flushall() if loss == "flushed" else admin.delete(*admin.keys("*:log"))
            now.advance(2.1)
            assert await fetch("a") == "new"


async def test_a_clear_that_is_sent_again_spares_what_was_stored_since(redis_url, job, now):
    async with Session(job, store=redis_url, ttl=100) as session:
        await session.clear()
        await changing()("since")
        with Redis.from_url(redis_url) as admin:
            (log,) = admin.keys(f"*{session.cache.tier._session}:log")
            admin.delete(log)
            await until(lambda: any(b"*" in line[b"c"] for _, line in admin.xrange(log)))
    assert await stored(redis_url, "since", job) == "old"


async def test_a_worker_that_falls_behind_forgets_but_sends_nothing_again(sqlite_url, now):
    url, fetch = f"{sqlite_url}?max_bytes={2**20}", changing()  # its log keeps 262 lines
    async with Session("job", store=url, ttl=100) as reader:
        await reader.put("mine", "kept", namespace="n"), await fetch("0")
        now.advance(2.1)
        await fetch("0")
        fetch.truth["0"] = "new"
        async with Session("job", store=url, ttl=100):
            await asyncio.gather(*(fetch.invalidate(str(number)) for number in range(300)))
        now.advance(2.1)
        assert await fetch("0") == "new"
    assert await stored(url, "mine") == "kept"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("was_used", [False, True])
def test_workers_forked_from_one_session_hear_each_other(redis_url, job, now, was_used):
    session, fetch = Session(job, store=redis_url, ttl=100), changing()
    with session.use():
        if was_used:
            asyncio.run(fetch.invalidate("a"))
        fork = multiprocessing.get_context("fork")
        has_read = fork.Event()

        def invalidate():
            assert has_read.wait(30)
            asyncio.run(fetch.invalidate("a"))

        child = fork.Process(target=invalidate)
        child.start()
        assert asyncio.run(fetch("a")) == "old"
        has_read.set(), child.join()
        fetch.truth["a"] = "new"
        now.advance(2.1)
        assert (child.exitcode, asyncio.run(fetch("a"))) == (0, "new")


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_threads_never_read_what_they_have_invalidated(request, job, kind, monkeypatch):
    monkeypatch.setattr("fetchcache.stores.sqlite.LOCK_WAIT", 2.5)
    session = Session(job, store=request.getfixturevalue(f"{kind}_url"), ttl=100)
    fetch, stale = changing(), []

    async def work(own):
        with session.use():
            for version in range(25):
                fetch.truth[own] = version
                await (fetch.invalidate(own) if version % 5 else session.clear(namespace="n"))
                values = await asyncio.gather(*map(fetch, "abc"))
                stale.extend({values["abc".index(own)]} - {version})

    threads = [threading.Thread(target=asyncio.run, args=[work(own)]) for own in "abc"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    asyncio.run(session.aclose())
    assert (stale, fetch.truth) == ([], dict.fromkeys("abc", 24))


@pytest.mark.parametrize("how", ["invalidate", "call"])
async def test_a_fault_after_its_caller_was_cancelled_is_no_error_of_the_loops(
    sqlite_url, monkeypatch, how
):
    fetch, reached, fails = changing(), threading.Event(), threading.Event()

    def run(backend, operations):
        reached.set()
        fails.wait(20)
        raise OSError

    async with Session("job", store=sqlite_url, ttl=100) as session:
        with monkeypatch.context() as patch:
            patch.setattr("fetchcache.stores.sqlite.SqliteBackend._run", run)
            session.cache.trusted_until = 0.0
            call = asyncio.create_task((fetch if how == "call" else fetch.invalidate)("a"))
            await until(reached.is_set)
            call.cancel()
            await asyncio.wait([call])
            fails.set()
            await until(lambda: session.stats.store_errors)
        await until(lambda: not session.cache.tier.health.backoff)
    del call
    gc.collect()
