"""Reads a list of inputs off the event loop, no faster than it is used."""

import asyncio
import io
import os
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import IO

import click

from fetchcache.keys.memo import MAX_INPUT

_READ_AHEAD = 1024


def _entries(file: IO[bytes]) -> Iterator[str]:
    # Its own descriptor: a thread that is blocked in sys.stdin would crash the interpreter's exit.
    raw = io.FileIO(os.dup(file.fileno()))
    with io.TextIOWrapper(io.BufferedReader(raw), "utf-8-sig", "surrogateescape") as text:
        while line := text.readline(2 * MAX_INPUT):
            if "\0" in line:
                raise click.ClickException(f"{file.name} is not UTF-8 text: save it as UTF-8")
            rest = line
            while len(rest) == 2 * MAX_INPUT and not rest.endswith("\n"):
                rest = text.readline(2 * MAX_INPUT)  # its start alone is refused as too long
            # A BOM turns up in the middle of files that were joined.
            entry = line.replace("\t#", " #").partition(" #")[0].strip().lstrip("\ufeff").strip()
            if entry and not entry.startswith("#"):
                yield entry


async def read_listing(file: IO[bytes]) -> AsyncIterator[str]:
    loop = asyncio.get_running_loop()
    queue: asyncio.Queue[str | Exception | None] = asyncio.Queue()
    room = threading.Semaphore(_READ_AHEAD)

    def read() -> None:
        with suppress(RuntimeError):  # the loop has closed
            try:
                for entry in _entries(file):
                    room.acquire()
                    loop.call_soon_threadsafe(queue.put_nowait, entry)
                loop.call_soon_threadsafe(queue.put_nowait, None)
            except (OSError, click.ClickException) as error:
                loop.call_soon_threadsafe(queue.put_nowait, error)

    # A daemon, so that Ctrl-C needn't wait for a pipe's next line.
    threading.Thread(target=read, daemon=True).start()
    while (entry := await queue.get()) is not None:
        if isinstance(entry, Exception):
            raise entry
        room.release()
        yield entry
