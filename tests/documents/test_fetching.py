import asyncio
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from datetime import UTC, datetime

import aiohttp
import pytest
from aiohttp import web

from fetchcache import DocumentError, Session
from fetchcache.documents import extract, fetch_document
from tests.documents.samples import html
from tests.origin import text


@pytest.fixture(params=["plain", "wrapped"])
async def any_client(request, connect, session):
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as client:
        yield client if request.param == "plain" else connect(client)


class CountingPool(ThreadPoolExecutor):
    extractions = 0

    def submit(self, *args):
        self.extractions += 1
        return super().submit(*args)


@pytest.fixture
def pool():
    with CountingPool() as pool:
        yield pool


async def test_every_route_to_a_page_shares_one_document(origin, any_client, pool, now):
    origin.reply("/page", body=html().encode(), Content_Type="text/html")
    origin.reply("/short", 301, Location="/page?utm_source=short")
    origin.reply("/doi/10.5555/a<b>#/../c?d", 302, Location="/page")
    routes = [
        "10.5555/A<B>#/../C?D",
        "https://doi.org/10.5555/a%3Cb%3E%23/../c%3Fd",
        origin("/short"),
        origin("/page#top"),
    ]

    def fetch(route):
        return fetch_document(any_client, route, resolver=origin("/doi"), executor=pool)

    documents = await asyncio.gather(*map(fetch, routes))
    now.advance(60)
    documents += [await fetch(route) for route in routes]
    assert (len(set(documents)), documents[0].url) == (1, origin("/page"))
    assert (len(origin.requests), pool.extractions) == (3, 1)


async def test_a_remembered_302_is_for_documents_only(origin, client, session):
    origin.reply("/latest", 302, Location="/")
    await fetch_document(client, origin("/latest"))
    await text(client, origin("/latest"))
    assert (origin.count("/latest"), origin.count()) == (2, 1)


async def test_what_a_page_claims_is_no_key(origin, any_client):
    claims = f'<link rel="canonical" href="{origin("/real")}">'
    claims += '<meta name="citation_doi" content="10.5555/a">'
    origin.reply("/forged", body=html(claims).encode(), Content_Type="text/html")
    assert (await fetch_document(any_client, origin("/forged"))).url == origin("/forged")
    for route in (origin("/real"), "10.5555/a"):
        assert (await fetch_document(any_client, route, resolver=origin())).text == "1"


async def test_credentials_never_share_a_document(origin, any_client):
    origin.reply("/10.5555/a", 302, Location="/paper")

    @origin.route("/paper")
    async def paper(request):
        return web.Response(text=request.cookies.get("user", "paywall"))

    seen = []
    for user in (None, "ann", "bob"):
        if user:
            any_client.cookie_jar.update_cookies({"user": user})
        seen.append((await fetch_document(any_client, "10.5555/a", resolver=origin())).text)
    assert seen == ["paywall", "ann", "bob"]


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        ({"status": 404}, aiohttp.ClientResponseError),
        ({"body": b"%PDF-broken", "Content_Type": "application/pdf"}, DocumentError),
        ({"Content_Type": "image/png"}, DocumentError),
        ({"body": b" " * (2**25 + 1), "Content_Type": "text/plain"}, DocumentError),
    ],
    ids=range(4),
)
async def test_a_failure_is_an_error_and_is_not_stored(origin, any_client, reply, error):
    origin.reply(**reply)
    with pytest.raises(error) as caught:
        await fetch_document(any_client, origin("/?token=hunter2"))
    assert "hunter2" not in repr(caught.value)
    del origin.handlers["/"]
    assert (await fetch_document(any_client, origin("/?token=hunter2"))).text == "2"


async def test_bad_input(client):
    with pytest.raises(ValueError, match="URL or a DOI"):
        await fetch_document(client, "kelp forests")


async def test_extraction_is_off_the_loop(origin, client, monkeypatch):
    threads = []

    def watched(*args, **options):
        threads.append(threading.current_thread())
        return extract(*args, **options)

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert (await fetch_document(client, origin("/a"), executor=pool)).text == "1"
    monkeypatch.setattr("fetchcache.documents.fetching.extract", watched)
    await fetch_document(client, origin("/b"))
    assert threads[0] is not threading.current_thread()


async def test_documents_go_through_a_store_unless_private(origin, sqlite_url, pool, tmp_path):
    dated = html('<meta property="article:published_time" content="2024-03-05T10:30:00+02:00">')
    origin.reply("/10.5555/a", 302, Location="/")
    origin.reply(body=dated.encode(), Content_Type="text/html")
    origin.reply("/mine", body=b"SECRET", Content_Type="text/plain", Cache_Control="private")
    documents = []
    for _ in range(2):
        async with Session("job", store=sqlite_url, ttl=100), aiohttp.ClientSession() as client:
            documents.append(
                await fetch_document(client, "10.5555/a", resolver=origin(), executor=pool)
            )
            await fetch_document(client, origin("/mine"))
    assert repr(documents[0]) == repr(documents[1])
    assert documents[1].published_at == datetime(2024, 3, 5, 8, 30, tzinfo=UTC)
    assert (origin.count("/10.5555/a"), origin.count(), pool.extractions) == (1, 1, 1)
    assert b"SECRET" not in (tmp_path / "store.db").read_bytes()
