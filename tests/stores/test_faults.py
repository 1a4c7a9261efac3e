import asyncio
import os
import shutil
import signal
import sqlite3
from contextlib import closing

import aiohttp
import pytest
from redis import Redis

from fetchcache import Session, StoreError, cached_artifact
from fetchcache.stores.sqlite_file import parse, wal_is_safe
from tests import servers
from tests.helpers import ROOT, counting, needs_redis, settle, spawn, until
from tests.origin import text
from tests.stores.helpers import stored
from tests.stores.test_codec import MOMENT, Pair, Record


async def rides_out(url, break_it, mend_it, still_reads=False):
    fetch, events = counting(namespace="n"), []
    async with Session("job", store=url, ttl=1000, on_event=events.append) as session:
        await fetch("before"), await fetch("invalidated")
        break_it()
        assert await asyncio.gather(*map(fetch, "abab")) == [*"abab"]
        calls = await spawn(asyncio.gather(fetch("c"), fetch("before")))
        await (calls if still_reads else settle())  # a full store is asked for what it has
        assert calls.result() == ["c", "before"]  # it backed off: neither waited for the store
        assert session.stats.store_errors == 1
        assert "store_error" in [event.kind for event in events]
        with pytest.raises(StoreError, match="didn't confirm"):
            await fetch.invalidate("invalidated")
        mend_it()
        await until(lambda: not session.cache.tier.health.backoff)
        await fetch("after")
    assert sorted(fetch.calls) == ["a", "after", "b", "before", "c", "invalidated"]
    assert [await stored(url, key) for key in ("after", "invalidated")] == ["after", None]


@pytest.mark.parametrize("fault", ["hang", "full", "die"])
async def test_a_redis_fault_fails_no_call(fault, loop_errors, monkeypatch):
    needs_redis()
    if fault == "full":  # or the next probe's fault might be counted during the read
        monkeypatch.setattr("fetchcache.stores.health.BACKOFF", (2.0, 2.0))
    with servers.redis() as (port, process), Redis("127.0.0.1", port) as admin:
        restart = servers.redis(port=port)
        actions = {
            "hang": (
                lambda: process.send_signal(signal.SIGSTOP),
                lambda: process.send_signal(signal.SIGCONT),
            ),
            "full": (
                lambda: admin.config_set("maxmemory", 1),
                lambda: admin.config_set("maxmemory", 0),
            ),
            "die": (lambda: (process.kill(), process.wait()), restart.__enter__),
        }
        try:
            await rides_out(f"redis://127.0.0.1:{port}", *actions[fault], fault == "full")
        finally:
            if fault == "die":
                restart.__exit__(None, None, None)


async def test_a_locked_file_fails_no_call(sqlite_url, tmp_path, loop_errors):
    await stored(sqlite_url, "creates it")
    with closing(sqlite3.connect(tmp_path / "store.db", isolation_level=None)) as other:
        await rides_out(sqlite_url, lambda: other.execute("BEGIN EXCLUSIVE"), other.rollback)


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        (None, "not a database"),
        ("CREATE TABLE mine (x)", "not a fetchcache store"),
        ("PRAGMA user_version = 3", "upgrade"),
    ],
)
async def test_a_wrong_file_is_an_error_and_is_left_untouched(sqlite_url, tmp_path, sql, cause):
    path = tmp_path / "store.db"
    if cause == "upgrade":
        await stored(sqlite_url, "creates it")
    if sql:
        with closing(sqlite3.connect(path)) as database:
            database.execute(sql)
    else:
        path.write_text("my notes, which are not a database")
    before = path.read_bytes()
    with pytest.raises(StoreError, match=cause):
        await stored(sqlite_url, "a")
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


async def test_a_wrong_redis_is_an_error_that_shows_no_password(cluster_url):
    with servers.redis("--requirepass", "right") as (port, _):
        with Redis("127.0.0.1", port, password="right", db=1) as admin:
            admin.set("fetchcache:format", 3)
        for url, cause in [
            (f"redis://:hunter2@127.0.0.1:{port}", "password"),
            (f"redis://127.0.0.1:{port}", "password"),
            (f"redis://:hunter2@127.0.0.1:{servers.free_port()}", "onnect"),
            (f"redis://:right@127.0.0.1:{port}/1", "newer format"),
            (f"redis+cluster://:right@127.0.0.1:{port}", "luster"),
            (cluster_url.replace("+cluster", ""), "redis\\+cluster"),
        ]:
            with pytest.raises(StoreError, match=cause) as caught:
                await stored(url, "a")
            assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"id": None}, "id"),
        ({"ttl": None}, "ttl"),
        ({"store": "memcached://h"}, "sqlite:///"),
        ({"store": "sqlite://x.db"}, "sqlite:///"),
        ({"store": "sqlite:///x.db?size=1"}, "max_bytes"),
        ({"store": "redis://u:hunter2/x@h"}, "percent-encoded"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        Session(**{"id": "job", "store": "sqlite:///x.db", "ttl": 1} | options)
    assert "hunter2" not in str(caught.value)


def test_sqlite_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for url in ("sqlite:///x.db", f"sqlite://{tmp_path}/x.db", f"sqlite:///{tmp_path}/x.db"):
        assert parse(url)[0] == tmp_path / "x.db"
    (tmp_path / "tmp").mkdir()
    with pytest.raises(ValueError, match="could be"):
        parse("sqlite:///tmp/x.db")


def test_wal_only_where_it_is_safe():
    safe = [(3, 44, 6), (3, 50, 7), (3, 51, 3), (3, 53, 0)]
    unsafe = [(3, 40, 1), (3, 44, 5), (3, 45, 0), (3, 50, 6), (3, 51, 2)]
    assert [wal_is_safe(version) for version in safe + unsafe] == [True] * 4 + [False] * 5


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-1] + b"X", lambda data: b"\xff" * 9, lambda data: b""]
)
@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_a_corrupt_value_is_a_miss(request, tmp_path, job, kind, damage):
    url, fetch = request.getfixturevalue(f"{kind}_url"), counting(namespace="n")

    async def run():
        async with Session(job, store=url, ttl=100):
            return await fetch("value")

    asyncio.run(run())
    if kind == "sqlite":
        with closing(sqlite3.connect(tmp_path / "store.db")) as database, database:
            (data,) = database.execute("SELECT value FROM entries").fetchone()
            database.execute("UPDATE entries SET value = ?", [damage(data)])
    else:
        with Redis.from_url(url) as admin:
            for key in admin.keys("*:v:*"):
                admin.set(key, damage(admin.get(key)), keepttl=True)
    assert [asyncio.run(run()), asyncio.run(run()), len(fetch.calls)] == ["value", "value", 2]


async def test_the_file_is_private_capped_and_tidied(sqlite_url, tmp_path, now):
    path, url = tmp_path / "store.db", f"{sqlite_url}?max_bytes={2**21}"
    async with Session("job", store=url, ttl=100) as session:
        for number in range(100):
            await session.put(str(number), os.urandom(100_000), namespace="n")
        await session.put("huge", os.urandom(2**21), namespace="n")
        assert session.stats.store_errors == 0
    assert 2**20 < path.stat().st_size <= 2**21
    assert path.stat().st_mode & 0o777 == 0o600
    assert [bool(await stored(url, key)) for key in ("99", "huge")] == [True, False]
    now.advance(101)
    async with Session("job", store=url, ttl=100) as session:
        await session.put("new", 1)
    assert path.stat().st_size < 300_000


@cached_artifact(key=str, namespace="sample")
async def sample(name) -> Record | None:
    raise AssertionError("this should have come from the store")


async def test_a_version_1_store_opens(sqlite_url, tmp_path, connect, monkeypatch):
    shutil.copyfile(ROOT / "tests/data/store-v1.db", tmp_path / "store.db")
    monkeypatch.setattr("fetchcache.support.clock.wall", lambda: 1_800_000_010.0)

    async with Session("sample", store=sqlite_url, ttl=100) as session:
        assert await sample("record") == Record(MOMENT, (Pair(1, b"\xff"),), {"tag"})
        entry = await session.get(("built-in", 1.0))
        assert (entry.value, entry.claims) == ({"a": (1, b"2", MOMENT)}, 3)
        headers = {"User-Agent": "sample", "Accept-Encoding": "identity"}
        client = connect(aiohttp.ClientSession(headers=headers), retry=None)
        assert await text(client, "http://127.0.0.1:18765/page") == "a stored page"
