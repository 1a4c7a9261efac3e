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
from tests.origin import text

PROSE = "Kelp forests take up carbon as they grow, and the café sells none of it. " * 5


def html(head="", body="", prose=PROSE):
    return (
        f"<html><head><title>Kelp</title>{head}</head>"
        f"<body><article><p>{prose}</p></article>{body}</body></html>"
    )


def pdf(words):
    stream = f"BT /F1 12 Tf 20 100 Td ({words}) Tj ET"
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 200]/Contents 4 0 R"
        "/Resources<</Font<</F1<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>",
        f"<</Length {len(stream)}>>\nstream\n{stream}\nendstream",
        "<</Title(A paper)/CreationDate(D:20200101000000Z)>>",
    ]
    body = "".join(f"{number} 0 obj\n{it}\nendobj\n" for number, it in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R/Info 5 0 R>>\n%%EOF".encode()


def read(body, content_type="text/html", url="http://h/"):
    return extract(
        body if isinstance(body, bytes) else body.encode(), url=url, content_type=content_type
    )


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


def test_html():
    comments = '<div id="comments"><p>First! What a wonderful article about seaweed.</p></div>'
    document = read(html(body=comments), "Text/HTML; charset=utf-8")
    assert (document.text, document.title) == (PROSE.strip(), "Kelp")
    assert (document.content_type, document.fetched_at.tzinfo) == ("text/html", UTC)
    with pytest.raises(AttributeError):
        document.text = ""
    assert read("<p>A fragment of a page.</p>").text == "A fragment of a page."


@pytest.mark.parametrize(
    ("head", "body", "expected"),
    [
        (
            '<meta property="article:published_time" content="2024-03-05T10:30:00+02:00">',
            "",
            "2024-03-05T10:30:00+02:00",
        ),
        (
            '<meta name="citation_publication_date" content="2024/03/05">',
            "",
            "2024-03-05T00:00:00+00:00",
        ),
        (
            '<script type="application/ld+json">{"datePublished": "2024-03-05T23:30:00Z"}</script>',
            "",
            "2024-03-05T23:30:00+00:00",
        ),
        (
            "",
            '<time itemprop="datePublished" datetime="2024-03-05">March</time>',
            "2024-03-05T00:00:00+00:00",
        ),
        ("", "<footer>Copyright 2001-2023. The flood of 12 May 2019 was the worst.</footer>", None),
        ('<meta name="citation_publication_date" content="2024">', "", None),
        ('<meta property="article:modified_time" content="2024-03-05">', "", None),
        ('<meta property="og:image" content="http://h/2021/04/09/a.png">', "", None),
    ],
)
def test_a_date_is_stated_or_none(head, body, expected):
    published = read(html(head, body), url="http://h/2020/01/02/kelp").published_at
    assert (published and published.isoformat()) == expected


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (html().encode("latin-1"), 'text/html; charset="ISO-8859-1"'),
        (html('<meta charset="windows-1252">').encode("cp1252"), "text/html"),
        (html('<meta charset="koi8-r">').encode(), "text/html; charset=utf-8"),
        (
            ('<?xml version="1.0" encoding="latin1"?>' + html()).encode("latin-1"),
            "application/xhtml+xml",
        ),
        (html().encode("utf-16"), "text/html"),
        (PROSE.encode("utf-8-sig"), "text/plain"),
        (PROSE.encode("mac-roman"), "text/plain; charset=macintosh"),
    ],
)
def test_declared_encodings(body, content_type):
    assert read(body, content_type).text.strip() == PROSE.strip()


@pytest.mark.parametrize("content_type", ["application/pdf", "application/octet-stream"])
def test_pdf_from_many_threads(content_type):
    with ThreadPoolExecutor(8) as pool:
        documents = list(pool.map(lambda n: read(pdf(f"Page {n}"), content_type), range(50)))
    assert [document.text for document in documents] == [f"Page {n}" for n in range(50)]
    assert (documents[0].title, documents[0].published_at) == ("A paper", None)


@pytest.mark.parametrize(
    ("body", "content_type", "cause"),
    [
        (b"\x89PNG", "image/png", "image/png"),
        (b"%PDF-1.4 and no more", "application/pdf", "can't be read"),
        (pdf(""), "application/pdf", "no text"),
        (b"", "text/html", "can't be read"),
        (b"\0\1\2", "text/plain", "binary"),
        (b"what is this", "", "Content-Type"),
        (b" " * (2**25 + 1), "text/plain", "32 MiB"),
    ],
    ids=range(7),
)
def test_anything_else_is_a_clear_error(body, content_type, cause):
    with pytest.raises(DocumentError, match=cause):
        read(body, content_type)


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
