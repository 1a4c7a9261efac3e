import asyncio
import gzip
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import astuple
from datetime import UTC, datetime
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web

from fetchcache import DocumentError, Session
from fetchcache.documents import extract, fetch_document
from tests.documents.samples import PROSE, html, pdf
from tests.origin import Origin, text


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


def refresh_to(content):
    page = f'<meta http-equiv="Refresh" content="{content}"><p>Redirecting</p>'
    return {"body": page.encode(), "Content_Type": "text/html"}


SHORTENER = b'<noscript><meta http-equiv="refresh" content="0;URL=/"></noscript><script></script>'


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (refresh_to("0; url=/"), "1"),
        (refresh_to("3;URL='../'"), "1"),
        ({**refresh_to(""), "Refresh": "0; url=/"}, "1"),
        ({"body": SHORTENER, "Content_Type": "text/html"}, "1"),
        ({"body": SHORTENER + b"<p>Redirecting</p>", "Content_Type": "text/html"}, "Redirecting"),
        (refresh_to("900; url=/"), "Redirecting"),
        (refresh_to("5"), "Redirecting"),
        (refresh_to("0; url=file:///etc/hostname"), "Redirecting"),
    ],
    ids=range(8),
)
async def test_a_prompt_refresh_is_a_redirect(origin, any_client, reply, expected):
    origin.reply("/a/hub", **reply)
    for _ in range(2):
        assert (await fetch_document(any_client, origin("/a/hub"))).text == expected
    assert origin.count("/a/hub") == 1


async def test_a_refresh_takes_no_credentials_elsewhere(origin, session, aiohttp_raw_server):
    other = await Origin().start(aiohttp_raw_server)
    origin.reply(**refresh_to(f"0; url={other()}"))
    async with aiohttp.ClientSession(headers={"Authorization": "Bearer k"}) as client:
        assert (await fetch_document(client, origin())).url == other()
    assert [it.requests[0].headers.get("Authorization") for it in (origin, other)] == [
        "Bearer k",
        None,
    ]


DOWNLOAD_PAGE = {
    "body": html('<meta http-equiv="refresh" content="3; url=/file">').encode(),
    "Content_Type": "text/html",
}
ZIP = {"body": b"PK\3\4" + bytes(100_000), "Content_Type": "application/zip"}


@pytest.mark.parametrize("file", [ZIP, {**ZIP, "Content_Type": "application/octet-stream"}])
async def test_a_download_page_is_itself_the_document(origin, any_client, file):
    origin.reply("/get", **DOWNLOAD_PAGE)
    origin.reply("/file", **file)
    for _ in range(3):
        document = await fetch_document(any_client, origin("/get"))
        assert (document.url, document.text) == (origin("/get"), PROSE.strip())
    assert origin.count("/get") == 1


async def test_a_download_page_stands_in_only_while_its_paper_is_unreadable(origin, any_client):
    origin.reply("/get", **DOWNLOAD_PAGE)
    origin.reply("/file", body=b"%PDF-1.4 cut short", Content_Type="application/pdf")
    assert (await fetch_document(any_client, origin("/get"))).text == PROSE.strip()
    origin.reply("/file", body=pdf("The paper"), Content_Type="application/pdf")
    for _ in range(2):
        assert (await fetch_document(any_client, origin("/get"))).text == "The paper"
    assert (origin.count("/get"), origin.count("/file")) == (2, 2)


async def test_a_mere_notice_or_an_error_status_still_fails(origin, any_client):
    origin.reply("/notice", **refresh_to("0; url=/file"))
    origin.reply("/file", **ZIP)
    with pytest.raises(DocumentError, match="application/zip"):
        await fetch_document(any_client, origin("/notice"))
    origin.reply("/get", **DOWNLOAD_PAGE)
    origin.reply("/file", 404)
    with pytest.raises(aiohttp.ClientResponseError, match="404"):
        await fetch_document(any_client, origin("/get"))


async def test_a_refresh_that_ends_badly_is_not_kept(origin, any_client):
    origin.reply("/a", **refresh_to("0; url=/b"))
    origin.reply("/b", **refresh_to("0; url=/a"))
    with pytest.raises(aiohttp.TooManyRedirects):
        await fetch_document(any_client, origin("/a"))
    origin.reply("/a", **refresh_to("0; url=/"))
    assert (await fetch_document(any_client, origin("/a"))).text == "1"


@pytest.mark.parametrize(
    ("head", "headers", "length", "requests"),
    [
        ("", {"Cache_Control": "max-age=0, No-Cache"}, 999, 2),
        ("", {"Cache_Control": "no-store"}, 10, 2),
        ("", {"Pragma": "no-cache"}, 10, 2),
        ('<meta http-equiv="cache-control" content="no-cache">', {}, 10, 2),
        ("", {"Cache_Control": "no-cache"}, 1000, 1),
        ("", {}, 10, 1),
    ],
)
async def test_what_looks_like_a_bot_wall_is_not_kept(
    origin, sqlite_url, head, headers, length, requests
):
    origin.reply("/paper", 302, Location="/")
    origin.reply(body=html(head, prose="x" * length).encode(), Content_Type="text/html", **headers)
    for _ in range(2):
        async with Session("job", store=sqlite_url, ttl=100), aiohttp.ClientSession() as client:
            assert len((await fetch_document(client, origin("/paper"))).text) == length
    assert (origin.count("/paper"), origin.count()) == (requests, requests)


async def test_refresh_asks_every_hop_again(origin, any_client, now):
    origin.reply("/latest", 302, Location="/")
    origin.reply(body=b"same", Content_Type="text/plain")
    first = await fetch_document(any_client, origin("/latest"))
    now.advance(60)
    second = await fetch_document(any_client, origin("/latest"), refresh=True)
    assert await fetch_document(any_client, origin("/latest")) == second
    assert (second.fetched_at - first.fetched_at).total_seconds() >= 60
    assert (origin.count("/latest"), origin.count()) == (2, 2)


async def test_each_format_is_extracted_once_from_one_response(origin, sqlite_url, pool):
    page = '<h1>Kelp</h1><p><a href="a.pdf">PDF</a></p><h2>More</h2><pre>x</pre>'
    origin.reply("/papers/", body=page.encode(), Content_Type="text/html")
    found = []
    for format in ("text", "markdown") * 2:
        async with Session("job", store=sqlite_url, ttl=100), aiohttp.ClientSession() as client:
            url = origin("/papers/?utm_id=1")
            found.append(await fetch_document(client, url, format=format, executor=pool))
    assert found[0].text == "Kelp\nPDF\nMore\nx"
    assert f"[PDF]({origin('/papers/a.pdf')})" in found[1].text
    assert [astuple(it) for it in found[2:]] == [astuple(it) for it in found[:2]]
    assert (origin.count("/papers/"), pool.extractions) == (1, 2)


async def test_queued_pdfs_hold_up_neither_the_loops_threads_nor_pages(
    origin, any_client, monkeypatch
):
    release = threading.Event()

    def slow_on_pdfs(body, **options):
        assert not body.startswith(b"%PDF") or release.wait(60)
        return extract(body, **options)

    monkeypatch.setattr("fetchcache.documents.fetching.extract", slow_on_pdfs)
    origin.reply("/pdf", body=pdf("Kelp"), Content_Type="text/html")
    queued = asyncio.gather(*(fetch_document(any_client, origin(f"/pdf?{n}")) for n in range(40)))
    try:
        await origin.saw(40, "/pdf")
        async with asyncio.timeout(30):
            assert (await fetch_document(any_client, origin())).text == "1"
            await asyncio.to_thread(int)
    finally:
        release.set()
    assert {document.text for document in await queued} == {"Kelp"}


async def test_a_body_that_is_no_document_is_refused_before_its_end(origin, any_client):
    origin.stream(b"\0" * 2000, never := asyncio.Event(), Content_Type="video/mp4")
    with pytest.raises(DocumentError, match="video/mp4"):
        await fetch_document(any_client, origin())
    never.set()


async def test_clients_that_are_set_up_otherwise(origin, session):
    async def peek(request, handler):
        response = await handler(request)
        seen.append(await response.read())
        return response

    seen, page = [], html().encode()
    origin.reply(body=gzip.compress(page), Content_Type="text/html", Content_Encoding="gzip")
    options = {"auto_decompress": False, "raise_for_status": True, "middlewares": [peek]}
    async with aiohttp.ClientSession(**options) as client:
        assert (await fetch_document(client, origin())).title == "Kelp"
        with pytest.raises(TypeError, match="ClientSession, not SimpleNamespace"):
            await fetch_document(SimpleNamespace(get=client.get), origin())
    assert seen == [page]


@pytest.mark.parametrize("body", [b"%PDF-1.4 cut short", b""])
async def test_an_unlabelled_paper_that_was_unreadable_is_asked_for_again(origin, any_client, body):
    origin.reply("/known", body=html("").encode(), Content_Type="text/html")
    for _ in range(2):  # after which a hit takes the shortcut
        await fetch_document(any_client, origin("/known"))
    origin.reply("/get", **DOWNLOAD_PAGE)
    origin.reply("/file", body=body, Content_Type="application/octet-stream")
    assert (await fetch_document(any_client, origin("/get"))).text == PROSE.strip()
    origin.reply("/file", body=pdf("The paper"), Content_Type="application/octet-stream")
    assert (await fetch_document(any_client, origin("/get"))).text == "The paper"
