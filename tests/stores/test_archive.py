"""A store as a crawl's archive: kept for good, read offline, listed and cleared in bulk."""

import asyncio
import math
import re
import sqlite3
import time
import tomllib
from contextlib import closing
from functools import partial
from itertools import chain

import aiohttp
import pytest

from fetchcache import OfflineError, Session, StoreError, cached_artifact, cached_batch
from fetchcache.documents import fetch_document
from fetchcache.http import wrap
from fetchcache.keys.url import redact
from fetchcache.stores import envelope
from tests import format1, servers
from tests.helpers import ROOT, Gated, check_invariants, counting, until
from tests.origin import outcome, text
from tests.stores.helpers import listed, start
from tests.stores.test_format1 import sample  # noqa: F401

DOCUMENTS = "fetchcache.documents"
ARTICLE = f"<html><title>Kelp</title><article><p>{format1.SENTENCE}</p></article>".encode()


@pytest.fixture(params=["memory", "sqlite", "redis", "cluster"])
async def anywhere(request, job, loop_errors):
    store = None if request.param == "memory" else request.getfixturevalue(f"{request.param}_url")
    async with Session(job, store=store, ttl=100) as session:
        yield session
        assert session.stats.store_errors == 0
        check_invariants(session)


def elsewhere(url):
    return str(url).replace("127.0.0.1", "localhost")


@cached_artifact(key=str)
async def own(name) -> str:
    own.calls.append(name)
    return name


async def test_the_python_manual_takes_a_fifth_of_its_size(sqlite_url, tmp_path):
    if not servers.MANUAL.is_dir():
        pytest.skip("python3.11-doc is not installed")
    pages = {str(path): path.read_bytes() for path in servers.MANUAL.rglob("*.html")}
    async with Session("job", store=sqlite_url, ttl=100, max_bytes=0) as session:
        await asyncio.gather(*(session.put(name, page) for name, page in pages.items()))
        assert [(await session.get(name)).value for name in pages] == list(pages.values())
        assert sum([it.size async for it in session.entries()]) == sum(map(len, pages.values()))
    assert (tmp_path / "store.db").stat().st_size <= sum(map(len, pages.values())) / 5


async def test_an_entry_may_last_for_ever(worker, connect, origin, now):
    origin.reply(body=b"page", ETag='"v"')
    fetch = counting(namespace="n")
    for expected in ("fwd=uri-miss; stored", "hit"):
        session = worker(ttl=math.inf)
        assert await outcome(connect(session=session), origin()) == expected
        assert (await start(session, fetch("a")), fetch.calls) == ("a", ["a"])
        now.advance(30 * 365 * 86400)


async def test_an_offline_session_answers_at_any_age_and_never_fetches(worker, origin, now):
    for path in ("/read", "/only-fetched"):
        origin.reply(path, body=ARTICLE, Content_Type="text/html")
    origin.reply("/moved", status=301, Location="/read")
    fetch = counting(namespace="n", ttl=10)
    async with wrap(aiohttp.ClientSession()) as client:
        with worker().use():
            await fetch("a"), await fetch_document(client, origin("/read"))
            await text(client, origin("/moved")), await text(client, origin("/only-fetched"))
        now.advance(1000)
        asked = len(origin.requests)
        for _ in range(2):  # since the first must not tidy the store
            with worker(ttl=None, offline=True).use() as session:
                assert await fetch("a") == (await session.get("a", namespace="n")).value == "a"
                assert await text(client, origin("/moved")) == ARTICLE.decode()
                for path in ("/read", "/only-fetched"):
                    assert (await fetch_document(client, origin(path))).text == format1.SENTENCE
                misses = [fetch("b"), text(client, origin("/b")), text(client, origin(), "POST")]
                for miss in [*misses, fetch_document(client, origin("/b"))]:
                    with pytest.raises(OfflineError):
                        await miss
                assert len(await listed(session, namespace="http")) == 3
    assert (fetch.calls, len(origin.requests)) == (["a"], asked)


async def test_extracting_offline_leaves_the_file_as_it_is(sqlite_url, tmp_path, connect, origin):
    origin.reply(body=ARTICLE, Content_Type="text/html")
    async with Session("job", store=sqlite_url, ttl=100):
        await text(connect(), origin())
    before = (tmp_path / "store.db").read_bytes()
    async with Session("job", store=sqlite_url, offline=True):
        assert (await fetch_document(connect(), origin())).text == format1.SENTENCE
    assert (tmp_path / "store.db").read_bytes() == before


def test_no_extra_installs_a_package_that_changes_what_aiohttp_sends():
    """Accept-Encoding is part of a response's key, so every stored response would be a miss."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        project["optional-dependencies"][it] for it in ("documents", "sqlite", "redis", "otel")
    ]
    names = {re.split(r"[^\w.-]", it)[0].lower() for it in chain(project["dependencies"], *extras)}
    assert "cramjam" in names
    assert not names & {"aiodns", "backports.zstd", "brotli", "brotlicffi", "zstandard"}


async def test_an_offline_session_tells_a_missing_store_from_a_miss(
    sqlite_url, tmp_path, impatient
):
    with pytest.raises(StoreError, match="no store"):
        await Session("job", store=sqlite_url, offline=True).__aenter__()
    assert list(tmp_path.iterdir()) == []
    async with Session("job", store=sqlite_url, ttl=1):
        pass
    async with Session("job", store=sqlite_url, offline=True):
        with closing(sqlite3.connect(tmp_path / "store.db")) as database:
            database.execute("DROP TABLE entries")
        with pytest.raises(StoreError, match="failed"):
            await counting(namespace="n")("a")


async def test_entries_are_listed_and_cleared_by_host_and_namespace(anywhere, connect, origin):
    origin.reply("/a", body=ARTICLE, Content_Type="text/html")
    client, named, own.calls = connect(), counting(namespace="n"), []
    here, there, private = str(origin("/a")), elsewhere(origin("/a")), str(origin("/private"))

    async def crawl():
        before = len(origin.requests) + len(named.calls) + len(own.calls)
        await fetch_document(client, here), await fetch_document(client, there)
        await text(client, private, headers={"Authorization": "ann"})
        await named(here), await own(here)
        return len(origin.requests) + len(named.calls) + len(own.calls) - before

    assert await crawl() == 5
    ours = [(DOCUMENTS, here), ("http", here), ("http", private)]
    rest = [(DOCUMENTS, there), ("http", there), ("n", None), (f"{__name__}.own", None)]
    assert await listed(anywhere) == sorted(ours + rest, key=repr)
    assert await listed(anywhere, host="127.0.0.1") == ours
    assert await listed(anywhere, host="LocalHost.", namespace="http") == [("http", there)]
    (item,) = [it async for it in anywhere.entries(host="localhost", namespace="http")]
    assert (item.size, item.stored_at) == (len(ARTICLE), pytest.approx(time.time(), abs=60))

    await anywhere.clear(host="127.0.0.1")
    assert (await listed(anywhere), await crawl()) == (rest, 2)
    for namespace in ("n", f"{__name__}.own"):
        await anywhere.clear(namespace=namespace)
        assert (await listed(anywhere, namespace=namespace), await crawl()) == ([], 1)
    await anywhere.clear(namespace="", host="example.org")
    assert await crawl() == 0


async def test_a_function_clears_only_its_own_entries(anywhere):
    named, own.calls = counting(namespace="n"), []
    for clear in (own.clear, named.clear):
        await named("a"), await own("a"), await clear()
    await named("a"), await own("a")
    assert (len(own.calls), len(named.calls)) == (2, 2)


async def test_a_listing_shows_no_secret_and_loads_no_value(worker, connect, origin, monkeypatch):
    long = f"{origin('/a')}?q={'x' * 3000}"
    urls = [
        long,
        f"{origin('/b')}?pageToken=SECRET",
        f"{origin('/c')}?next=%2Fa%3Fpage_token%3DSECRET",
    ]
    for url in urls:
        await text(connect(session=worker()), aiohttp.client.URL(url, encoded=True))
    monkeypatch.delattr(envelope, "unseal")
    found = await listed(worker())
    assert {url for _, url in found} <= set(map(redact, urls))
    assert (("http", long) in found, len(found) > 1, "SECRET" in repr(found)) == (True, True, False)


async def test_a_response_that_a_write_dropped_is_not_listed(worker, connect, origin):
    origin.reply("/missing", status=404)
    await text(connect(session=worker()), origin("/missing"))
    assert len(await listed(worker())) == 1
    await text(connect(session=worker()), origin("/other"), "POST")
    assert await listed(worker()) == []


async def test_a_listing_of_many_pages_ends_while_its_entries_are_replaced(worker):
    session = worker()
    await asyncio.gather(*(session.put(str(number), number) for number in range(1200)))
    count = 0
    async for _ in worker().entries(namespace=""):
        count += 1
        if count % 100 == 0:
            await session.put(str(count - 1), "again")
    assert count == 1200
    await session.clear(namespace="")
    assert await listed(worker()) == []


async def test_a_bulk_clear_reaches_other_workers_flights_and_memory(worker, connect, origin, now):
    cleared, spared, other = Gated(namespace="n"), Gated(namespace="spared"), worker()
    client, gate = connect(session=other), asyncio.Event()

    @origin.route("/slow")
    async def slow(request):
        await gate.wait()
        return aiohttp.web.Response(text="slow")

    kept, slow_urls = elsewhere(origin("/a")), [origin("/slow"), elsewhere(origin("/slow"))]
    await text(client, origin("/a")), await text(client, kept)
    await other.put("b", 1, namespace="n")
    calls = [start(other, it.fetch("a")) for it in (cleared, spared)]
    calls += [asyncio.create_task(text(client, url)) for url in slow_urls]
    await until(lambda: cleared.calls and spared.calls and origin.count("/slow") == 2)
    await worker().clear(namespace="n"), await worker().clear(host="127.0.0.1")
    gate.set(), await cleared.finish("old"), await spared.finish("old")
    assert await asyncio.gather(*calls) == ["old", "old", "slow", "slow"]
    await until(lambda: not other.cache.flights.here().running)
    now.advance(2.1)
    left = [("http", kept), ("http", slow_urls[1]), ("spared", None)]
    assert (await listed(other), await listed(worker()), other.stats.entries) == (left, left, 3)


@pytest.mark.parametrize(
    ("scope", "error"),
    [
        ({"host": ""}, ValueError),
        ({"host": "https://example.org"}, ValueError),
        ({"host": "example.org:8080"}, ValueError),
        ({"host": "*.example.org"}, ValueError),
        ({"host": ["example.org"]}, TypeError),
        ({"namespace": own}, TypeError),
    ],
)
async def test_a_bad_scope_is_an_error_and_drops_nothing(session, scope, error):
    await session.put("a", 1)
    with pytest.raises(error, match=next(iter(scope))):
        await session.clear(**scope)
    with pytest.raises(error):
        session.entries(**scope)
    assert session.stats.entries == 1


async def hits_in(store):
    """Which of the format-1 sample's entries still answer."""
    async with (
        Session("sample", store=store, offline=True) as session,
        wrap(aiohttp.ClientSession(headers=format1.HEADERS), retry=None) as client,
    ):
        calls = {
            "own": format1.own_namespace("https://example.org/a"),
            "named": format1.named_namespace("10.5555/Kelp"),
            "page": format1.page(client, "/page"),
            "missing": format1.page(client, "/missing"),
        }
        results = dict(
            zip(calls, await asyncio.gather(*calls.values(), return_exceptions=True), strict=True)
        )
        assert await session.get(("note", 1.0), namespace="notes")
    return {name for name, result in results.items() if not isinstance(result, OfflineError)}


async def test_a_bulk_clear_drops_just_the_format_1_entries_in_its_scope(sample):  # noqa: F811
    left = {"own", "named", "page", "missing"}

    async def post(session):
        async with wrap(aiohttp.ClientSession(), retry=None) as client:
            with pytest.raises(aiohttp.ClientError):
                await client.post(f"{format1.SITE}/other")

    for act, dropped in [
        (lambda session: session.clear(host="example.org"), None),
        (post, "missing"),
        (lambda session: session.clear(host="127.0.0.1"), "page"),
        (lambda session: session.clear(namespace="papers"), "named"),
        (lambda session: session.clear(namespace="tests.format1.own_namespace"), "own"),
    ]:
        async with Session("sample", store=sample, ttl=100) as session:
            await act(session)
        left.discard(dropped)
        assert await hits_in(sample) == left


async def test_an_offline_session_does_not_fetch_a_call_with_no_key():
    async def fetch(names):
        pytest.fail("it fetched")

    async with Session(offline=True):
        for decorate in (cached_artifact, partial(cached_batch, over="names")):
            with pytest.raises(OfflineError, match="no key"):
                await decorate(key=lambda names: None)(fetch)(["a"])
