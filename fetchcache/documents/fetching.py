"""`fetch_document`: each hop through the HTTP cache, then the extraction through the session.

The HTTP cache knows who may share a response. A document is keyed on the response that the
caller was itself entitled to, so nothing that a page says about itself can select one.
"""

import asyncio
from concurrent.futures import Executor
from functools import partial
from hashlib import sha256
from typing import Any

from aiohttp import ClientResponse, ClientResponseError, ClientSession, RequestInfo
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from fetchcache.documents.extraction import Document, check_size, extract, media_type
from fetchcache.errors import DocumentError
from fetchcache.functions.loader import Route
from fetchcache.http.exchange import Exchange
from fetchcache.http.hops import Hops
from fetchcache.http.visit import Visit
from fetchcache.keys.addresses import DOI_RESOLVER, address_of
from fetchcache.keys.url import redact

_NAMESPACE = "fetchcache.documents"


async def _extract(body: bytes, url: str, content_type: str, executor: Executor | None) -> Document:
    work = partial(extract, body, url=url, content_type=content_type)
    return await asyncio.get_running_loop().run_in_executor(executor, work)


_PUBLIC, _PRIVATE = Route(_extract), Route(_extract)
_PRIVATE.private = True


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
    hops = Hops(client)
    address = address_of(url_or_doi, resolver)
    async with client.get(
        address, middlewares=hops.middlewares, raise_for_status=False
    ) as response:
        document, _ = await read_document(response, hops, executor)
        return document


async def read_document(
    response: ClientResponse, hops: Hops, executor: Executor | None
) -> tuple[Document, bytes]:
    """The document in a response that came through `hops`, and its body."""
    visit = hops.visit
    url = visit.config.rules.normalize(response.url)
    content_type = response.headers.get("Content-Type", "")
    try:
        _raise_for_status(response)
        media_type(content_type, url)
        body = await _read(response, url)
        reply = visit.reply
        public = reply is not None and reply.storable and not reply.private
        key = (visit.namespace[1], visit.key, content_type, _fingerprint(visit, body))
        call: Any = ((body, url, content_type, executor), {})
        route = _PUBLIC if public else _PRIVATE
        return await visit.cache.call(route, _NAMESPACE, (*key, int(public)), call), body
    except (DocumentError, ClientResponseError):
        # A failure is never stored, so the response that caused it isn't either.
        await visit.cache.invalidate(Exchange(visit), visit.namespace, visit.key)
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


def _fingerprint(visit: Visit, body: bytes) -> bytes:
    """A hash of the body, worked out once for a stored response."""
    if visit.reply is None:
        return sha256(body).digest()
    visit.reply.body_hash = visit.reply.body_hash or sha256(body).digest()
    return visit.reply.body_hash
