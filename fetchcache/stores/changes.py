"""The log of changes, through which workers tell each other what to forget.

A line is "writer:number group", "writer:number tag moment" or "writer:number:pattern *". Version
0.1.0 takes the last for a clear of everything, and ignores a tag.
"""

from __future__ import annotations

import asyncio
import math
import os
import re
from collections import OrderedDict
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from itertools import count
from threading import RLock
from typing import Any

from fetchcache.core.cache import Cache
from fetchcache.core.key import EVERY_VARIANT, CacheKey
from fetchcache.stores import labels
from fetchcache.stores.batcher import Batcher
from fetchcache.stores.health import StoreUnavailable, uninterrupted
from fetchcache.stores.labels import EVERYTHING, Scope
from fetchcache.stores.protocol import (
    CHANGES_KEPT,
    CHANGES_SECONDS,
    Changes,
    Clear,
    Gap,
    Invalidation,
)
from fetchcache.support import clock

_TRUST_SECONDS = 2.0  # how long memory is believed after the log was read
_RETRY_SECONDS = 0.25
CHECK_SECONDS = 1.0  # how often a worker with recent invalidations looks whether they still stand


@dataclass(slots=True)
class _Recent:
    """One of this worker's own invalidations."""

    operation: Invalidation
    made_at: float
    logged_at: float | None = None  # Unix time
    seen: bool = False  # whether the cursor has passed its line


class ChangeLog:
    """One worker's place in the log, and its own recent lines."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._watched: dict[str, CacheKey] = {}  # what to forget when the log names a group
        self._watch_limit = 1024
        self._cursor: str | None = None
        self._started_blind = False  # whether calls went on before there was a cursor
        self._readings: dict[Batcher, asyncio.Future[Any]] = {}
        self._checking: set[Batcher] = set()
        self._lock = RLock()
        self._process: int | None = None
        self._writer = ""
        self._numbers = count()
        self._recent: OrderedDict[str, _Recent] = OrderedDict()  # by line
        self.clearing: dict[Scope, str] = {}  # the clears that are under way, with their lines
        self.version = 0  # goes up before anything is forgotten, and as each own line lands
        cache.trusted_until = -math.inf

    def author(self) -> str:
        """The start of a new line. The writer is named late, since a server may fork first."""
        self._notice_fork()
        return f"{self._writer}:{next(self._numbers)}"

    def _notice_fork(self) -> None:
        with self._lock:
            if self._process != os.getpid():
                self._process, self._writer = os.getpid(), os.urandom(8).hex()
                self._recent.clear()

    def watch(self, group: str, key: CacheKey) -> None:
        if len(self._watched) >= self._watch_limit:
            self._unwatch_unused()
        self._watched[group] = key

    def _unwatch_unused(self) -> None:
        places: list[Any] = [*self._cache.flights.listings(), self._cache.tables]
        for group, key in self._watched.copy().items():
            for place in places:
                table = place.get(key.table, ())
                if table if key.variant else key.row in table:
                    break
            else:
                self._watched.pop(group, None)
        self._watch_limit = 1024 + len(self._watched) * 5 // 4

    def track(self, batcher: Batcher, operation: Invalidation) -> None:
        """Before it is sent: look out for its line, and send it again if the store loses it."""
        if self._cursor is None:
            self._read(batcher)
        with self._lock:
            self.version += 1
            self._recent[operation.change] = _Recent(operation, clock.monotonic())
            if len(self._recent) > CHANGES_KEPT:
                self._recent.popitem(last=False)
            if isinstance(operation, Clear):
                self.clearing[operation.scope] = operation.change
        if batcher not in self._checking:
            self._checking = {it for it in self._checking.copy() if not it.task.done()} | {batcher}
            batcher.loop.call_later(CHECK_SECONDS, self._keep_checking, batcher, context=Context())

    def on_logged(self, line: str) -> None:
        with self._lock:
            self.version += 1
            if recent := self._recent.get(line):
                recent.logged_at = clock.wall()
            for scope in [scope for scope, its in self.clearing.items() if its == line]:
                del self.clearing[scope]

    def check(self, batcher: Batcher) -> bool:
        """Read the log in the background if there are recent lines, and say whether there are."""
        self._let_go_of_old_lines()
        if self._recent:
            self._read(batcher)
        return bool(self._recent)

    def _let_go_of_old_lines(self) -> None:
        with self._lock:
            recent, oldest = self._recent, clock.monotonic() - CHANGES_SECONDS
            while recent and next(iter(recent.values())).made_at < oldest:
                recent.popitem(last=False)

    def _keep_checking(self, batcher: Batcher) -> None:
        if not batcher.task.done() and self.check(batcher):
            batcher.loop.call_later(CHECK_SECONDS, self._keep_checking, batcher, context=Context())
        else:
            self._checking.discard(batcher)

    async def catch_up(self, batcher: Batcher) -> None:
        with suppress(StoreUnavailable):
            await uninterrupted(self._read(batcher))

    def _read(self, batcher: Batcher) -> asyncio.Future[Any]:
        reading = self._readings.get(batcher)
        if reading is None:
            self._notice_fork()
            with self._lock:
                due = [it for it in self._recent.values() if it.logged_at and not it.seen]
                reading = self._readings[batcher] = batcher.ask(Changes(self._cursor))
            reading.add_done_callback(partial(self._apply, batcher, clock.monotonic(), due))
        return reading

    def _apply(
        self, batcher: Batcher, asked_at: float, due: list[_Recent], reading: asyncio.Future[Any]
    ) -> None:
        cache = self._cache
        del self._readings[batcher]
        if (error := reading.exception()) is not None:
            if isinstance(error, StoreUnavailable):
                self._started_blind = self._cursor is None
                cache.trusted_until = clock.monotonic() + _RETRY_SECONDS
            return
        cursor, lines = reading.result()
        with self._lock:
            self.version += bool(lines or due or self._started_blind)
            if self._started_blind:
                lines, self._started_blind = Gap.OVERRUN, False
            if not isinstance(lines, Gap):
                for line in lines:
                    self._obey(line)
                if not all(it.seen for it in due):
                    lines = Gap.GONE
            if isinstance(lines, Gap):
                self._start_afresh(batcher, lines)
            self._cursor = cursor
        cache.trusted_until = asked_at + _TRUST_SECONDS

    def _obey(self, line: str) -> None:
        cache = self._cache
        author, _, change = line.partition(" ")
        writer, *details = author.split(":")
        if writer == self._writer:
            if recent := self._recent.get(line):
                recent.seen = True
        elif change == "*":
            in_scope = re.compile(details[1] if details else EVERYTHING.pattern).match
            labels.forget(cache, lambda key: in_scope(labels.fingerprint(key)))
        elif " " in change:
            tag, moment = change.split()
            cache.forget_tag(tag, float(moment))
        elif key := self._watched.get(change):
            cache.forget(key.with_variant(EVERY_VARIANT) if key.variant else key)

    def _start_afresh(self, batcher: Batcher, gap: Gap) -> None:
        self._cache.forget_tables()
        self._let_go_of_old_lines()
        recent = list(self._recent.values())
        self._recent.clear()
        for it in recent:
            if it.logged_at is not None and gap is Gap.GONE:
                it = _Recent(self._again(it.operation, it.logged_at), it.made_at)
                batcher.post(it.operation)
            it.seen = it.logged_at is not None
            self._recent[it.operation.change] = it

    def _again(self, operation: Invalidation, logged_at: float) -> Invalidation:
        if isinstance(operation, Clear):  # what was stored since may stay
            again = Clear.by(self.author(), operation.scope)
            self.clearing.setdefault(again.scope, again.change)
            return again._replace(before=min(operation.before, logged_at))
        return operation._replace(change=f"{self.author()} {operation.change.partition(' ')[2]}")
