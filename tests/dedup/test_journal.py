import errno
import json
import os
import subprocess
import sys
import time

import pytest

from fetchcache import Guard, Session, Stub, deduped
from fetchcache.dedup.journal import WIDTH, journal_path, state_folder
from tests.helpers import ROOT, python

APPEND = """
from fetchcache import Guard
import os
for n in range(300):
    print(Guard.begin("t", os.getpid(), n).commit_full(1))
"""


@deduped("read", verify=False)
async def read(name):
    return f"secret output for {name}"


async def stubbed(name, session=None):
    """Whether a session, by default a new one as in another process, answers with a stub."""
    with (session or Session("s", journal=True)).use():
        return isinstance(await read(name), Stub)


@pytest.fixture
def path():
    return journal_path("s")


async def test_the_environment_names_the_session(monkeypatch):
    assert [type(await read("a")) for _ in range(2)] == [str, str]
    assert not state_folder().exists()
    monkeypatch.setenv("FETCHCACHE_SESSION_ID", "s")
    code = "from fetchcache import Guard; Guard.begin('t', 'x=1').commit_full(7)"
    python("-c", code)
    assert Guard.begin("t", "x=1").hit.tokens == 7
    assert [type(await read("a")) for _ in range(2)] == [str, Stub]
    assert await stubbed("a")
    assert not await stubbed("a", Session())


async def test_records_hold_only_hashes_and_counts(path):
    assert [await stubbed("secret") for _ in range(2)] == [False, True]
    assert "secret" not in path.read_text()
    assert [json.loads(line)["v"] for line in path.read_text().splitlines()] == [1, 1]
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)


async def test_version_1_opens(path, monkeypatch):
    path.parent.mkdir()
    path.write_bytes((ROOT / "tests/data/journal-v1.jsonl").read_bytes())
    monkeypatch.setattr("fetchcache.support.clock.wall", lambda: 1_800_000_060.0)
    with Session("s", journal=True).use():
        stub, hit = await read("a"), Guard.begin("grep", "path=a.py").hit
    assert (stub.call, stub.age, hit.call, hit.tokens) == (1, 60, 3, 500)


def test_numbers_are_unique_across_eight_processes(path):
    env = os.environ | {"FETCHCACHE_SESSION_ID": "s"}
    command = [sys.executable, "-c", APPEND]
    workers = [subprocess.Popen(command, env=env, stdout=subprocess.PIPE) for _ in range(8)]
    numbers = [int(line) for worker in workers for line in worker.communicate()[0].split()]
    assert sorted(numbers) == list(range(1, 2401))
    assert len([json.loads(line) for line in path.read_text().splitlines()]) == 2400


async def test_any_id_is_a_safe_and_distinct_file_name():
    ids = ["a/b", "a.b", "a_b", "A_B", "../../x", "nul\0", "é" * 999, "\udce9"]
    assert [await stubbed("a", Session(id, journal=True)) for id in ids] == [False] * len(ids)
    assert len(list(state_folder().iterdir())) == len(ids)


@pytest.mark.parametrize(
    "damage", [b'{"v":1,"key":"00', b"\xff\0garbage\n", b"\n\r\n", b'{"v":2,"new":1}\n', b"[]\n"]
)
async def test_a_bad_line_loses_only_itself(path, damage):
    live = Session("s", journal=True)
    await stubbed("before", live)
    with path.open("ab") as file:
        file.write(damage)
    await stubbed("after", live)
    for session in (live, Session("s", journal=True)):
        with session.use():
            assert [(await read(name)).call for name in ("before", "after")] == [1, 2]


@pytest.mark.parametrize("how", ["delete", "delete folder", "truncate", "replace"])
async def test_a_file_that_changes_under_a_live_session(path, how):
    live = Session("s", journal=True)
    await stubbed("a", live), await stubbed("a", live)
    path.write_bytes(b"") if how == "truncate" else path.unlink()
    if how == "delete folder":
        path.parent.rmdir()
    if how == "replace":
        for name in "wxyz":
            await stubbed(name)
        assert await stubbed("w", live)
    assert [await stubbed("a", live) for _ in range(2)] == [False, True]


@pytest.mark.parametrize(("call", "code"), [("write", errno.ENOSPC), ("open", errno.EROFS)])
async def test_a_full_or_read_only_disk_gives_the_full_output(monkeypatch, call, code):
    def refuse(*args):
        raise OSError(code, os.strerror(code))

    live = Session("s", journal=True)
    await stubbed("a", live)
    with monkeypatch.context() as broken:
        broken.setattr(os, call, refuse)
        assert [await stubbed(name, live) for name in "aabb"] == [False] * 4
        live.forget_calls()
    assert [await stubbed("a", live) for _ in range(2)] == [False, True]


async def test_forget_calls_reaches_other_processes():
    live = Session("s", journal=True)
    await stubbed("a", live)
    Session("s", journal=True).forget_calls()
    assert not await stubbed("a", live)


async def test_only_new_bytes_are_read(monkeypatch):
    live = Session("s", journal=True)
    for number in range(200):
        await stubbed(number, live)
    sizes, real = [], os.read
    monkeypatch.setattr(os, "read", lambda file, size: sizes.append(size) or real(file, size))
    assert await stubbed(0, live)
    assert sum(sizes) == 2 * WIDTH  # the one new record, and the one before it as a check


async def test_only_idle_journals_are_removed():
    for id in ("idle", "recent"):
        await stubbed("a", Session(id, journal=True))
    other = state_folder() / "notes.jsonl"
    other.write_text("mine")
    for file, hours in [(journal_path("idle"), 49), (journal_path("recent"), 47), (other, 99)]:
        os.utime(file, (time.time() - hours * 3600,) * 2)
    await stubbed("a")
    assert set(state_folder().iterdir()) == {other, journal_path("recent"), journal_path("s")}
