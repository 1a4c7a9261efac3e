import asyncio
import gzip
import os
import pty
import signal
import time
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
        ["get", "x", "--page", "2"],
        ["get", "x", "--offline"],
        ["get", "x", "--rate", "nan"],
        ["get", "x", "--timeout", "nan"],
        ["get", "x", "--proxy", "socks5://me:hunter2@h"],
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


async def test_cookies_are_kept_along_one_inputs_redirects(origin, aiohttp_raw_server, sqlite_url):
    origin.reply("/login", 302, Location="/paper", Set_Cookie="seen=a/b=; Path=/")

    @origin.route("/paper")
    async def paper(request):
        return web.Response(text=request.headers.get("Cookie", "none"))

    store = ["--store", sqlite_url, "--session", "s", "--ttl", 100]
    inputs = [origin("/login"), origin("/paper")]
    done = await cli("get", *inputs, "--text", "--concurrency", 1, *store)
    assert done.column("text") == ["seen=a/b=", "none"]
    assert b"seen=a" not in Path(sqlite_url.removeprefix("sqlite:///")).read_bytes()


async def test_urls_are_sent_as_given_on_every_hop(origin):
    origin.reply("/~a", 302, Location="/%7eb?sig=%2f%3A&q=é z")
    origin.reply("/~b", Content_Security_Policy="x" * 100_000)
    listing = f"{origin('/%7Ea?x=%41%2C')}\n{origin('/1')}\t2\n"
    done = await cli("get", "-i", "-", input=listing.encode())
    assert [it.raw_path for it in origin.requests] == [
        "/%7Ea?x=%41%2C",
        "/%7eb?sig=%2f%3A&q=%C3%A9%20z",
    ]
    assert done.column("status") == [200, None]
    assert "tab" in done.lines[1]["error"]


async def test_a_token_inside_another_parameter_is_not_printed(origin):
    nested = "?next=https%3A%2F%2Fh%2F%3Faccess_token%3Dhunter2"
    origin.reply("/away", 302, Location=f"/{nested}")
    origin.reply("/picture", Content_Type="image/png")
    origin.reply("/nowhere", 302, Location=f"ftp://h/{nested}")
    inputs = [origin(path) for path in ("/away", f"/{nested}", f"/picture{nested}", "/nowhere")]
    for flag in ("--text", "--plain"):
        done = await cli("get", *inputs, flag)
        assert "4 inputs, 2 failed" in done.err
        assert "hunter2" not in done.out.decode() + done.err


async def test_a_proxy(origin):
    target = f"127.0.0.1:{servers.free_port()}"
    proxy = origin().replace("//", "//me:hunter2@")
    origin.reply(target, 407)
    done = await cli("get", f"http://{target}/a", f"https://{target}/", "--proxy", proxy)
    sent = next(it.headers for it in origin.requests if it.method == "GET")
    assert (sent["Host"], sent["Proxy-Authorization"]) == (target, "Basic bWU6aHVudGVyMg==")
    assert (done.column("status"), b"hunter2" in done.out) == ([200, None], False)


async def test_markdown_pages_and_plain_text(origin):
    page = "".join(f"<h2>Part {n}</h2><p>Read <a href=/é>this</a> first.</p>" for n in (1, 2))
    origin.reply("/page", body=page.encode(), Content_Type="text/html")
    origin.reply(
        "/hub", body=b"<meta http-equiv=refresh content=0;/page>", Content_Type="text/html"
    )
    origin.reply("/gone", 404)
    flags = ["--markdown", "--max-tokens", 20, "--page", 2, "--concurrency", 1]
    done = await cli("get", origin("/hub"), origin(), *flags)
    second = f"## Part 2\n\nRead [this]({origin('/é')}) first."
    assert [done.lines[0][name] for name in ("page", "pages", "text")] == [2, 2, second]
    assert done.lines[1]["error"] == "there is no page 2: the last is page 1"
    inputs = map(origin, ["/page", "/gone", "/page"])
    done = await cli(
        "get", *inputs, "--plain", *flags, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert (done.code, done.out.decode()) == (1, f"{second}\n\n{second}\n")
    assert done.err.splitlines()[:2] == [
        f"{origin('/page')}: page 2 of 2",
        f"{origin('/gone')}: HTTP 404 Not Found",
    ]


async def test_plain_text_sends_a_terminal_no_commands(origin):
    origin.reply(body=b"a\x1b[2Jb", Content_Type="text/plain")
    ours, theirs = pty.openpty()
    await (await start("get", origin(), "--plain", stdout=theirs)).communicate()
    assert os.read(ours, 4096).decode().strip() == "a\ufffd[2Jb"
    os.close(ours), os.close(theirs)


async def test_no_private_refuses_an_input_on_loopback(origin):
    done = await cli("get", origin(), "--no-private")
    assert ("not public" in done.lines[0]["error"], origin.requests) == (True, [])


async def test_a_repeated_line_is_a_hit_only_if_the_cache_would_answer_it(origin):
    origin.reply("/live", Cache_Control="no-store")
    origin.reply("/to-live", 302, Location="/", Cache_Control="no-store")
    process = await start("get", "-i", "-")
    listing = "".join(f"{origin(path)}\n" for path in ("/a", "/live", "/to-live")).encode()
    process.stdin.write(listing)
    for _ in range(3):
        await process.stdout.readline()
    done = await finish(process, listing)
    assert done.column("cache") == ["hit", "miss", "hit"]
    assert [origin.count(path) for path in ("/a", "/live", "/to-live")] == [1, 2, 2]
    assert "6 inputs, 0 failed; 2 hits" in done.err


async def test_time_in_the_queue_is_not_part_of_the_timeout(origin):
    @origin.route("/silent")
    async def silent(request):
        await asyncio.sleep(30)

    inputs = [origin("/silent"), origin("/silent#again"), origin()]
    done = await cli("get", *inputs, "--concurrency", 1, "--timeout", 1)
    assert done.column("error") == ["timed out after 1 s"] * 2 + [None]
    assert origin.count("/silent") == 1


async def test_rate_spaces_a_hosts_requests(origin):
    arrivals = []

    @origin.route()
    async def timed(request):
        arrivals.append(time.monotonic())
        return web.Response()

    await cli("get", *(origin(f"/?{n}") for n in range(6)), "--rate", 5)
    assert arrivals[5] - arrivals[0] > 0.5  # 1 s apart when sent, and the first may arrive late


async def test_robots(origin):
    origin.reply("/robots.txt", body=b"User-agent: kelpbot\nDisallow: /no")
    flags = ["--robots", "kelpbot", "--text", "--concurrency", 1]
    done = await cli("get", *map(origin, ["/a", "/no", "/b", "/c"]), *flags)
    assert done.column("text") == ["1", None, "1", "1"]
    assert "robots.txt" in done.lines[1]["error"]
    assert (origin.count("/robots.txt"), origin.count("/no")) == (1, 0)


async def test_a_pause_that_outlasts_the_timeout_is_not_sat_out(origin):
    origin.reply(status=429, Retry_After="600")
    done = await cli("get", origin(), origin("/next"), "--per-host", 1)
    assert "429" in done.lines[0]["error"]
    assert ("pause" in done.lines[1]["error"], len(origin.requests)) == (True, 1)


async def test_offline_answers_from_the_store_and_takes_nothing_from_it(origin, sqlite_url):
    origin.reply("/latest", 302, Location="/")
    origin.reply("/picture", Content_Type="image/png")
    store, inputs = (
        ["--store", sqlite_url, "--session", "s"],
        [origin("/latest"), origin("/picture")],
    )
    await cli("get", *inputs, *store, "--ttl", "inf")
    done = await cli(
        "get", *inputs, origin("/new"), *store, "--offline", "--text", "--robots", "me"
    )
    assert done.column("text") == ["1", None, None]
    assert "offline" in done.lines[2]["error"]
    assert (await cli("get", *inputs, *store, "--offline")).column("status") == [200, 200]
    assert len(origin.requests) == 3


async def test_a_meta_refresh_is_sent_as_it_was_spelled(origin):
    page = b'<meta http-equiv=refresh content="0; url=/paper?sig=a%2Fb%7e#top">'
    origin.reply("/hub", body=page, Content_Type="text/html")
    await cli("get", origin("/hub"), "--text")
    assert [it.raw_path for it in origin.requests] == ["/hub", "/paper?sig=a%2Fb%7e"]


async def test_warnings_give_only_advice_that_the_command_can_follow(origin, sqlite_url):
    origin.reply("/private", Cache_Control="private")
    origin.reply("/no-store", Cache_Control="no-store")
    origin.reply("/vary", Vary="Referer")
    origin.reply("/cut", body=gzip.compress(b"page" * 99)[:-4], Content_Encoding="gzip")
    urls = map(origin, ["/private", "/no-store", "/vary", "/cut", "/?api_key=hunter2"])
    done = await cli("get", *urls, "--store", sqlite_url, "--session", "job", "--ttl", 60)
    warnings = [it.partition(" (")[2] for it in done.err.splitlines() if "responses from" in it]
    assert sorted(warnings) == [
        "credentials): their requests have a header or a parameter that may be a secret."
        " If they can do without it, leave it out of -H and the URLs.",
        "no-store): the origin says no-store.",
        "not-whole): nothing shows that their bodies are whole.",
        "private): the origin marks them private.",
        "vary): they vary by a header that is left out of the key.",
    ]
