"""Listing, counting and clearing a store, a short page at a time."""

from __future__ import annotations

import math
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from fetchcache.stores import envelope, marks
from fetchcache.stores.envelope import Head
from fetchcache.stores.labels import EVERYTHING, Scope
from fetchcache.stores.protocol import (
    Backend,
    Clear,
    Glimpse,
    Kind,
    Log,
    Mark,
    Operation,
    Peek,
    Place,
    ReadMark,
    Remove,
    Scan,
)
from fetchcache.support import clock

Run = Callable[[Sequence[Operation]], Awaitable[list[Any]]]  # gives every operation's result

_USUAL_HEAD = 512


class Stored(NamedTuple):
    """A value in a store, without its body. `head` is None if that is damaged."""

    place: Place
    head: Head | None
    life: float


class Usage(NamedTuple):
    """What a store holds."""

    sessions: int
    entries: int
    bytes: int
    leases: int


async def run_all(backend: Backend, operations: Sequence[Operation]) -> list[Any]:
    results: list[Any] = []
    while len(results) < len(operations):
        results += await backend.run(operations[len(results) :])
    return results


async def entries(
    run: Run, scope: Scope, expired: bool
) -> AsyncGenerator[list[tuple[Place, Head]]]:
    """Pages of the values in `scope` that no write has dropped."""
    async for places in _pages(run, Kind.VALUES):
        page = [
            (place, head, life)
            for place, head, life in await _heads(run, places)
            if (expired or life > 0) and head is not None and _has(scope, head)
        ]
        asked = [*{ReadMark(tag, place.session) for place, head, _ in page for tag in head.tags}]
        found = dict(zip(asked, await run(asked), strict=True))
        yield [(at, head) for at, head, life in page if not _is_dropped(at, head, life, found)]


async def usage(run: Run) -> Usage:
    sessions: set[str] = set()
    count = size = leases = 0
    async for places in _pages(run, Kind.VALUES):
        for place, glimpse in await _peek(run, Kind.VALUES, places, 0):
            if glimpse.life > 0:
                sessions.add(place.session)
                count, size = count + 1, size + glimpse.size
    async for places in _pages(run, Kind.LEASES):
        leases += sum(glimpse.life > 0 for _, glimpse in await _peek(run, Kind.LEASES, places, 0))
    return Usage(len(sessions), count, size, leases)


async def clear(run: Run, order: Clear) -> AsyncGenerator[int]:
    """Yields how many values each step removed.

    Leases go first. A scan of both at once could pass a value's place, then have the lease filled,
    and then find no lease.
    """
    scope, is_whole = order.scope, order.scope == EVERYTHING and order.before == math.inf
    in_scope = re.compile(scope.pattern.encode()).match
    async for places in _pages(run, Kind.LEASES):
        leases = await _peek(run, Kind.LEASES, places, 32)
        await _remove(run, Kind.LEASES, [place for place, it in leases if in_scope(it.head)])
        yield 0
    async for places in _pages(run, Kind.VALUES):
        chosen = places if is_whole else await _choose(run, order, places)
        yield await _remove(run, Kind.VALUES, chosen)
    if is_whole:
        async for places in _pages(run, Kind.MARKS):
            await _remove(run, Kind.MARKS, places)
            yield 0
    await run([Log(order.change)])


async def _choose(run: Run, order: Clear, places: list[Place]) -> list[Place]:
    """Those of `places` to remove. Format-1 values might be in the scope, so it is marked."""
    chosen, lives = [], dict[str, float]()
    for place, head, life in await _heads(run, places):
        if head is None or (_has(order.scope, head) and head.facts.stored_at < order.before):
            chosen.append(place)
        elif head.label is None and order.scope != EVERYTHING:
            lives[place.session] = max(life, lives.get(place.session, marks.DROP_SECONDS))
    name, now = order.scope.mark, clock.wall()
    await run([Mark(name, now, life, session=session) for session, life in lives.items()])
    return chosen


async def _pages(run: Run, kind: Kind) -> AsyncGenerator[list[Place]]:
    cursor, recent = None, set[Place]()
    while True:
        ((cursor, places),) = await run([Scan(kind, cursor)])
        # Redis repeats the last few keys if its table has just shrunk.
        yield [place for place in dict.fromkeys(places) if place not in recent]
        recent = set(places) or recent
        if cursor is None:
            return


async def _peek(
    run: Run, kind: Kind, places: list[Place], length: int
) -> list[tuple[Place, Glimpse]]:
    (glimpses,) = await run([Peek(kind, places, length)]) if places else [[]]
    return [(place, it) for place, it in zip(places, glimpses, strict=True) if it is not None]


async def _remove(run: Run, kind: Kind, places: list[Place]) -> int:
    return int((await run([Remove(kind, places)]))[0]) if places else 0


async def _heads(run: Run, places: list[Place]) -> list[Stored]:
    found = dict(await _peek(run, Kind.VALUES, places, _USUAL_HEAD))
    needs = {place: envelope.head_length(it.head) for place, it in found.items()}
    if long := [place for place, length in needs.items() if length > _USUAL_HEAD]:
        found.update(await _peek(run, Kind.VALUES, long, max(needs.values())))
    return [Stored(at, envelope.read_head(it.head, it.size), it.life) for at, it in found.items()]


def _has(scope: Scope, head: Head) -> bool:
    return scope == EVERYTHING or (head.label is not None and scope.has_label(head.label))


def _is_dropped(place: Place, head: Head, life: float, found: dict[ReadMark, Any]) -> bool:
    facts = head.facts
    return any(
        marks.has_dropped(found[ReadMark(tag, place.session)], facts.requested_at, facts.age(life))
        for tag in head.tags
    )
