"""Nobody gets another's page."""

import asyncio
import ssl

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from fetchcache import Session, UrlRules
from fetchcache.http import CacheMiddleware
from tests.origin import Origin, outcome, text

pytestmark = [
    pytest.mark.usefixtures("session"),
    pytest.mark.filterwarnings("ignore:.*(auth|Auth).*:DeprecationWarning"),
]


def signing(user):
    async def middleware(request, handler):
        request.headers["Authorization"] = user
        return await handler(request)

    return middleware


WAYS = {
    "header": lambda user: {"headers": {"Authorization": user}},
    "auth": lambda user: {"auth": aiohttp.BasicAuth(user, "pw")},
    "cookies": lambda user: {"cookies": {"id": user}},
    "api key": lambda user: {"headers": {"X-Whatever-Key": user}},
    "accept": lambda user: {"headers": {"Accept": f"text/{user}"}},
    "earlier middleware": lambda user: {"middlewares": (signing(user), CacheMiddleware(ttl=60))},
    "later middleware": lambda user: {"middlewares": (CacheMiddleware(ttl=60), signing(user))},
    "server name": lambda user: {"server_hostname": user},
}


async def assert_apart(origin, ask):
    first = await origin.together(ask("ann"), ask("bob"), ask("ann"), ask("bob"))
    assert sorted(first[:2]) == ["1", "2"]
    assert first[2:] == first[:2] == [await ask("ann"), await ask("bob")]


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
async def test_different_requests_never_share(origin, client, way):
    await assert_apart(origin, lambda user: text(client, origin(), **way(user)))
    assert await text(client, origin()) == "3"


async def test_userinfo(origin, client):
    await assert_apart(origin, lambda user: text(client, URL(origin()).with_user(user)))


async def test_proxies(origin, client):
    def ask(user):  # the origin plays the proxy
        return text(client, origin(), proxy=URL(origin()).with_user("u").with_password(user))

    await assert_apart(origin, ask)


async def test_tls_identity(origin, client):
    contexts = {user: ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) for user in ("ann", "bob")}
    await assert_apart(
        origin, lambda user: text(client, origin(), proxy=origin(), ssl=contexts[user])
    )


async def test_unix_sockets(connect, tmp_path_factory):
    pages = []
    for name in ("ann", "bob"):
        path = str(tmp_path_factory.mktemp("s") / name)

        async def handle(request, name=name):
            return web.Response(text=name)

        server = await asyncio.get_running_loop().create_unix_server(web.Server(handle), path)
        async with server, aiohttp.ClientSession(connector=aiohttp.UnixConnector(path)) as client:
            pages.append(await text(connect(client), "http://localhost/"))
    assert pages == ["ann", "bob"]


async def test_a_hidden_later_step_turns_caching_off(origin, client):
    cache = CacheMiddleware()

    async def composed(request, handler):
        return await cache(request, lambda request: signing("ann")(request, handler))

    assert await outcome(client, origin(), middlewares=[composed]) == "fwd=bypass"


async def test_incidental_headers_share_unless_vary_names_them(origin, connect):
    client = connect(ignore_headers=["X-Run"], ignore_cookies=["_ga"])

    def ask(user):
        headers = {"Referer": user, "traceparent": user, "X-Run": user}
        return text(client, origin(path), headers=headers, cookies={"_ga": user})

    path = "/plain"
    assert [await ask("ann"), await ask("bob"), await text(connect(), origin(path))] == [*"112"]
    for name in ("Referer", "x-run", "Cookie"):
        path = f"/{name}"

        @origin.route(path)
        async def vary(request, name=name):
            return web.Response(
                text=request.headers[name][-3:], headers={"Vary": f"Accept, {name}"}
            )

        users = ["ann", "bob", "cat", "bob"]
        assert await origin.together(*map(ask, users)) == users
        assert [await ask(user) for user in users] == users
        assert origin.count(path) == 3


async def test_decompression_settings_never_mix(origin, client):
    @origin.route()
    async def compressed(request):
        response = web.Response(text="plain")
        response.enable_compression(web.ContentCoding.gzip)
        return response

    async def start(decompress):
        return (await (await client.get(origin(), auto_decompress=decompress)).read())[:2]

    for _ in range(2):
        assert await asyncio.gather(start(True), start(False)) == [b"pl", b"\x1f\x8b"]
    assert origin.count() == 2


async def test_a_hit_never_rolls_the_jar_back(origin, connect):
    client = connect(ignore_cookies=["id"])
    origin.reply("/old", Set_Cookie="id=old")
    origin.reply("/new", Set_Cookie="id=new")
    await text(client, origin("/old")), await text(client, origin("/new"))
    assert await outcome(client, origin("/old")) == "hit"
    assert [cookie.value for cookie in client.cookie_jar] == ["new"]


async def test_cookies_reach_the_jar_if_the_first_caller_is_cancelled(origin, client):
    origin.reply(Set_Cookie="id=1")
    origin.gate.clear()
    first, second = (asyncio.create_task(text(client, origin())) for _ in range(2))
    await origin.saw(1)
    first.cancel()
    origin.gate.set()
    assert await second == "1"
    assert [cookie.value for cookie in client.cookie_jar] == ["1"]


async def test_a_response_that_sets_a_cookie_stays_with_its_jar(origin, connect):
    @origin.route()
    async def greet(request):
        visitor = str(origin.requests.index(request))
        return web.Response(text=visitor, headers={"Set-Cookie": f"id={visitor}"})

    clients = [connect() for _ in range(3)]
    pages = await origin.together(*(text(client, origin()) for client in clients[:2]))
    pages.append(await text(clients[2], origin()))
    assert [next(iter(client.cookie_jar)).value for client in clients] == pages == [*"012"]
    one, two = (connect(aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())) for _ in "12")
    assert await text(one, origin()) == "3"
    async with two.get(origin()) as response:
        assert (await response.text(), response.cookies) == ("3", {})


async def test_redirects_between_spellings_do_not_loop(origin, client):
    origin.reply("/docs", 301, Location="/docs/")

    @origin.route("/p")
    async def strip_tags(request):
        return web.Response(
            status=301 if request.query else 200, text="p", headers={"Location": "/p"}
        )

    @origin.route("/gate")
    async def gate(request):
        headers = {"Location": "/gate", "Set-Cookie": "seen=1; Path=/gate"}
        return (
            web.Response(text="in")
            if request.cookies
            else web.Response(status=301, headers=headers)
        )

    for _ in range(2):
        client.cookie_jar.clear()
        paths = ["/docs", "/p?utm_source=x", "/p", "/gate"]
        assert [await text(client, origin(path)) for path in paths] == ["1", "p", "p", "in"]
    assert [origin.count(path) for path in ("/docs", "/docs/", "/p", "/gate")] == [1, 1, 2, 3]


@pytest.mark.parametrize("status", [301, 302])
async def test_eight_redirects_to_one_target_fetch_it_once(origin, client, status):
    for number in range(8):
        origin.reply(f"/{number}", status, Location=f"/?utm_id={number}")
    assert await asyncio.gather(*(text(client, origin(f"/{n}")) for n in range(8))) == ["1"] * 8


@pytest.mark.parametrize("fold_slash", [False, True])
async def test_an_error_belongs_to_its_exact_url(origin, connect, fold_slash):
    client = connect(rules=UrlRules(fold_slash=fold_slash))
    origin.reply("/a", 404, b"missing")
    for _ in range(2):
        pages = await origin.together(text(client, origin("/a")), text(client, origin("/a/")))
        assert pages == ["missing", "1"]
    assert len(origin.requests) == 2


async def test_response_url_is_the_callers_own_and_right_for_links(origin, connect):
    client = connect(rules=UrlRules())
    await text(client, origin("/dir/?utm_source=theirs"))
    async with client.get(origin("/dir?utm_source=mine")) as response:
        assert await response.text() == "1"
        assert str(response.url) == origin("/dir/?utm_source=mine")


async def test_no_credential_reaches_an_event(origin, connect):
    events = []
    origin.reply(status=503)
    client = connect(session=Session(on_event=events.append))
    url = URL(origin("/?api_key=hunter2")).with_user("ann").with_password("hunter2")
    await text(client, url, cookies={"id": "hunter2"})
    assert [it.kind for it in events if it.kind != "wait"] == ["miss", "retry", "retry", "error"]
    assert "hunter2" not in repr(events)


async def test_hosts_and_ports_are_apart(origin, client, aiohttp_raw_server):
    other = await Origin().start(aiohttp_raw_server)
    await text(client, origin()), await text(client, other())
    assert (origin.count(), other.count()) == (1, 1)
