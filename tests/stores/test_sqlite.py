"""The cap, the journal mode and the upgrade of an SQLite store."""

import logging
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from fetchcache import Session, StoreError
from fetchcache.stores import sqlite_file
from tests import format1
from tests.cli.running import cli
from tests.helpers import ROOT, counting
from tests.origin import outcome, text
from tests.stores.helpers import stored
from tests.stores.test_format1 import WRITTEN_AT

CAP = 4 * 2**20


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


def query(path, sql):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(sql).fetchone()[0]


async def test_a_job_slightly_over_the_cap_resumes_with_most_of_it(sqlite_url, caplog):
    page, events = counting(lambda name: os.urandom(20_000), namespace="n"), []
    for _ in range(2):
        events.clear(), caplog.clear()
        url = f"{sqlite_url}?max_bytes={CAP}"
        async with Session("job", store=url, ttl=100, on_event=events.append) as session:
            for number in range(185):
                await page(str(number))
    assert 110 < session.stats.hits < 185
    assert "store_full" in [event.kind for event in events]
    assert [(it.levelno, "max_bytes" in it.getMessage()) for it in caplog.records] == [
        (logging.WARNING, True)
    ]


async def test_a_new_job_takes_the_room_of_an_older_one(sqlite_url):
    url, page = (
        f"{sqlite_url}?max_bytes={CAP}",
        counting(lambda _: os.urandom(100_000), namespace="n"),
    )
    for id, count in (("old", 40), ("new", 25), ("new", 25)):
        async with Session(id, store=url, ttl=100) as session:
            for number in range(count):
                await page(str(number))
    assert session.stats.hits == 25


async def test_a_value_too_large_for_the_cap_is_not_called_stored(sqlite_url, connect, origin):
    origin.reply(body=os.urandom(300_000))
    async with Session("job", store=f"{sqlite_url}?max_bytes={2**20}", ttl=100):
        async with connect().get(origin()) as response:
            await response.read()
        assert not response.headers["Cache-Status"].endswith("; stored")


async def test_marks_outlast_the_entries_under_the_cap_but_not_for_ever(
    sqlite_url, path, connect, origin, now
):
    origin.reply("/missing", status=404)
    url = f"{sqlite_url}?max_bytes={2**20}"
    async with Session("job", store=url, ttl=10_000) as session:
        await text(connect(), origin("/missing")), await text(connect(), origin(), "POST")
        now.advance(9_000)
        await session.put("tidies", 1)
    async with Session("job", store=url, ttl=10_000) as session:
        assert await outcome(connect(), origin("/missing")) != "hit"
        for number in range(20):
            await session.put(str(number), os.urandom(100_000))
        assert query(path, "SELECT count(*) FROM marks") == 1
        now.advance(10_010)
        await session.put("tidies", 1)
    assert query(path, "SELECT count(*) FROM marks") == 0


@pytest.mark.parametrize("maker_is_safe", [True, False])
async def test_workers_on_two_versions_share_a_file(sqlite_url, path, monkeypatch, maker_is_safe):
    monkeypatch.setattr(sqlite_file, "wal_is_safe", lambda version: maker_is_safe)
    async with Session("job", store=sqlite_url, ttl=100) as maker:
        await maker.put("first", 1, namespace="n")
        monkeypatch.setattr(sqlite_file, "wal_is_safe", lambda version: not maker_is_safe)
        async with Session("job", store=sqlite_url, ttl=100) as other:
            for number in range(15):
                await other.put(str(number), os.urandom(1_000_000), namespace="n")
            assert (await other.get("first", namespace="n")).value == 1
            assert sum(log.stat().st_size for log in path.parent.glob("*-wal")) < 7_000_000
        assert len((await maker.get("14", namespace="n")).value) == 1_000_000
    assert (maker.stats.store_errors, other.stats.store_errors) == (0, 0)
    assert (await cli("store", "stats", sqlite_url)).column("entries") == [16]
    assert query(path, "PRAGMA journal_mode") == ("wal" if maker_is_safe else "delete")
    assert query(path, "PRAGMA integrity_check") == "ok"


@pytest.mark.parametrize("share", [0.001, 0.5, 0.99])
async def test_a_cut_file_names_its_cure_and_can_be_cleared(sqlite_url, path, share):
    async with Session("job", store=sqlite_url, ttl=100) as session:
        for number in range(20):
            await session.put(str(number), os.urandom(30_000))
    os.truncate(path, int(path.stat().st_size * share) // 16384 * 16384 or 500)
    with pytest.raises(StoreError, match=r"damaged.*fetchcache store clear"):
        await stored(sqlite_url, "a")
    if share == 0.5:  # which would take other sessions' entries with it
        assert (await cli("store", "clear", sqlite_url, "--session", "job")).code == 1
    assert (await cli("store", "clear", sqlite_url)).code == 0
    assert (await stored(sqlite_url, "a"), path.stat().st_mode & 0o777) == (None, 0o600)


async def test_clear_never_empties_someone_elses_file(sqlite_url, path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE mine AS SELECT randomblob(100000)")
    os.truncate(path, 8192)
    assert ((await cli("store", "clear", sqlite_url)).code, path.stat().st_size) == (1, 8192)


def test_no_placeholder_is_numbered():
    """Python 3.12.3 takes one for a named placeholder, and warns."""
    sources = (ROOT / "fetchcache/stores").glob("sqlite*.py")
    assert not re.search(r"\?[0-9]", "".join(source.read_text() for source in sources))


KILLED_UPGRADE = """
import os, pathlib, sys
from fetchcache.stores.sqlite_file import File

file = File(pathlib.Path(sys.argv[1]), 2**30)
file.database.execute("PRAGMA cache_size = 0")  # so that it writes before it commits
file.database.set_trace_callback(lambda sql: sys.argv[2] in sql and os._exit(9))
file.upgrade()
"""


@pytest.mark.parametrize("killed_at", ["CREATE TABLE turns", "COMMIT"])
async def test_an_upgrade_that_is_killed_loses_nothing(sqlite_url, path, monkeypatch, killed_at):
    monkeypatch.setattr("fetchcache.support.clock.wall", lambda: WRITTEN_AT + 10)
    shutil.copyfile(format1.DATA / "every-kind-v1.db", path)
    assert subprocess.run([sys.executable, "-c", KILLED_UPGRADE, path, killed_at]).returncode == 9
    assert query(path, "PRAGMA user_version") == 1
    _, stats = await format1.read_everything(sqlite_url)
    assert (stats.misses, stats.store_errors, query(path, "PRAGMA user_version")) == (0, 0, 2)


async def test_looking_at_a_format_1_file_leaves_it_as_it_is(sqlite_url, path):
    shutil.copyfile(format1.DATA / "every-kind-v1.db", path)
    before = path.read_bytes()
    (entries,) = (await cli("store", "stats", sqlite_url)).column("entries")
    assert (await cli("store", "ls", sqlite_url)).column("namespace") == [None] * entries
    async with Session("sample", store=sqlite_url, offline=True):
        assert await format1.own_namespace("https://example.org/a") == ["one", "two"]
    assert path.read_bytes() == before


async def test_a_raised_cap_holds_for_a_url_that_names_none(sqlite_url, path, monkeypatch):
    monkeypatch.setattr(sqlite_file, "_DEFAULT_MAX_BYTES", CAP // 4)
    page = counting(lambda _: os.urandom(50_000), namespace="n")

    async def crawl(option, count):
        async with Session("job", store=sqlite_url + option, ttl=100):
            for number in range(count):
                await page(str(number))
        return query(path, "SELECT count(*) FROM entries")

    assert [await crawl(f"?max_bytes={CAP}", 40), await crawl("", 41)] == [40, 41]
    assert await crawl(f"?max_bytes={CAP // 4}", 42) < 20
    assert await crawl("", 40) < 20


async def test_a_file_on_a_full_disk_still_answers(sqlite_url, monkeypatch):
    def refuse(file):
        error = sqlite3.OperationalError("database or disk is full")
        error.sqlite_errorcode = sqlite3.SQLITE_FULL
        raise error

    page = counting(namespace="n")
    for names in ("ab", "cab"):
        async with Session("job", store=sqlite_url, ttl=100):
            for name in names:
                await page(name)
        monkeypatch.setattr(sqlite_file.File, "follow_cap", refuse)  # which starts every write
    assert page.calls == [*"abc"]
