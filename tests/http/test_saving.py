"""Real sites' cookies, tokens and TLS: what is saved, what is said, and what is never written."""

import asyncio
import gzip
import zlib

import aiohttp
import pytest
from aiohttp import web

from fetchcache import Session
from fetchcache.http import wrap
from tests.http.sites import PAGES, SET_UPS, Site
from tests.origin import outcome, text


def written(tmp_path):
    """The store's file and its write-ahead log. Bodies this short aren't compressed."""
    files = [tmp_path / "store.db", tmp_path / "store.db-wal"]
    return b"".join(file.read_bytes() for file in files if file.exists())


@pytest.fixture
async def stored(sqlite_url):
    async with Session("job", store=sqlite_url, ttl=600) as session:
        yield session


@pytest.mark.parametrize("name", SET_UPS)
async def test_thirty_pages_cost_thirty_requests_and_then_none(name, sqlite_url, tmp_path, caplog):
    options = {"identity": "crawler"} if SET_UPS[name].needs_identity else {}
    costs = []
    async with Site(SET_UPS[name]).running() as site:
        for _ in range(3):
            async with (
                Session("job", store=sqlite_url, ttl=600) as session,
                wrap(aiohttp.ClientSession(**site.client_options()), **options) as client,
            ):
                costs.append(await site.crawl(client))
    assert (costs, session.stats.unstored, caplog.messages) == ([PAGES, 0, 0], 0, [])
    assert not any(secret in written(tmp_path) for secret in (b"SECRET", b"value-of-cookie"))


@pytest.mark.parametrize(
    ("name", "detail"),
    [
        ("a bearer token", "credentials"),
        ("an API key in the URL", "credentials"),
        ("a version header", "credentials"),
        ("a session cookie", "cookies"),
        ("an `SSLContext`", "route"),
        ("`Cache-Control: private`", "private"),
    ],
)
async def test_what_stays_out_of_the_store_says_why_once(name, detail, stored, tmp_path, caplog):
    async with (
        Site(SET_UPS[name]).running() as site,
        wrap(aiohttp.ClientSession(**site.client_options())) as client,
    ):
        await site.crawl(client, rounds=1)
        status = await outcome(client, f"{site.base}/last", **site.set_up.request(0, []))
    assert (status, stored.stats.unstored) == (f"fwd=uri-miss; detail={detail}", PAGES + 1)
    assert ["identity=" in line and "SECRET" not in line for line in caplog.messages] == [True]
    assert b"/last" not in written(tmp_path)


async def test_an_origin_that_gives_no_lifetime_is_asked_each_time_with_one_hint(origin, caplog):
    async with wrap(aiohttp.ClientSession()) as client:
        assert [await text(client, origin()) for _ in range(3)] == [*"123"]
    assert ["ttl=600" in line for line in caplog.messages] == [True]


async def test_identities_and_their_credentials_stay_apart(origin, connect, stored):
    asks = [
        (connect(identity=name), {"headers": headers})
        for name in ("one", "two", None)
        for headers in ({}, {"Authorization": "a"}, {"Authorization": "b"}, {"X-Version": "2"})
    ]
    for _ in range(2):
        pages = [await text(client, origin(), **options) for client, options in asks]
        assert pages == [str(number + 1) for number in range(len(asks))]


async def test_a_known_clients_write_after_its_login_drops_earlier_runs(
    origin, connect, sqlite_url
):
    @origin.route("/login")
    async def login(request):
        return web.Response(headers={"Set-Cookie": f"sid={origin.count('/login')}"})

    pages = []
    for writes in (False, False, True):
        async with Session("job", store=sqlite_url, ttl=600):
            client = connect(identity="me")
            await text(client, origin("/login"), "POST")
            if writes:
                await text(client, origin("/w"), "POST")
            pages.append(await text(client, origin()))
    assert pages == [*"112"]


@pytest.mark.parametrize("identity", [None, "me"])
async def test_a_logout_by_a_link_ends_the_pages_of_that_login(origin, connect, stored, identity):
    @origin.route("/me")
    async def me(request):
        return web.Response(text=request.cookies.get("sid", "nobody"))

    client = connect(identity=identity)
    origin.reply("/login", Set_Cookie="sid=ann")
    origin.reply("/flash", Set_Cookie="message=; Max-Age=0")
    origin.reply("/logout", 302, Location="/", Set_Cookie="sid=; Max-Age=0")
    await text(client, origin("/login"), "POST")
    paths = ["/me", "/flash", "/me", "/logout", "/me"]
    assert [await text(client, origin(it)) for it in paths][::2] == ["ann", "ann", "nobody"]
    assert origin.count("/me") == 2


@pytest.mark.parametrize("identity", [None, "me"])
async def test_a_page_that_set_a_cookie_is_not_replayed_to_a_jar_that_lost_it(
    origin, connect, session, identity
):
    client = connect(identity=identity)
    origin.reply("/form", Set_Cookie="sid=1; Path=/account")
    assert [await text(client, origin("/form")) for _ in "12"] == ["1", "1"]
    client.cookie_jar.clear()
    assert await origin.together(*(text(client, origin("/form")) for _ in "123")) == ["2"] * 3
    assert len(client.cookie_jar) == 1


async def test_a_page_that_changes_or_removes_a_cookie_always_does(origin, client, session):
    for path, cookie in [("/en", "l=en"), ("/fr", "l=fr"), ("/none", "l=; Max-Age=0")]:
        origin.reply(path, Set_Cookie=cookie)
    for language in ["en", "fr", "none"] * 2 + ["fr", "en"] * 2:
        await text(client, origin(f"/{language}"))
        assert [it.value for it in client.cookie_jar] == [language] * (language != "none")


@pytest.mark.parametrize("every", [1, 4])
async def test_variants_of_a_rotating_cookie_do_not_pile_up(origin, client, session, every, caplog):
    async def page(request):
        number = len(origin.requests)
        return web.Response(headers={} if number % every else {"Set-Cookie": f"c={number}"})

    origin.handlers.update({f"/{n}": page for n in range(5)})
    for number in range(200):
        await text(client, origin(f"/{number % 5}"))
    assert session.stats.entries <= 6
    assert ["identity=" in line for line in caplog.messages] == [True]


@pytest.mark.parametrize(
    ("header", "value", "is_stored"),
    [
        ("X-Auth-Token", "SECRET", False),
        ("X-CSRF-Token", "SECRET", False),
        ("X-Api-Key", "SECRET", False),
        ("Link", "</a>; rel=prev, </a?access_token=SECRET>; rel=next", False),
        ("Link", "</a?next=%2Fb%3Ftoken%3DSECRET>", False),
        ("Content-Location", "//ann:SECRET@host/", False),
        ("Link", "</a;jsessionid=SECRET>; rel=next", False),
        ("Link", "</a?to=https://ann:SECRET@host/>", False),
        ("Refresh", "5; url=/a?sig=SECRET", False),
        ("X-Echo", "you sent SECRET-SECRET-SECRET", False),
        ("X-Next-Page-Token", "cursor", True),
        ("Surrogate-Key", "page-1", True),
        ("Content-Security-Policy", "report-uri https://r.example/?sentry_key=public", True),
    ],
)
async def test_a_token_in_a_response_header_is_never_written(
    origin, connect, stored, tmp_path, header, value, is_stored
):
    client, options = (
        connect(identity="me"),
        {"headers": {"Authorization": "B SECRET-SECRET-SECRET"}},
    )
    origin.reply(**{header: value})
    status = await outcome(client, origin(), **options)
    assert status == "fwd=uri-miss; " + ("stored" if is_stored else "detail=secret-header")
    async with client.get(origin(), **options) as again:
        assert (again.headers[header], origin.count()) == (value, 1)
    assert b"SECRET" not in written(tmp_path)


WHOLE = b"".join(b"row %d\n" % number for number in range(20_000))
PACKED = gzip.compress(WHOLE)


def framed(body, framing):
    if framing == "length":
        return b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
    if framing == "close":
        return b"\r\n" + body
    chunks = [b"%x\r\n%s\r\n" % (len(it), it) for it in (body[:-2], body[-2:], b"")]
    return b"Transfer-Encoding: chunked\r\n\r\n" + b"".join(chunks)


@pytest.mark.parametrize(
    ("encoding", "body", "framing", "is_kept"),
    [
        *[("gzip", PACKED, it, True) for it in ("length", "chunked", "close")],
        *[("gzip", PACKED[:9000], it, False) for it in ("length", "chunked", "close")],
        ("gzip", gzip.compress(WHOLE, mtime=0)[:10], "length", False),
        ("identity", WHOLE, "length", True),
        ("identity", WHOLE, "close", False),
    ],
    ids=lambda it: len(it) if isinstance(it, bytes) else None,
)
async def test_only_a_body_that_is_known_to_be_whole_is_kept(
    client, session, encoding, body, framing, is_kept
):
    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        head = f"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Encoding: {encoding}\r\n"
        writer.write(head.encode() + framed(body, framing))
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
        if framing == "close":
            assert await text(client, url, read_until_eof=False) == ""
        statuses = [await outcome(client, url) for _ in range(2)]
    kept, refused = ["fwd=uri-miss; stored", "hit"], ["fwd=uri-miss; detail=not-whole"] * 2
    assert statuses == (kept if is_kept else refused)


@pytest.mark.parametrize("framing", ["length", "chunked"])
@pytest.mark.parametrize(
    ("encoding", "body", "requests"),
    [
        ("gzip", PACKED, 1),
        ("gzip", PACKED * 2, 1),
        ("gzip", b"not gzip at all", 1),
        ("gzip", b"", 1),
        ("deflate", zlib.compress(WHOLE), 1),
        ("gzip", PACKED[:9000], 2),
        ("gzip", PACKED[:-1], 2),
        ("gzip", PACKED + PACKED[:9000], 2),
        ("deflate", zlib.compress(WHOLE)[:9000], 2),
    ],
    ids=lambda it: len(it) if isinstance(it, bytes) else None,
)
async def test_a_cut_stream_is_not_kept_even_if_nobody_decodes_it(
    origin, client, session, encoding, body, requests, framing
):
    if framing == "length":
        origin.reply(body=body, Content_Encoding=encoding)
    else:
        origin.stream(body, Content_Encoding=encoding)
    for _ in range(2):
        async with client.get(origin(), auto_decompress=False) as response:
            assert await response.read() == body
    assert origin.count() == requests


@pytest.mark.parametrize(
    ("method", "status"), [("GET", "fwd=bypass; detail=long-url"), ("POST", "fwd=method")]
)
async def test_a_url_too_long_for_a_key_gets_the_origins_answer(client, session, method, status):
    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 414 URI Too Long\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0, limit=2**20) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/{'x' * 70_000}"
        async with client.request(method, url) as got:
            assert (got.status, got.headers["Cache-Status"]) == (414, f"fetchcache; {status}")


async def test_digest_authentication_hits_and_keeps_passwords_apart(origin, connect, session):
    @origin.route()
    async def protected(request):
        if "Authorization" in request.headers:
            return web.Response(text=str(origin.count()))
        challenge = 'Digest realm="r", nonce="n", qop="auth"'
        return web.Response(status=401, headers={"WWW-Authenticate": challenge})

    def signing(password):
        signer = aiohttp.DigestAuthMiddleware("ann", password)
        return connect(aiohttp.ClientSession(middlewares=[signer]))

    right, wrong = signing("right"), signing("wrong")
    assert [await text(right, origin()) for _ in range(5)] == ["2"] * 5
    assert (await text(wrong, origin()) != "2", session.stats.entries) == (True, 2)


def serve_a_login(origin):
    """The home page holds the form, and gives a cookie to whoever has none."""
    users = {}

    @origin.route()
    async def home(request):
        cookie = {} if request.cookies else {"Set-Cookie": f"sid={origin.count()}"}
        return web.Response(text="form", headers=cookie)

    @origin.route("/login")
    async def login(request):
        users[request.cookies["sid"]] = "ann"
        return web.Response()

    @origin.route("/link")
    async def link(request):
        users["by-link"] = "ann"
        return web.Response(status=302, headers={"Set-Cookie": "sid=by-link", "Location": "/x"})

    @origin.route("/me")
    async def me(request):
        return web.Response(text=users.get(request.cookies.get("sid"), "nobody"))


async def test_each_run_gets_its_own_login_form_and_keeps_its_archive(origin, connect, sqlite_url):
    serve_a_login(origin)
    for _ in range(3):
        async with Session("job", store=sqlite_url, ttl=600):
            plain = aiohttp.ClientSession(
                cookie_jar=aiohttp.CookieJar(unsafe=True), headers={"X-Client-Name": "crawler"}
            )
            client = connect(plain, identity="me")
            await text(client, origin())
            await text(client, origin("/login"), "POST", raise_for_status=True)
            assert [await text(client, origin(it)) for it in ("/", "/me")] == ["form", "ann"]
    assert origin.count("/me") == 1


@pytest.mark.parametrize("steps", [[("GET", "/"), ("POST", "/login")], [("GET", "/link")]])
async def test_a_page_from_before_a_login_does_not_outlive_it(origin, connect, sqlite_url, steps):
    serve_a_login(origin)
    pages = []
    for logs_in in (False, True, True):
        async with Session("job", store=sqlite_url, ttl=600):
            client = connect(identity="me")
            for method, path in steps if logs_in else ():
                await text(client, origin(path), method)
            pages.append(await text(client, origin("/me")))
    assert (pages, origin.count("/me")) == (["nobody", "ann", "ann"], 2)


@pytest.mark.parametrize("identity", [None, "me"])
async def test_concurrent_callers_who_each_need_a_cookie_get_one(
    origin, connect, session, identity
):
    @origin.route()
    async def greet(request):
        return web.Response(headers={"Set-Cookie": f"sid={origin.requests.index(request)}"})

    async def cookie(client):
        async with client.get(origin()) as response:
            return response.cookies["sid"].value

    if identity:
        clients = [connect(identity=identity) for _ in "12"]
    else:
        by_hand = aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
        clients = [connect(by_hand, freshness=None)] * 2
    assert await origin.together(*map(cookie, clients)) == ["0", "1"]


async def test_a_cookie_for_another_path_does_not_keep_a_page_out(origin, client, session):
    origin.reply("/cart", Set_Cookie="c=1; Path=/c")
    assert [await text(client, origin("/cart")) for _ in "12"] == ["1", "1"]
