"""`fetch_document`: each hop through the HTTP cache, then the extraction through the session.

The HTTP cache knows who may share a response. A document is keyed on the response that the
caller was itself entitled to, so nothing that a page says about itself can select one.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Executor
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from aiohttp import (
    ClientMiddlewareType,
    ClientResponse,
    ClientResponseError,
    ClientSession,
    RequestInfo,
)
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from fetchcache.core.key import CacheKey
from fetchcache.documents import media
from fetchcache.documents.bodies import read_body
from fetchcache.documents.content import Format
from fetchcache.documents.extraction import Document, check_format, extract
from fetchcache.documents.threads import threads_for
from fetchcache.errors import DocumentError
from fetchcache.functions.loader import Fetcher, FunctionLoader
from fetchcache.http import rfc9111
from fetchcache.http.aiohttp.fetching import Page, fetch
from fetchcache.http.aiohttp.guard import AddressGuard
from fetchcache.http.messages import Response
from fetchcache.keys.addresses import DOI_RESOLVER, address_of
from fetchcache.keys.url import redact
from fetchcache.stores.labels import DOCUMENTS

_SHORTEST_KEPT = 1000  # characters of text, for a page that says no-cache
_META_NO_CACHE = re.compile(rb"<meta[^<>]{0,200}content=[\"']?[a-z, -]{0,40}no-cache", re.I)


async def _extract(
    body: bytes, url: str, base: str, content_type: str, format: Format, executor: Executor | None
) -> Document:
    executor = executor or threads_for(media.media_type(content_type, body, url) in media.PDF)
    work = partial(extract, body, url=base, content_type=content_type, format=format)
    return replace(await asyncio.get_running_loop().run_in_executor(executor, work), url=url)


_PUBLIC = Fetcher(_extract, local=True)
_PRIVATE = Fetcher(_extract, local=True, private=True)


async def fetch_document(
    client: ClientSession,
    url_or_doi: str | URL,
    *,
    format: Format = "text",
    refresh: bool = False,
    allow_private: bool | None = None,
    resolver: str | URL = DOI_RESOLVER,
    executor: Executor | None = None,
) -> Document:
    """The document at a URL, a DOI or an arXiv id, through a plain or a wrapped client.

    A public page may not redirect to a private address unless `allow_private` is True, and with
    False not even the first hop may be one. Extraction runs in `executor`, by default on threads
    of our own. An error status raises `aiohttp.ClientResponseError`, and a body that isn't a
    readable document `DocumentError`.
    """
    if not isinstance(client, ClientSession):
        raise TypeError(
            f"client must be an aiohttp.ClientSession, not {type(client).__name__}:"
            " pass the session that it wraps"
        )
    check_format(format)
    url, guard = address_of(url_or_doi, resolver), AddressGuard(allow_private)

    def is_plain_hit(kept: Response) -> bool:
        """A body has its hash once it has been read as a document, so it leads to no other."""
        return bool(kept.body_hash) and guard.admits_first(kept.peer)

    options: dict[str, Any] = {"refresh": refresh, "needs_no_outer": is_plain_hit}
    async with fetch_page(client, url, guard, format=format, executor=executor, **options) as page:
        document, _ = await read_document(page, format, executor, refresh)
        return document


@asynccontextmanager
async def fetch_page(
    client: ClientSession,
    url: URL,
    guard: AddressGuard,
    outer: Sequence[ClientMiddlewareType] = (),
    inner: Sequence[ClientMiddlewareType] = (),
    *,
    format: Format = "text",
    executor: Executor | None = None,
    **options: Any,
) -> AsyncIterator[Page]:
    """As `fetch`, but it follows a meta refresh, and keeps one only while what it leads to is.

    A full page that leads to no document, as a download page does, is itself the answer.
    """
    from fetchcache.documents.refresh import Refreshes

    refreshes = Refreshes()
    options |= {"outer": (*outer, refreshes, guard.outer), "inner": (*inner, guard.inner)}
    try:
        async with fetch(client, url, auto_decompress=True, **options) as page:
            full = await refreshes.full_page() if page.response.status < 300 else None
            error = await _why_unreadable(page, format, executor) if full else None
            if error is None:
                full = None
                yield page
        if full:
            full.response.status = 200
            yield full
    except Exception:
        await refreshes.forget()
        raise
    # An archive will never be a document, but a page or a PDF may be readable next time.
    is_labelled_readable = page.response.content_type in (*media.HTML, *media.PDF)
    is_final = error and media.is_lasting(error) and not is_labelled_readable
    if refreshes.followed and not (is_final or page.fresh_for):
        await refreshes.forget()


async def _why_unreadable(
    page: Page, format: Format, executor: Executor | None
) -> DocumentError | None:
    try:
        await read_document(page, format, executor)
    except DocumentError as error:
        return error.with_traceback(None)  # which would hold the body
    return None


async def read_document(
    page: Page, format: Format, executor: Executor | None = None, refresh: bool = False
) -> tuple[Document, bytes]:
    """The document in a page, and its body."""
    response, url = page.response, page.normal_url
    content_type = response.headers.get("Content-Type", "")
    try:
        _raise_for_status(response)
        body = await read_body(page)
        public = page.is_public
        name: tuple[object, ...]
        name = (page.key.name, page.key.variant, content_type, page.body_hash(body), int(public))
        base = url
        if format == "markdown":  # links resolve against the path that was really fetched
            base = redact(f"{response.url.origin()}{response.url.raw_path}")
            name = (*name, format, base)
        key = CacheKey(DOCUMENTS, name)
        arguments = (body, url, base, content_type, format, executor)
        loader = FunctionLoader(_PUBLIC if public else _PRIVATE, arguments, {})
        document: Document = await page.cache.get(key, loader, refresh)
    except (DocumentError, ClientResponseError):
        await page.forget()  # a failure is never stored, so the response that caused it isn't
        raise
    if _may_be_a_wall(response, body, document) and not page.cache.offline:
        await page.forget()
        await page.cache.invalidate(key, loader.codec)
    return document, body


def _may_be_a_wall(response: ClientResponse, body: bytes, document: Document) -> bool:
    """A bot wall or a status page is short, and asks not to be cached."""
    if len(document.text) >= _SHORTEST_KEPT:
        return False
    headers = response.headers
    said = {*rfc9111.directives(headers), headers.get("Pragma", "").strip().lower()}
    if not said.isdisjoint(("no-cache", "no-store")):
        return True
    return document.content_type in media.HTML and bool(_META_NO_CACHE.search(body, 0, 16384))


def _raise_for_status(response: ClientResponse) -> None:
    """As aiohttp does, for a redirect that leads nowhere too, and with no credential on show."""
    if response.status >= 300:
        url = URL(redact(str(response.url)), encoded=True)
        info = RequestInfo(url, response.method, CIMultiDictProxy(CIMultiDict()), url)
        headers = response.headers.copy()
        headers.popall("Set-Cookie", None)
        reason = response.reason or ""
        raise ClientResponseError(info, (), status=response.status, message=reason, headers=headers)
