"""`fetch_document`: each hop through the HTTP cache, then the extraction through the session.

The HTTP cache knows who may share a response. A document is keyed on the response that the
caller was itself entitled to, so nothing that a page says about itself can select one.
"""

import asyncio
from concurrent.futures import Executor
from functools import partial

from aiohttp import ClientResponse, ClientResponseError, ClientSession, RequestInfo
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from fetchcache.core.key import CacheKey
from fetchcache.documents.extraction import Document, check_size, extract, media_type
from fetchcache.errors import DocumentError
from fetchcache.functions.loader import Fetcher, FunctionLoader
from fetchcache.http.aiohttp.fetching import Page, fetch
from fetchcache.keys.addresses import DOI_RESOLVER, address_of
from fetchcache.keys.url import redact

_NAMESPACE = "fetchcache.documents"


async def _extract(body: bytes, url: str, content_type: str, executor: Executor | None) -> Document:
    work = partial(extract, body, url=url, content_type=content_type)
    return await asyncio.get_running_loop().run_in_executor(executor, work)


_PUBLIC, _PRIVATE = Fetcher(_extract), Fetcher(_extract, private=True)


async def fetch_document(
    client: ClientSession,
    url_or_doi: str | URL,
    *,
    resolver: str | URL = DOI_RESOLVER,
    executor: Executor | None = None,
) -> Document:
    """The document at a URL or a DOI, through a plain or a wrapped client.

    Extraction runs in `executor`, by default the loop's threads. An error status raises
    `aiohttp.ClientResponseError`, and a body that isn't a readable document `DocumentError`.
    """
    async with fetch(client, address_of(url_or_doi, resolver)) as page:
        document, _ = await read_document(page, executor)
        return document


async def read_document(page: Page, executor: Executor | None) -> tuple[Document, bytes]:
    """The document in a page, and its body."""
    response, url = page.response, page.normal_url
    content_type = response.headers.get("Content-Type", "")
    try:
        _raise_for_status(response)
        media_type(content_type, url)
        body = await _read(response, url)
        public = page.is_public
        name = (page.key.name, page.key.variant, content_type, page.body_hash(body), int(public))
        loader = FunctionLoader(
            _PUBLIC if public else _PRIVATE, (body, url, content_type, executor), {}
        )
        return await page.cache.get(CacheKey(_NAMESPACE, name), loader), body
    except (DocumentError, ClientResponseError):
        await page.forget()  # a failure is never stored, so the response that caused it isn't
        raise


def _raise_for_status(response: ClientResponse) -> None:
    """As aiohttp does, for a redirect that leads nowhere too, and with no credential on show."""
    if response.status >= 300:
        url = URL(redact(str(response.url)), encoded=True)
        info = RequestInfo(url, response.method, CIMultiDictProxy(CIMultiDict()), url)
        headers = response.headers.copy()
        headers.popall("Set-Cookie", None)
        reason = response.reason or ""
        raise ClientResponseError(info, (), status=response.status, message=reason, headers=headers)


async def _read(response: ClientResponse, url: str) -> bytes:
    check_size(response.content_length or 0, url)
    pieces, size = [], 0
    async for piece in response.content.iter_any():
        check_size(size := size + len(piece), url)
        pieces.append(piece)
    return b"".join(pieces)
