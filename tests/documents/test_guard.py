"""Everything here is on loopback. 127.0.0.1 is made to count as public, and 127.0.0.2 does not."""

import asyncio
import socket
from contextlib import suppress

import aiohttp
import pytest
from aiohttp import web
from aiohttp.abc import AbstractResolver
from aiohttp.test_utils import RawTestServer

from fetchcache import Session
from fetchcache.documents import PrivateAddressError, fetch_document
from fetchcache.http import Politeness, RobotsError, wrap
from fetchcache.http.aiohttp import guard
from fetchcache.http.aiohttp.guard import is_public
from tests.origin import Origin, text

PUBLIC, PRIVATE = "127.0.0.1", "127.0.0.2"


@pytest.fixture(autouse=True)
def one_public_address(monkeypatch):
    monkeypatch.setattr(guard, "is_public", lambda address: address == PUBLIC)


@pytest.fixture
async def inside():
    async def serve(handler):
        await (server := RawTestServer(handler, host=PRIVATE)).start_server()
        return server

    inside = await Origin().start(serve)
    inside.base = f"http://{PRIVATE}:{inside.server.port}"
    yield inside
    inside.gate.set()
    await inside.server.close()


class Names(AbstractResolver):
    """Gives its answers in turn, and the last from then on."""

    def __init__(self, *answers):
        self.answers = list(answers)

    async def resolve(self, host, port=0, family=socket.AF_INET):
        address = self.answers.pop(0) if self.answers[1:] else self.answers[0]
        return [
            {"hostname": host, "host": address, "port": port, "family": 2, "proto": 0, "flags": 0}
        ]

    async def close(self):
        pass


def client_with(names):
    connector = aiohttp.TCPConnector(resolver=names, use_dns_cache=False)
    return aiohttp.ClientSession(connector=connector)


def test_what_counts_as_public():
    """Only text is judged here: nothing is connected to."""
    assert all(map(is_public, ["8.8.8.8", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"]))
    others = """127.0.0.9 10.1.2.3 172.16.0.1 192.168.0.1 169.254.0.7 100.64.0.1 0.0.0.0 224.0.0.1
        ::1 :: fe80::1%eth0 fd00::1 fec0::1 ff02::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:7f00:1::
        2130706433 0x7f.1"""
    assert not any(map(is_public, others.split()))


@pytest.mark.parametrize("by", ["redirect", "refresh"])
async def test_a_public_page_cannot_lead_inside(origin, inside, client, session, by):
    if by == "redirect":
        origin.reply(status=302, Location=inside())
    else:
        page = f'<meta http-equiv="refresh" content="0; url={inside()}">'
        origin.reply(body=page.encode(), Content_Type="text/html")
    with pytest.raises(PrivateAddressError, match="allow_private=True"):
        await fetch_document(client, origin())
    assert inside.requests == []
    assert (await fetch_document(client, origin(), allow_private=True)).text == "1"
    with pytest.raises(PrivateAddressError):  # though every hop is now in the cache
        await fetch_document(client, origin())


async def test_a_private_first_hop_is_refused_only_on_request(origin, inside, client, session):
    inside.reply("/old", 301, Location="/")
    inside.reply("/out", 302, Location=origin("/back"))
    origin.reply("/back", 302, Location=inside("/secret"))
    with pytest.raises(PrivateAddressError):
        await fetch_document(client, inside("/old"), allow_private=False)
    assert inside.requests == []
    assert (await fetch_document(client, inside("/old"))).text == "1"
    assert (await fetch_document(client, origin(), allow_private=False)).text == "1"
    with pytest.raises(PrivateAddressError):
        await fetch_document(client, inside("/out"))
    assert inside.count("/secret") == 0


async def test_the_address_that_is_connected_to_is_the_one_judged(inside, session):
    async with client_with(Names(PUBLIC, PRIVATE)) as client:
        with pytest.raises(PrivateAddressError, match=PRIVATE):
            url = f"http://kelp.test:{inside.server.port}/"
            await fetch_document(client, url, allow_private=False)
    assert inside.requests == []


async def test_a_stored_response_is_judged_by_where_it_came_from(inside, sqlite_url):
    url, names = f"http://kelp.test:{inside.server.port}/", Names(PRIVATE)
    async with wrap(client_with(names), identity="one") as client:
        async with Session("job", store=sqlite_url, ttl=100):
            await fetch_document(client, url)
        names.answers = [PUBLIC]
        async with Session("job", store=sqlite_url, ttl=100) as session:
            with pytest.raises(PrivateAddressError, match=PRIVATE):
                await fetch_document(client, url, allow_private=False)
            assert session.stats.misses == 0


@pytest.mark.parametrize("guarded_first", [True, False])
async def test_callers_who_share_a_flight_keep_their_own_rules(
    inside, connect, session, guarded_first
):
    client = connect(ttl=100)
    calls = [fetch_document(client, inside(), allow_private=False), text(client, inside())]
    results = await asyncio.gather(*calls[:: 1 if guarded_first else -1], return_exceptions=True)
    refused, answered = results[:: 1 if guarded_first else -1]
    assert (type(refused), answered) == (PrivateAddressError, "1")


async def test_through_a_proxy_the_host_is_judged_and_not_the_proxy(inside, session):
    @inside.route("/page")
    async def proxy(request):
        return web.Response(text=request.headers["Host"])

    async with aiohttp.ClientSession(proxy=inside()) as client:
        document = await fetch_document(client, f"http://{PUBLIC}:9/page", allow_private=False)
        with pytest.raises(PrivateAddressError):
            await fetch_document(client, f"http://{PRIVATE}:9/page", allow_private=False)
    assert (document.text, inside.count("/page")) == (f"{PUBLIC}:9", 1)


async def test_robots_txt_is_no_way_inside(origin, inside, connect, session):
    client = connect(politeness=Politeness(robots="kelpbot"))
    origin.reply("/robots.txt", 302, Location=inside("/secret"))
    with suppress(PrivateAddressError, RobotsError):
        await fetch_document(client, origin())
    with pytest.raises(PrivateAddressError):
        await fetch_document(client, inside(), allow_private=False)
    assert (origin.count("/robots.txt"), inside.requests) == (1, [])
    inside.reply("/robots.txt", 404)
    assert (await fetch_document(client, inside())).text == "1"


async def test_a_repeat_builds_no_request_and_is_still_judged(
    origin, inside, client, session, monkeypatch
):
    for _ in range(2):
        await fetch_document(client, inside())
        await fetch_document(client, origin(), allow_private=False)
    with pytest.raises(PrivateAddressError):
        await fetch_document(client, inside(), allow_private=False)
    monkeypatch.delattr(aiohttp.ClientRequest, "update_host")
    assert (await fetch_document(client, inside())).text == "1"
    assert (await fetch_document(client, origin(), allow_private=False)).text == "1"
