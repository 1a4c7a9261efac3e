"""Real processes."""

import asyncio
import shutil
import signal
import sqlite3
import sys
from contextlib import closing

import pytest
from aiohttp import web

from fetchcache import Session
from tests.helpers import ROOT, until

WORKER = ROOT / "tests/stores/worker.py"


@pytest.fixture
async def launch(origin, job):
    processes = []

    async def launch(store, *task, id=job, script=WORKER, path=""):
        command = (sys.executable, script, store, id, origin(path), *task)
        processes.append(
            await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        )
        return processes[-1]

    yield launch
    for process in processes:
        if process.returncode is None:
            process.kill()
        await process.communicate()


async def result(process):
    output, _ = await process.communicate()
    assert process.returncode == 0
    return output.decode().strip()


def hold_the_first(origin, path):
    """The first request to `path` waits for the event that is returned."""
    release = asyncio.Event()

    @origin.route(path)
    async def handle(request):
        number = origin.count(path)
        if number == 1:
            await release.wait()
        return web.Response(text=str(number))

    return release


@pytest.mark.parametrize("task", [["crawl"], ["crawl", "wrapped"]], ids=["decorator", "wrap"])
async def test_eight_workers_make_each_request_once_and_a_restart_none(store, launch, origin, task):
    workers = [await launch(store, *task) for _ in range(8)]
    assert await asyncio.gather(*map(result, workers)) == ["1000"] * 8
    assert await result(await launch(store, *task)) == "1000"
    assert len(origin.requests) == 1000


async def test_other_ids_and_other_scripts_share_nothing(sqlite_url, launch, tmp_path):
    other_script = shutil.copy(WORKER, tmp_path)
    runs = [{}, {}, {"id": "other"}, {"script": other_script}]
    assert [await result(await launch(sqlite_url, "one", **run)) for run in runs] == [*"1123"]


async def test_holders_that_die_stop_or_are_slow(store, launch, origin):
    async def contest(path, lease):
        release = hold_the_first(origin, path)
        holder = await launch(store, "hold", str(lease), path=path)
        await origin.saw(1, path)
        return release, holder, [await launch(store, "one", path=path) for _ in range(2)]

    # Only the slow holder's lease must never lapse. The others' results are the same if theirs do.
    slow_gate, slow, slow_waiters = await contest("/slow", lease=3)
    slow_outlasts_it = asyncio.create_task(asyncio.sleep(3.5))
    _, killed, killed_waiters = await contest("/killed", lease=0.5)
    stopped_gate, stopped, stopped_waiters = await contest("/stopped", lease=0.5)
    killed.kill()
    if "sqlite" in store:  # not while it holds the file's lock, which is a fault of another kind
        with closing(sqlite3.connect(store.removeprefix("sqlite:///"))) as database:
            database.execute("BEGIN EXCLUSIVE")
            stopped.send_signal(signal.SIGSTOP)
    else:
        stopped.send_signal(signal.SIGSTOP)

    assert await asyncio.gather(*map(result, killed_waiters + stopped_waiters)) == ["2"] * 4
    stopped_gate.set(), stopped.send_signal(signal.SIGCONT)
    assert await result(stopped) == "1"
    assert await result(await launch(store, "one", path="/stopped")) == "2"

    await slow_outlasts_it
    slow_gate.set()
    assert await asyncio.gather(*map(result, [slow, *slow_waiters])) == ["1"] * 3
    assert [origin.count(path) for path in ("/slow", "/killed", "/stopped")] == [1, 2, 2]


async def test_a_cycle_across_workers_does_not_hang(store, launch, origin):
    @origin.route("/barrier")
    async def both_hold_their_leases(request):
        await until(lambda: origin.count("/barrier") >= 2)
        return web.Response()

    workers = [await launch(store, "cycle", name) for name in "ab"]
    assert await asyncio.gather(*map(result, workers)) == ["cycle"] * 2


async def test_a_kill_during_writes_leaves_sqlite_intact(sqlite_url, launch, tmp_path, job):
    for pause in (0.001, 0.007, 0.02):
        writer = await launch(sqlite_url, "write")
        await writer.stdout.readline()
        await asyncio.sleep(pause)
        writer.kill()
        await writer.wait()
        async with Session(job, store=sqlite_url, ttl=600) as session:
            assert [len((await session.get(str(n))).value) for n in range(20)] == [99_999] * 20
        with closing(sqlite3.connect(tmp_path / "store.db")) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
