"""Runs `fetchcache get`'s inputs through a window of bounded size, and prints them in order."""

import asyncio
import inspect
from collections.abc import AsyncIterator
from typing import IO

import aiohttp
import click

from fetchcache.cli.fetcher import Fetcher, Options
from fetchcache.cli.listing import read_listing
from fetchcache.cli.output import Output, Printer, Repeats
from fetchcache.http import wrap
from fetchcache.http.advice import Adviser
from fetchcache.http.aiohttp.fetching import MAX_BODY
from fetchcache.http.aiohttp.middleware import split_middlewares
from fetchcache.session import Session

_WINDOW = 16  # inputs started for each one running, so that a slow one doesn't idle the rest
_LONGEST_HEADER = 256 * 1024  # what a browser takes
_MOST_HEADERS = 1024
# For responses that aren't kept. No option helps with the other reasons.
_FIXES = {
    "credentials": "If they can do without it, leave it out of -H and the URLs.",
    "max-bytes": "Lower --concurrency.",
}

_Window = asyncio.Queue[asyncio.Task[Output] | Output | None]


async def run_batch(
    inputs: tuple[str, ...], listing: IO[bytes] | None, session: Session, options: Options
) -> int:
    """Returns the number of inputs that failed."""
    if options.folder:
        options.folder.mkdir(parents=True, exist_ok=True)
    async with session, _client(options) as client:
        session.part(Adviser).fixes = _FIXES
        repeats = Repeats()
        fetcher = Fetcher(client, options, repeats)
        window: _Window = asyncio.Queue(options.concurrency * _WINDOW)
        printer = Printer(None if listing else len(inputs), "\n" if options.plain else "")
        try:
            async with asyncio.TaskGroup() as tasks:
                printing = tasks.create_task(_print(window, printer))
                try:
                    async for texts in _batches(inputs, listing):
                        for text in texts:
                            output = repeats.get(text)
                            await window.put(output or tasks.create_task(fetcher.output_for(text)))
                except click.ClickException:  # what came before the bad line still counts
                    await window.put(None)
                    await printing
                    raise
                await window.put(None)
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        finally:
            printer.close(repeats.added_to(session.stats))
    return printer.failed


async def _batches(inputs: tuple[str, ...], listing: IO[bytes] | None) -> AsyncIterator[list[str]]:
    yield [text.strip() for text in inputs]
    if listing is not None:
        async for texts in read_listing(listing):
            yield texts


def _client(options: Options) -> aiohttp.ClientSession:
    limits = {"max_line_size": _LONGEST_HEADER, "max_field_size": _LONGEST_HEADER}
    if "max_headers" in inspect.signature(aiohttp.ClientSession).parameters:  # since 3.13
        limits["max_headers"] = _MOST_HEADERS
    client = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(),  # see `Allowance`
        cookie_jar=aiohttp.DummyCookieJar(),  # see `Navigation`
        headers={"User-Agent": "fetchcache"},
        proxy=options.proxy,
        requote_redirect_url=False,
        **limits,  # type: ignore[arg-type]
    )
    wrap(client, max_body=MAX_BODY, politeness=options.politeness)
    if cache := split_middlewares(client)[0]:  # with no timeout, it would sit out any pause
        cache.caching.config.longest_pause = options.timeout
    return client


async def _print(window: _Window, printer: Printer) -> None:
    """Flushes before each wait, so that a reader has every line as soon as it is due."""
    while (output := await window.get()) is not None:
        if isinstance(output, asyncio.Task):
            if not output.done():
                printer.flush()
            output = await output
        printer.add(output)
        if window.empty():
            printer.flush()
    printer.flush()
