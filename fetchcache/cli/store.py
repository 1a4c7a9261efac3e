"""`fetchcache store`."""

import asyncio
import json
import sys
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import asdict
from typing import Any

import click

from fetchcache.errors import StoreError
from fetchcache.stores import backend_factory
from fetchcache.stores.labels import EVERYTHING, Scope
from fetchcache.stores.listing import EntryInfo
from fetchcache.stores.protocol import Backend, Clear, Operation
from fetchcache.stores.sqlite_file import DamagedFile
from fetchcache.support.hashing import digest

_PATIENCE_SECONDS = 30.0  # for each step, on a store that hangs


@click.command("store")
@click.argument("action", type=click.Choice(["stats", "ls", "prune", "clear"]))
@click.argument("url", required=False)
@click.option(
    "--store", metavar="URL", envvar="FETCHCACHE_STORE", show_envvar=True, help="The URL."
)
@click.option("--session", metavar="ID", help="Only this session, not all of them.")
@click.option("--host", metavar="NAME", help="For ls and clear: only this host's entries.")
@click.option("--namespace", metavar="NAME", help="For ls and clear: only this namespace's.")
def command(
    action: str,
    url: str | None,
    store: str | None,
    session: str | None,
    host: str | None,
    namespace: str | None,
) -> None:
    """Show or tidy a store.

    `stats` counts entries and bytes, `ls` lists them, `prune` removes what has expired, and `clear`
    removes entries. Each prints JSON lines, and touches only fetchcache's own keys.

    \b
    Examples:
      fetchcache store stats sqlite:///crawl.db
      fetchcache store ls sqlite:///crawl.db --host example.org
      fetchcache store clear redis://localhost --session crawl-7
    """
    if not (url := url or store):
        raise click.UsageError("name the store, as in: fetchcache store stats sqlite:///crawl.db")
    if session == "":
        raise click.UsageError("--session is empty: leave it out to mean every session")
    try:
        connect, scope = backend_factory(url), Scope.checked(namespace, host)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    if scope != EVERYTHING and action not in ("ls", "clear"):
        raise click.UsageError(f"--host and --namespace are for ls and clear, not for {action}")
    try:
        asyncio.run(_perform(action, connect(digest(session) if session else ""), scope))
    except DamagedFile as damaged:
        if (action, scope, session) != ("clear", EVERYTHING, None):
            raise
        damaged.empty()
        click.echo(f"{damaged.path} was damaged, and is now empty", err=True)
        _print({"removed": None})


async def _perform(action: str, backend: Backend, scope: Scope) -> None:
    async with aclosing(backend):
        try:
            await asyncio.wait_for(backend.open(create=False), _PATIENCE_SECONDS)
            await _act(action, backend, scope)
        except (StoreError, BrokenPipeError):
            raise
        except Exception as error:
            raise StoreError(f"the store failed: {str(error) or type(error).__name__}") from None


async def _act(action: str, backend: Backend, scope: Scope) -> None:
    from fetchcache.stores import sweep  # not before its extra is known to be installed

    async def run(operations: Sequence[Operation]) -> list[Any]:
        return await asyncio.wait_for(sweep.run_all(backend, operations), _PATIENCE_SECONDS)

    if action == "stats":
        _print((await sweep.usage(run))._asdict())
    elif action == "ls":
        async for page in sweep.entries(run, scope, expired=False):
            _print(*[asdict(EntryInfo.from_head(head)) for _, head in page])
    elif action == "prune":
        _print({"removed": await backend.prune()})
    else:
        steps = sweep.clear(run, Clear.by("command:0", scope))
        _print({"removed": sum([removed async for removed in steps])})


def _print(*lines: object) -> None:
    sys.stdout.write("".join([f"{json.dumps(line)}\n" for line in lines]))
    sys.stdout.flush()
