"""What `fetchcache get` does with one input."""

from __future__ import annotations

import asyncio
import mimetypes
import os
import re
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import aiohttp
from yarl import URL

from fetchcache.cli.allowance import Allowance
from fetchcache.cli.browsing import Navigation
from fetchcache.cli.output import Line, Output, Repeats, as_json, as_plain
from fetchcache.http import Politeness
from fetchcache.http.aiohttp.fetching import Page, fetch
from fetchcache.http.aiohttp.guard import AddressGuard, PrivateAddressError
from fetchcache.keys.addresses import address_of
from fetchcache.keys.url import redact
from fetchcache.support.hashing import digest

if TYPE_CHECKING:
    from fetchcache.documents import Document

_MOST_HOPS = 21  # a browser follows 20 redirects
_WITH_A_STORE = 2.0  # seconds that a line is repeated for, since another worker may drop its page


@dataclass(frozen=True)
class Options:
    """The options of `get` that shape the fetching."""

    text: bool
    markdown: bool
    plain: bool
    max_tokens: int | None
    page: int | None
    folder: Path | None
    concurrency: int
    politeness: Politeness
    timeout: float
    headers: list[tuple[str, str]]
    proxy: URL | None
    allow_private: bool | None
    resolver: str


class Fetcher:
    """Turns each input into its output."""

    def __init__(self, client: aiohttp.ClientSession, options: Options, repeats: Repeats) -> None:
        self._client = client
        self._options = options
        self._repeats = repeats
        self._render = as_plain if options.plain else as_json
        self._slots = asyncio.Semaphore(options.concurrency)
        if options.text:  # only then is the documents extra needed
            from fetchcache.documents import fetching

            self._documents = fetching

    async def output_for(self, text: str) -> Output:
        options = self._options
        line: Line = {"input": redact(text[:2048])}
        allowance = Allowance(self._slots, options.timeout, lingers=options.text)
        try:
            url = address_of(text, options.resolver)
            navigation = Navigation(url, options.headers)
            async with self._open(url, navigation, allowance) as page:
                await self._read(page, line)
            if "error" not in line:
                self._remember(text, line, [*navigation.redirects, page])
        except Exception as error:
            line["error"] = _describe(error)
        finally:
            allowance.release(for_good=True)
        return self._render(line)

    def _open(
        self, url: URL, navigation: Navigation, allowance: Allowance
    ) -> AbstractAsyncContextManager[Page]:
        client, guard = self._client, AddressGuard(self._options.allow_private)
        if not self._options.text:
            outer, inner = (navigation, guard.outer), (allowance, guard.inner)
            return fetch(client, url, outer=outer, inner=inner, max_redirects=_MOST_HOPS)

        async def next_hop(
            request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
        ) -> aiohttp.ClientResponse:
            allowance.release()  # the last response may have been a meta refresh
            return await handler(request)

        return self._documents.fetch_page(
            client,
            url,
            guard,
            (next_hop, navigation),
            (allowance,),
            max_redirects=_MOST_HOPS,
        )

    async def _read(self, page: Page, line: Line) -> None:
        response, options = page.response, self._options
        line.update(url=redact(str(response.url)), status=response.status, cache=_outcome(response))
        if response.status >= 300:
            line["size"] = await _consume(response.content.iter_any(), None)
            line["error"] = f"HTTP {response.status} {response.reason or ''}".strip()
            return
        pieces: AsyncIterator[bytes] = response.content.iter_any()
        if options.text:
            document, body = await self._documents.read_document(
                page, "markdown" if options.markdown else "text"
            )
            pieces = _once(body)
            _add_document(line, document, options)
        folder = options.folder
        path = folder and folder / _file_name(str(page.key.name), response.content_type)
        line["size"] = await _consume(pieces, path)
        if path:
            line["file"] = str(path)

    def _remember(self, text: str, line: Line, hops: list[Page]) -> None:
        seconds = min(hop.fresh_for for hop in hops)
        if hops[-1].cache.tier is not None:
            seconds = min(seconds, _WITH_A_STORE)
        if seconds:
            self._repeats.add(text, self._render(line | {"cache": "hit"}), seconds, line["size"])


def _add_document(line: Line, document: Document, options: Options) -> None:
    published = document.published_at
    line.update(
        content_type=document.content_type,
        title=document.title,
        published_at=published and published.isoformat(),
        fetched_at=document.fetched_at.isoformat(),
    )
    if options.max_tokens is None:
        line["text"] = document.text
        return
    pages, number = document.pages(options.max_tokens), options.page or 1
    line.update(page=number, pages=len(pages))
    if number > len(pages):
        raise ValueError(f"there is no page {number}: the last is page {len(pages)}")
    line["text"] = pages[number - 1]


def _outcome(response: aiohttp.ClientResponse) -> str:
    ours = response.headers["Cache-Status"].rpartition("fetchcache;")[2]
    for sign, name in (("hit", "hit"), ("collapsed", "coalesced"), ("=304", "revalidated")):
        if sign in ours:
            return name
    return "miss"


def _describe(error: Exception) -> str:
    if isinstance(error, aiohttp.TooManyRedirects):
        return "too many redirects"
    message = str(error)
    if isinstance(error, PrivateAddressError):
        message = message.replace("allow_private=True", "--allow-private")
    words = [redact(word) for word in message[:2048].split()]
    return " ".join(words) or type(error).__name__


def _file_name(url_key: str, content_type: str) -> str:
    """Readable, safe on any file system, and unique to the URL by its hash."""
    stem = re.sub(r"[^A-Za-z0-9]+", "-", url_key.partition("://")[2].partition("?")[0])
    suffix = mimetypes.guess_extension(content_type) or ".bin"
    return f"{stem.strip('-')[:80]}-{digest(url_key)[:16]}{suffix}"


async def _once(body: bytes) -> AsyncIterator[bytes]:
    yield body


async def _consume(pieces: AsyncIterator[bytes], path: Path | None) -> int:
    """Count a body, and save it if asked. The file appears only once it is whole."""
    size = 0
    with ExitStack() as stack:
        if path:
            partial = path.with_name(f".{os.urandom(8).hex()}.part")
            stack.callback(partial.unlink, missing_ok=True)
            file = stack.enter_context(partial.open("xb"))
        async for piece in pieces:
            size += len(piece)
            if path:
                file.write(piece)
        if path:
            file.close()
            partial.replace(path)
    return size
