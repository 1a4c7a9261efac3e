import asyncio
import json
import os
import pty
import signal
import sys
from asyncio.subprocess import PIPE
from pathlib import Path
from typing import NamedTuple

import pytest
from aiohttp import web
from redis import Redis

from fetchcache import Session
from tests import servers
from tests.origin import Origin


class Done(NamedTuple):
    code: int
    out: bytes
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    def column(self, name):
        return [line.get(name) for line in self.lines]


async def start(*args, flags=(), **options):
    command = (sys.executable, *flags, "-m", "fetchcache", *map(str, args))
    streams = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
    return await asyncio.create_subprocess_exec(*command, **streams | options)


async def finish(process, input=b""):
    out, err = await process.communicate(input)
    assert b"Traceback" not in err
    return Done(process.returncode, out, err.decode())


async def cli(*args, input=b"", **options):
    return await finish(await start(*args, **options), input)


async def run(code, *flags, **options):
    return await cli("run", "--session", "s", *flags, "--", sys.executable, "-c", code, **options)


@pytest.mark.parametrize("command", [[], ["get"], ["key"], ["run"], ["store"]])
async def test_help_has_an_example(command):
    assert b"Example" in (await cli(*command, "--help")).out


async def test_key():
    texts = ["HTTP://u:hunter2@H/a/?token=hunter2#c", "DOI: 10.5555/AB", "Why C++?", "x" * 70_000]
    done = await cli("key", *texts)
    assert done.column("kind") == ["url", "doi", "query"]
    assert done.column("normal")[1:] == ["10.5555/ab", "why c++"]
    assert (done.code, b"hunter2" in done.out, "64 KiB" in done.err) == (1, False, True)


async def test_get_answers_in_order_and_survives_bad_inputs(origin):
    origin.reply("/old", 301, Location="/a")
    origin.reply("/gone", 404)
    origin.reply("/10.5555/x", 302, Location="/b")
    origin.stream(asyncio.Event(), path="/slow")
    refused = f"http://u:hunter2@127.0.0.1:{servers.free_port()}/?token=hunter2"
    paths = ["/slow", "/a", "/a?utm_id=1", "/old", "/gone"]
    inputs = [*map(origin, paths), "doi:10.5555/X", "not a url", refused]
    done = await cli("get", *inputs, "--timeout", 1.5, "--resolver", origin())
    assert done.column("input")[:7] == inputs[:7]
    assert done.column("status")[1:] == [200, 200, 200, 404, 200, None, None]
    assert done.lines[1] == {
        "input": origin("/a"), "url": origin("/a"), "status": 200, "cache": "miss", "size": 1,
    }  # fmt: skip
    assert (done.lines[3]["url"], origin.count("/a")) == (origin("/a"), 1)
    causes = ["timed out", "HTTP 404", "not an http(s) URL or a DOI", "Cannot connect"]
    for error, cause in zip(filter(None, done.column("error")), causes, strict=True):
        assert cause in error
    assert (done.code, done.err.split(";")[0]) == (1, "8 inputs, 4 failed")
    assert b"hunter2" not in done.out


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("source", ["file", "stdin"])
async def test_lists_as_people_save_them(origin, tmp_path, newline, source):
    lines = ["\ufeff# links", "", f"  {origin('/a#top')}\t", "  # note", f"{origin('/é')}  # why"]
    data = newline.join(lines).encode()
    (tmp_path / "list").write_bytes(data)
    done = await cli("get", "-i", tmp_path / "list" if source == "file" else "-", input=data)
    assert (done.code, done.column("input")) == (0, [origin("/a#top"), origin("/é")])


async def test_lists_that_are_not_utf8_or_have_a_huge_line(origin):
    done = await cli("get", "-i", "-", input=origin().encode("utf-16"))
    assert (done.code, "UTF-8" in done.err) == (1, True)
    listing = f"{origin('/' + 'x' * 500_000)}\n{origin('/é')}\n{origin()}"
    done = await cli("get", "-i", "-", input=listing.encode("latin-1"))
    assert "64 KiB" in done.lines[0]["error"]
    assert "UTF-8" in done.lines[1]["error"]
    assert done.column("status") == [None, None, 200]


async def test_text_and_saved_bodies(origin, tmp_path):
    paths = ["/..%2F..%2Fescape", "/a", "/A", "/a?x=1", "/" + "n" * 500]
    origin.stream(b"half", None, path="/cut", Content_Type="text/plain")
    for flags in ([], ["--text"]):
        folder = tmp_path / f"out{len(flags)}"
        done = await cli("get", *map(origin, [*paths, "/cut"]), "-o", folder, *flags)
        files = [Path(name) for name in done.column("file")[:-1]]
        assert sorted(files) == sorted(folder.iterdir())
        assert done.column("text")[:-1] == [file.read_text() if flags else None for file in files]


async def test_the_per_host_limit_and_headers(origin, aiohttp_raw_server):
    other, running, most = await Origin().start(aiohttp_raw_server), set(), []
    origin.reply("/away", 302, Location=other())

    @origin.route()
    async def slow(request):
        running.add(request.query_string)
        most.append(len(running))
        await asyncio.sleep(0.05)
        running.remove(request.query_string)
        return web.Response()

    headers = ["-H", "X-Api-Key: k", "-H", "User-Agent:me"]
    await cli("get", *(origin(f"/?{n}") for n in range(12)), origin("/away"), *headers)
    assert max(most) == 4
    sent = [it.requests[0].headers for it in (origin, other)]
    assert [(it.get("X-Api-Key"), it["User-Agent"]) for it in sent] == [("k", "me"), (None, "me")]


@pytest.mark.parametrize(
    "args",
    [
        ["get"],
        ["get", "x", "-H", "hunter2"],
        ["get", "x", "--store", "sqlite:///x.db"],
        ["get", "-i", "no-such-file"],
        ["get", "x", "--timeout", "0"],
        ["store", "stats"],
        ["store", "stats", "hunter2://x"],
    ],
)
async def test_bad_usage(args):
    done = await cli(*args)
    assert (done.code, done.out, "hunter2" in done.err) == (2, b"", False)


@pytest.mark.parametrize(("how", "code"), [("interrupt", 130), ("pipe", 141)])
async def test_get_ends_cleanly(origin, how, code):
    reader, writer = os.pipe()
    process = await start("get", "-i", "-", stdout=writer)
    os.close(writer)
    process.stdin.write(f"{origin()}\n".encode())
    await asyncio.to_thread(os.read, reader, 1)
    os.close(reader)
    if how == "interrupt":
        process.send_signal(signal.SIGINT)
    else:
        process.stdin.write(f"{origin()}\n".encode())
    assert await process.wait() == code  # with stdin still open
    assert (await finish(process)).err.count("\n") == 1


async def test_progress_shows_on_a_terminal_only(origin):
    ours, theirs = pty.openpty()
    process = await start("get", origin(), stderr=theirs)
    await process.communicate()
    assert b"0/1" in os.read(ours, 4096)
    os.close(ours), os.close(theirs)
    assert "0/1" not in (await cli("get", origin())).err


async def test_get_resumes_from_a_store_which_can_be_tidied(origin, store, job):
    args = ("get", origin("/a"), origin("/b"), "--store", store, "--ttl", 100, "--session")
    assert (await cli(*args, job)).column("cache") == ["miss"] * 2
    assert (await cli(*args, job)).column("cache") == ["hit"] * 2
    async with Session(job + "x", store=store, ttl=100) as other:
        await other.put("kept", 1), await other.put("expired", 1, ttl=0.001)
    mine = (store, "--session", job)
    assert (await cli("store", "stats", *mine)).column("entries") == [2]
    assert (await cli("store", "prune", store)).lines == [{"removed": int("sqlite" in store)}]
    assert (await cli("store", "clear", *mine)).lines == [{"removed": 2}]
    assert (await cli("store", "stats", *mine)).column("entries") == [0]
    assert (await cli("store", "stats", store, "--session", job + "x")).column("entries") == [1]
    await cli("store", "clear", store)
    assert (await cli("store", "stats", store)).column("entries") == [0]


async def test_store_touches_only_its_own(redis_url, sqlite_url, tmp_path):
    with Redis.from_url(redis_url) as admin:
        admin.mset({"mine": 1, "fetchcache:mine:too": 2})
        await cli("store", "clear", redis_url)
        assert admin.exists("mine", "fetchcache:mine:too") == 2
    done = await cli("store", "stats", sqlite_url)
    assert (done.code, "no store" in done.err, list(tmp_path.iterdir())) == (1, True, [])


async def test_run_stubs_a_repeat_but_always_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = bytes(range(256)) * 10
    Path("data").write_bytes(data)
    code = "import os; os.write(1, open('data', 'rb').read()); os.write(2, b'ran\\n')"
    first, second = await run(code), await run(code)
    assert (first.out, first.err) == (data, "ran\n# fetchcache: call #1, ~1,600 tokens\n")
    assert second.out.startswith(b"# run: already returned in call #1 (~")
    assert second.out.endswith(b"pass --force to repeat\n")
    assert second.err.startswith("ran\n# fetchcache: same as call #1, ~1,58")
    assert (await run(code, "--force")).out == data
    monkeypatch.setenv("FETCHCACHE_FOOTER", "off")
    quiet = await run(code, "--format", "json")
    assert (quiet.column("dup_of_call"), quiet.err) == ([3], "ran\n")
    Path("data").write_bytes(b"changed")
    assert (await run(code)).out == b"changed"
    Path("elsewhere").mkdir()
    Path("elsewhere/data").write_bytes(b"changed")
    assert (await run(code, cwd="elsewhere")).out == b"changed"


async def test_run_never_stubs_or_records_a_failure():
    code = "import sys; print('same'); sys.exit(int(input()))"
    results = [await run(code, input=status) for status in (b"3", b"0", b"3")]
    assert [(done.code, done.out) for done in results] == [(n, b"same\n") for n in (3, 0, 3)]
    assert (await run("import os; os.kill(os.getpid(), 9)")).code == 137
    assert (await cli("run", "--session", "s", "--", "no-such-command")).code == 127


async def test_run_passes_long_output_through():
    assert [len((await run("print('x' * 2**25)")).out) for _ in range(2)] == [2**25 + 1] * 2


async def test_run_passes_a_signal_on_and_keeps_what_was_printed():
    code = "import os, time; os.write(1, b'so far'); os.write(2, b'\\n'); time.sleep(60)"
    process = await start("run", "--session", "s", "--", sys.executable, "-c", code)
    await process.stderr.readline()
    process.terminate()
    assert (await finish(process))[:2] == (143, b"so far")


async def test_run_without_a_session_uses_no_shell_and_loads_no_aiohttp():
    done = await cli("run", "echo", "$HOME;", "--force", flags=["-X", "importtime"])
    assert done.out == b"$HOME; --force\n"
    assert "FETCHCACHE_SESSION_ID" in done.err
    assert "aiohttp" not in done.err
    assert "asyncio" not in done.err
