"""Runs `fetchcache get`'s inputs through a window of bounded size, and prints them in order."""

import asyncio
import json
import sys
from contextlib import suppress
from typing import IO

import aiohttp
import click
from tqdm import tqdm

from fetchcache.cli.fetcher import Fetcher, Line, Options
from fetchcache.cli.listing import read_listing
from fetchcache.session import Session

_WINDOW = 16  # inputs started for each one running, so that a slow one doesn't idle the rest

_Window = asyncio.Queue[asyncio.Task[Line] | None]


async def run_batch(
    inputs: tuple[str, ...], listing: IO[bytes] | None, session: Session, options: Options
) -> int:
    """Returns the number of inputs that failed."""
    if options.folder:
        options.folder.mkdir(parents=True, exist_ok=True)
    async with session, _client(options) as client:
        fetcher = Fetcher(client, options)
        window: _Window = asyncio.Queue(options.concurrency * _WINDOW)
        try:
            async with asyncio.TaskGroup() as tasks:

                async def start(text: str) -> None:
                    await window.put(tasks.create_task(fetcher.line_for(text.strip())))

                printing = tasks.create_task(
                    _print(window, session, None if listing else len(inputs))
                )
                for text in inputs:
                    await start(text)
                try:
                    if listing is not None:
                        async for text in read_listing(listing):
                            await start(text)
                except click.ClickException:  # what came before the bad line still counts
                    await window.put(None)
                    await printing
                    raise
                await window.put(None)
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
    return printing.result()


def _client(options: Options) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, limit_per_host=options.per_host),
        timeout=aiohttp.ClientTimeout(total=options.timeout),
        # A jar would carry one input's cookies to the next, and keep responses out of the store.
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": "fetchcache"},
    )


async def _print(window: _Window, session: Session, total: int | None) -> int:
    done = failed = 0
    progress = tqdm(total=total, unit=" inputs", disable=None, leave=False, nrows=24)
    on_one_screen = not progress.disable and sys.stdout.isatty()
    try:
        while (task := await window.get()) is not None:
            line = await task
            if on_one_screen:
                progress.write(json.dumps(line))
            else:
                print(json.dumps(line), flush=True)
            done += 1
            failed += "error" in line
            progress.update()
    finally:
        progress.close()
        with suppress(OSError):
            click.echo(f"{done:,} inputs, {failed:,} failed; {session.stats}", err=True)
    return failed
