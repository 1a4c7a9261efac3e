"""Gathers the items that need fetching into as few calls of a batch function as it can.

Each item has a flight of its own. A request is one more flight, on which those flights wait, so
it fails, is cancelled and is closed by the same rules. It is sent without waiting for another
worker's lease, which is why overlapping batches can't deadlock.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any

from fetchcache.core.cache import Cache
from fetchcache.core.key import CacheKey
from fetchcache.core.record import PASS, SUPERSEDE, Record
from fetchcache.core.retry import Fallback, run_retrying
from fetchcache.core.singleflight import Flight
from fetchcache.functions.arguments import (
    TooLarge,
    held_objects,
    identity_of,
    is_immutable,
    private_copy,
)
from fetchcache.functions.checked import key_now
from fetchcache.functions.loader import ABSENT, Args, Fetcher, FunctionLoader, Kwargs, is_foreign
from fetchcache.keys.plain import Key, canonical

# Seconds for which a store may keep a request from being sent. One that hangs is given up sooner.
_LONGEST_HOLD = 5.0


class Template:
    """A call's arguments, with a gap where its list goes: at an index or under a name."""

    def __init__(self, args: Args, kwargs: Kwargs, gap: int | str) -> None:
        self._args, self._kwargs, self._gap = args, kwargs, gap
        self._args, self._kwargs = self.filled(None)
        self.is_private = False  # whether its lists and dicts are copies

    def filled(self, content: Any) -> tuple[Args, Kwargs]:
        args, gap = self._args, self._gap
        if isinstance(gap, str):
            return args, {**self._kwargs, gap: content}
        return (*args[:gap], content, *args[gap + 1 :]), self._kwargs

    def copy(self) -> Template:
        """With lists and dicts of its own, since a request may stand for many callers."""
        twin = Template(self._args, self._kwargs, self._gap)
        with suppress(TooLarge):
            args, kwargs = private_copy((self._args, self._kwargs))
            twin = Template(args, kwargs, self._gap)
            twin.is_private = True
        return twin

    def identity(self) -> Hashable:
        """Equal for the calls that one request can stand for, while both templates are alive."""
        if self.is_private:
            return identity_of((self._args, self._kwargs))  # type: ignore[no-any-return]
        given = [*self._args, *self._kwargs.values()]
        return *self._kwargs, *[identity_of(it) if is_immutable(it) else id(it) for it in given]


def checked_result(result: Any, fetcher: Fetcher) -> Mapping[Any, Any]:
    if not isinstance(result, Mapping):
        name = getattr(fetcher.function, "__qualname__", "a function under @cached_batch")
        raise TypeError(
            f"{name} must return a mapping from item to value, not {type(result).__name__}"
        )
    return result


class Collector:
    """The calls of one turn of the loop that have the same other arguments."""

    def __init__(
        self, fetcher: Fetcher, template: Template, key_of: Callable[..., Any], max_size: int
    ) -> None:
        self.fetcher = fetcher
        self.template = template
        self.key_of = key_of
        self.context = copy_context()  # its first call's, in which its requests run
        self._max_size = max_size
        self._claiming: set[ItemLoader] = set()  # those that a store has yet to answer
        self._open: Flight | None = None  # the request that is still taking items
        self._due: Flight | None = None  # the last one that was given its time to go

    def agrees_on(self, keys: Mapping[Any, CacheKey]) -> bool:
        """Whether the items have these keys here too. A key may read the user from its context."""
        with suppress(Exception):
            return self.context.run(
                all, (self.name_of(item) == key.name for item, key in keys.items())
            )
        return False

    def name_of(self, item: Any) -> Key:
        args, kwargs = self.template.filled(item)
        return canonical(self.key_of(*args, **kwargs))

    async def fetch(self, cache: Cache, loader: ItemLoader, key: CacheKey) -> Any:
        """One item's value, from the next request."""
        flight = self._open
        if flight is None or flight.task is None or flight.stopped:
            request = _Request(self, cache, key)
            place = CacheKey(key.namespace, (Collector,))  # which is no entry's
            start = partial(cache.flights.here().start, place, request, request.run, False)
            flight = self._open = self.context.run(start)
        if len(flight.waiters) + 1 >= self._max_size:
            self.close(flight)
        self._claiming.discard(loader)
        self._send_if_all_are_here()
        result = await flight.wait(loader)
        return result(loader.item, key)

    def note_claim(self, loader: ItemLoader, pending: bool) -> None:
        if pending:
            self._claiming.add(loader)
        elif loader in self._claiming:
            self._claiming.remove(loader)
            self._send_if_all_are_here()

    def _send_if_all_are_here(self) -> None:
        flight = self._open
        if flight is not None and flight is not self._due and not self._claiming:
            self._due = flight
            flight.table.loop.call_soon(self.close, flight)  # after the rest of this turn

    def close(self, flight: Flight) -> None:
        """Let a request go with the items that it has."""
        if flight is self._open:
            self._open = None
            if flight.loader is not None:
                flight.loader.is_complete.set()


class _Request:
    """One call of the batch function, for the items whose flights wait on it."""

    def __init__(self, collector: Collector, cache: Cache, first_key: CacheKey) -> None:
        self.is_complete = asyncio.Event()
        self._collector = collector
        self._on_retry = partial(cache.meter.count_retry, first_key)

    async def run(self, flight: Flight) -> Callable[[Hashable, CacheKey], Any]:
        timer = flight.table.loop.call_later(_LONGEST_HOLD, self._collector.close, flight)
        try:
            await self.is_complete.wait()
        finally:
            timer.cancel()
        fetcher = self._collector.fetcher
        items = dict.fromkeys(loader.item for loader in flight.callers())

        if not items:  # all were cancelled just now, and to many APIs no ids means all of them
            raise asyncio.CancelledError
        args, kwargs = self._collector.template.copy().filled(list(items))
        attempt, retry = partial(fetcher.function, *args, **kwargs), fetcher.retry
        result = await (run_retrying(retry, attempt, self._on_retry) if retry else attempt())
        is_fallback = isinstance(result, Fallback)
        values = dict(checked_result(result.value if is_fallback else result, fetcher))
        respelled = self._by_key(values, items)

        def value_of(item: Hashable, key: CacheKey) -> Any:
            value = values[item] if item in values else respelled.get(key.name, ABSENT)
            return Fallback(value) if is_fallback else value

        return value_of

    def _by_key(self, values: dict[Any, Any], asked: Mapping[Any, Any]) -> dict[Any, Any]:
        """What came back under another spelling, as APIs that normalise their ids return it."""
        found = {}
        for item, value in values.items():
            if item not in asked:
                with suppress(Exception):  # it is no item at all
                    found[self._collector.name_of(item)] = value
        return found


def is_request(flight: Flight | None) -> bool:
    return flight is not None and isinstance(flight.loader, _Request)


class ItemLoader(FunctionLoader):
    """One item of one call. Its arguments are the call's, with the item in the list's place."""

    __slots__ = ("_own", "collector", "item")

    eager = False  # so that all the items of a turn reach the collector together

    def __init__(self, collector: Collector, own: Collector, item: Hashable) -> None:
        super().__init__(collector.fetcher, *collector.template.filled(item))
        self.collector = collector
        self._own = own  # for its call alone
        self.item = item

    def fetch(self, cache: Cache, flight: Flight) -> Awaitable[Any]:
        return self.watched(partial(self.collector.fetch, cache, self, flight.key), cache, flight)

    def note_claim(self, pending: bool) -> None:
        self.collector.note_claim(self, pending)

    def note_failure(self) -> None:
        self.failed_in = self.collector.context

    def shares_failure(self, leader: Any, error: Exception) -> bool:
        if self.collector is not self._own and is_foreign(error, self.collector.context):
            self.collector = self._own
            if leader is self:
                return False
        return super().shares_failure(leader, error)

    def to_record(self, cache: Cache, flight: Flight, value: Any) -> Record:
        is_fallback = isinstance(value, Fallback)
        if (value.value if is_fallback else value) is not ABSENT:
            record = super().to_record(cache, flight, value)
            if key_now(self.collector.key_of, self) != flight.key.name:
                self.disown(flight, record)
            return record
        record = Record(flight.key, ABSENT, None, 0)
        record.state = PASS if is_fallback else SUPERSEDE
        return record

    def is_like(self, other: Any) -> bool:
        """However the item is spelled."""
        return (
            isinstance(other, ItemLoader)
            and other.fetcher is self.fetcher
            and other.collector.template.identity() == self.collector.template.identity()
        )

    def with_own_containers(self) -> FunctionLoader:
        if not self.collector.template.is_private:
            raise TooLarge
        return self

    def borrowed(self) -> list[Any]:
        """Where its lists and dicts are copies, only the objects in them are lent."""
        found = [it for it in super().borrowed() if it is not self.item]
        return list(held_objects(found)) if self.collector.template.is_private else found
