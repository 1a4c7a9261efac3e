import asyncio
import os
import pty
import signal
from pathlib import Path

import pytest
from aiohttp import web

from tests import servers
from tests.cli.running import cli, finish, start
from tests.origin import Origin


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
    with open(reader, "rb") as output:
        # The whole line: closing the pipe in the middle of one would end the command by itself.
        await asyncio.to_thread(output.readline)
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
