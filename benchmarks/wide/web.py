"""The wrapped client and documents. Each case takes a scale, and gives seconds for a call."""

import os
import time
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import aiohttp
from aiohttp import web

from benchmarks.harness import each, workers
from benchmarks.http import read
from benchmarks.wide.calls import plain, words
from fetchcache import Session
from fetchcache.documents import extract, fetch_document
from fetchcache.http import Politeness, wrap


def page(scale):
    paragraphs = "".join(f"<p>{' '.join(words(80))}.</p>" for _ in range(20 * scale))
    return f"<html><body><article>{paragraphs}</article></body></html>".encode()


def copies(site, folder, body, count=300, suffix="bin"):
    name = f"{os.urandom(8).hex()}.{suffix}"
    Path(folder, name).write_bytes(body)
    return [f"{site}/{name}?{number}" for number in range(count)]


@asynccontextmanager
async def crawled(urls, session=None, **options):
    """The session and the client that have fetched `urls`, and what each took."""
    async with (
        session or Session(ttl=600) as session,
        wrap(aiohttp.ClientSession(cookies={"id": "1"} if options else None), **options) as client,
    ):
        yield session, client, await workers(len(urls) // 15, partial(read, client), urls)


async def by_size(site, folder, hit, scale):
    urls = copies(site, folder, os.urandom(20_000 * scale))
    async with crawled(urls) as (_, client, missed):
        return await each(partial(read, client), urls) if hit else missed


async def by_entries(site, folder, then, scale, **options):
    """`then(session, client, url)` is timed for each URL. With none, the misses are."""
    urls = copies(site, folder, b"page", 300 * scale)
    async with crawled(urls, **options) as (session, client, missed):
        return await each(partial(then, session, client), urls) if then else missed


async def in_bulk(site, folder, action, scale):
    urls = copies(site, folder, b"page", 300 * scale)
    async with crawled(urls) as (session, _, _):
        started = time.perf_counter()
        await action(session)
        return (time.perf_counter() - started) / len(urls)


async def list_entries(session):
    return [entry.url async for entry in session.entries(host="127.0.0.1")]


async def write(session, client, url):
    (await client.put(url)).release()


async def offline(site, folder, scale):
    urls = copies(site, folder, b"page", 300 * scale)
    archive = partial(Session, "job", store=f"sqlite:///{folder}/offline.db", ttl=600)
    async with crawled(urls, archive()):
        pass
    async with crawled(urls, archive(offline=True)) as (_, _, seconds):
        return seconds


async def safe_post(scale):
    async def answer(request):
        await request.read()
        return web.Response(text="answer")

    async def post(query):
        async with client.post(f"http://127.0.0.1:{runner.addresses[0][1]}/", data=query) as it:
            await it.read()

    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        async with wrap(aiohttp.ClientSession(), ttl=600, safe_post=bool) as client:
            await post(query := os.urandom(2000 * scale))
            return await each(post, [query] * 300)
    finally:
        await runner.cleanup()


async def document_hit(site, folder, scale):
    urls = copies(site, folder, page(scale), 3, "html")
    async with Session(), aiohttp.ClientSession() as client:
        await each(partial(fetch_document, client), urls)
        return await each(partial(fetch_document, client), urls * 100)


def cases(site, folder):
    def hit(session, client, url):
        return read(client, url)

    html = partial(extract, url=site, content_type="text/html")
    entries, bulk = partial(by_entries, site, folder), partial(in_bulk, site, folder)
    return {
        "HTTP hit (by size)": partial(by_size, site, folder, True),
        "HTTP miss (by size)": partial(by_size, site, folder, False),
        "HTTP hit, `identity=` (by entries)": partial(entries, hit, identity="me"),
        "HTTP hit, `robots=` (by entries)": partial(
            entries, hit, politeness=Politeness(robots="me")
        ),
        "HTTP hit, `safe_post=` (by size)": safe_post,
        "HTTP miss, `concurrency=4` (by waiters)": partial(
            entries, None, politeness=Politeness(concurrency=4)
        ),
        "HTTP write (by entries)": partial(entries, write, identity="me"),
        "HTTP read, offline (by entries)": partial(offline, site, folder),
        "`invalidate_url` (by entries)": partial(
            entries, lambda session, client, url: session.invalidate_url(url)
        ),
        "`entries`, for each (by entries)": partial(bulk, list_entries),
        "`clear(host=)`, for each (by entries)": partial(
            bulk, lambda session: session.clear(host="127.0.0.1")
        ),
        "`fetch_document`, a hit (by size)": partial(document_hit, site, folder),
        "`extract`, HTML (by size)": plain(html, page, 3),
        "`extract`, Markdown (by size)": plain(partial(html, format="markdown"), page, 3),
        "`pages` (by size)": plain(
            lambda document: document.pages(max_tokens=500), lambda scale: html(page(scale)), 3
        ),
    }
