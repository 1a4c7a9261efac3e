"""Reads a list of inputs off the event loop, no faster than it is used."""

import asyncio
import codecs
import io
import os
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import IO

import click

from fetchcache.keys.memo import MAX_INPUT

_CHUNK = 64 * 1024
_READ_AHEAD = 2  # chunks


def _lines(file: IO[bytes]) -> Iterator[list[str]]:
    """The lines that each read completes. A read returns what a pipe has, and waits for no more."""
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    rest = ""
    # Its own descriptor: a thread that is blocked in sys.stdin would crash the interpreter's exit.
    with io.FileIO(os.dup(file.fileno())) as raw:
        while chunk := raw.read(_CHUNK):
            *lines, rest = (rest + decoder.decode(chunk).replace("\r", "\n")).split("\n")
            rest = rest[: 2 * MAX_INPUT]  # its start alone is refused as too long
            yield lines
    yield [rest + decoder.decode(b"", final=True)]


def _entries(file: IO[bytes]) -> Iterator[list[str]]:
    for lines in _lines(file):
        entries: list[str] = []
        for line in lines:
            if "\0" in line:
                yield entries
                raise click.ClickException(f"{file.name} is not UTF-8 text: save it as UTF-8")
            # A BOM turns up in the middle of files that were joined.
            entry = line.replace("\t#", " #").partition(" #")[0].strip().lstrip("\ufeff").strip()
            if entry and not entry.startswith("#"):
                entries.append(entry)
        yield entries


async def read_listing(file: IO[bytes]) -> AsyncIterator[list[str]]:
    """The inputs, many at a time, since crossing from a thread costs more than a repeat does."""
    loop = asyncio.get_running_loop()
    queue: asyncio.Queue[list[str] | Exception | None] = asyncio.Queue()
    room = threading.Semaphore(_READ_AHEAD)

    def read() -> None:
        with suppress(RuntimeError):  # the loop has closed
            try:
                for entries in _entries(file):
                    room.acquire()
                    loop.call_soon_threadsafe(queue.put_nowait, entries)
                loop.call_soon_threadsafe(queue.put_nowait, None)
            except (OSError, click.ClickException) as error:
                loop.call_soon_threadsafe(queue.put_nowait, error)

    # A daemon, so that Ctrl-C needn't wait for a pipe's next line.
    threading.Thread(target=read, daemon=True).start()
    while (entries := await queue.get()) is not None:
        if isinstance(entries, Exception):
            raise entries
        room.release()
        yield entries
