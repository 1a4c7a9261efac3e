"""What `fetchcache get` does with one input."""

import asyncio
import mimetypes
import os
import re
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
from yarl import URL

from fetchcache.http.aiohttp.fetching import fetch
from fetchcache.http.variants import HARMLESS_HEADERS
from fetchcache.keys.addresses import address_of
from fetchcache.keys.url import redact
from fetchcache.support.hashing import digest

Line = dict[str, Any]


@dataclass(frozen=True)
class Options:
    """The options of `get` that shape the fetching."""

    text: bool
    folder: Path | None
    concurrency: int
    per_host: int
    timeout: float
    headers: list[tuple[str, str]]
    resolver: str


class Fetcher:
    """Turns each input into its line of output."""

    def __init__(self, client: aiohttp.ClientSession, options: Options) -> None:
        self._client = client
        self._options = options
        self._slots = asyncio.Semaphore(options.concurrency)
        self._hosts: dict[str, asyncio.Semaphore] = {}
        self._users: Counter[str] = Counter()
        if options.text:
            from fetchcache.documents.fetching import read_document

            self._read_document = read_document

    async def line_for(self, text: str) -> Line:
        line: Line = {"input": redact(text[:2048])}
        try:
            url = address_of(text, self._options.resolver)
            async with self._turn(url.raw_host or ""):
                await self._fetch(url, line)
        except TimeoutError:
            line["error"] = f"timed out after {self._options.timeout:g} s"
        except Exception as error:
            line["error"] = _describe(error)
        return line

    @asynccontextmanager
    async def _turn(self, host: str) -> AsyncIterator[None]:
        """Queue here and not in the connector, where the wait would count toward the timeout."""
        if host not in self._hosts:
            self._hosts[host] = asyncio.Semaphore(self._options.per_host)
        self._users[host] += 1
        try:
            async with self._hosts[host], self._slots:
                yield
        finally:
            self._users[host] -= 1
            if not self._users[host]:
                del self._users[host], self._hosts[host]

    async def _fetch(self, url: URL, line: Line) -> None:
        async def add_headers(
            request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
        ) -> aiohttp.ClientResponse:
            trusted = _is_same_site(url, request.url)
            allowed = [
                (name, value)
                for name, value in self._options.headers
                if (trusted or name.lower() in HARMLESS_HEADERS - {"host"})
            ]
            request.headers.update(allowed)
            return await handler(request)

        async with fetch(self._client, url, outer=[add_headers]) as page:
            response = page.response
            line.update(url=redact(str(response.url)), status=response.status)
            line["cache"] = _outcome(response)
            if response.status >= 300:
                line["size"] = await _consume(response.content.iter_any(), None)
                line["error"] = f"HTTP {response.status} {response.reason or ''}".strip()
                return
            pieces: AsyncIterator[bytes] = response.content.iter_any()
            if self._options.text:
                document, body = await self._read_document(page, "text")
                pieces = _once(body)
                published = document.published_at
                line.update(
                    content_type=document.content_type,
                    title=document.title,
                    published_at=published and published.isoformat(),
                    fetched_at=document.fetched_at.isoformat(),
                    text=document.text,
                )
            folder = self._options.folder
            path = folder and folder / _file_name(str(page.key.name), response.content_type)
            line["size"] = await _consume(pieces, path)
            if path:
                line["file"] = str(path)


def _is_same_site(asked: URL, sent: URL) -> bool:
    upgraded = (asked.scheme, asked.port, sent.scheme, sent.port) == ("http", 80, "https", 443)
    same = (asked.scheme, asked.port) == (sent.scheme, sent.port)
    return asked.raw_host == sent.raw_host and (same or upgraded)


def _outcome(response: aiohttp.ClientResponse) -> str:
    ours = response.headers["Cache-Status"].rpartition("fetchcache;")[2]
    for sign, name in (("hit", "hit"), ("collapsed", "coalesced"), ("=304", "revalidated")):
        if sign in ours:
            return name
    return "miss"


def _describe(error: Exception) -> str:
    if isinstance(error, aiohttp.TooManyRedirects):
        return "too many redirects"
    words = [redact(word) for word in str(error)[:2048].split()]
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
