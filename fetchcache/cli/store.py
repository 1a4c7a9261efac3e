"""`fetchcache store`."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import Any

import click

from fetchcache.errors import StoreError
from fetchcache.stores import backend_factory
from fetchcache.stores.protocol import EVERYTHING, Backend, Clear
from fetchcache.support.hashing import digest


async def _stats(backend: Backend) -> dict[str, int]:
    return (await backend.usage())._asdict()


async def _prune(backend: Backend) -> dict[str, int]:
    return {"removed": await backend.prune()}


async def _clear(backend: Backend) -> dict[str, int]:
    usage = await backend.usage()
    while not await backend.run([Clear(f"command {EVERYTHING}")]):
        pass
    return {"removed": usage.entries}


_ACTIONS = {"stats": _stats, "prune": _prune, "clear": _clear}


@click.command("store")
@click.argument("action", type=click.Choice(list(_ACTIONS)))
@click.argument("url", required=False)
@click.option(
    "--store", metavar="URL", envvar="FETCHCACHE_STORE", show_envvar=True, help="The URL."
)
@click.option("--session", metavar="ID", help="Only this session, not all of them.")
def command(action: str, url: str | None, store: str | None, session: str | None) -> None:
    """Show or tidy a store.

    `stats` counts entries and bytes, `prune` removes what has expired, and `clear` removes every
    entry. Each prints one JSON line, and touches only fetchcache's own keys.

    \b
    Examples:
      fetchcache store stats sqlite:///crawl.db
      fetchcache store clear redis://localhost --session crawl-7
    """
    if not (url := url or store):
        raise click.UsageError("name the store, as in: fetchcache store stats sqlite:///crawl.db")
    if session == "":
        raise click.UsageError("--session is empty: leave it out to mean every session")
    try:
        connect = backend_factory(url)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    backend = connect(digest(session) if session else "")
    click.echo(json.dumps(asyncio.run(_perform(_ACTIONS[action], backend))))


async def _perform(action: Callable[[Backend], Awaitable[Any]], backend: Backend) -> Any:
    async with aclosing(backend):
        try:
            await backend.open(create=False)
            return await action(backend)
        except StoreError:
            raise
        except Exception as error:
            raise StoreError(f"the store failed: {error}") from None
