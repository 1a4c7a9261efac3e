"""The session: the scope of every cache, flight and recorded call."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, Token
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from fetchcache.core.cache import Cache
from fetchcache.core.copying import Pointer, freeze
from fetchcache.core.events import Event, Stats
from fetchcache.core.freshness import NO_LIMITS, Limits
from fetchcache.core.key import EVERY_VARIANT, CacheKey
from fetchcache.core.record import Record
from fetchcache.core.singleflight import Flights
from fetchcache.dedup.conversations import Conversations
from fetchcache.errors import SessionClosedError
from fetchcache.keys.plain import PlainKey, canonical
from fetchcache.keys.url import RESPONSES, response_keys
from fetchcache.stores import backend_factory, labels
from fetchcache.stores.labels import Scope
from fetchcache.stores.listing import EntryInfo, list_entries
from fetchcache.stores.values import BUILT_IN_VALUES
from fetchcache.support import clock, options

if TYPE_CHECKING:
    from yarl import URL

    from fetchcache.stores.tier import StoreTier

T = TypeVar("T", covariant=True)
Part = TypeVar("Part")

_current: ContextVar[Session | None] = ContextVar("fetchcache.session", default=None)
current_or_closed = _current.get  # for the decorator's hit, which can't afford a Python call

_WIND_DOWN_SECONDS = 1.0


@dataclass(frozen=True)
class Entry(Generic[T]):
    """A stored value. `claims` counts the evidence that it gave; `stored_at` is Unix time."""

    key: PlainKey
    value: T
    claims: int
    stored_at: float


def entry_of(key: PlainKey, record: Record | None) -> Entry[Any] | None:
    return None if record is None else Entry(key, record.read(), record.claims, record.stored_at)


def current() -> Session | None:
    """The current session. A task that outlives its session has none."""
    session = _current.get()
    return None if session is None or session.cache.closed else session


class Session:
    """The scope in which nothing is paid for twice.

    `async with` makes it current and closes it at the end. `with session.use():` makes a
    long-lived one current without closing it. Processes that give the same `id` share entries
    through `store`, and recorded tool calls through `journal`. An `offline` session answers from
    what is stored, at any age, and never fetches.
    """

    def __init__(
        self,
        id: str | None = None,
        *,
        max_bytes: int = 256 * 1024 * 1024,
        ttl: clock.Duration | None = None,
        store: str | None = None,
        offline: bool = False,
        journal: bool = False,
        on_event: Callable[[Event], object] | None = None,
    ) -> None:
        if id is not None and not options.text("id", id):
            raise ValueError("a session's id can't be empty")
        if id is None and (journal or store is not None):
            raise ValueError("a store or a journal needs a session id: Session('my-job', ...)")
        options.whole_number("max_bytes", max_bytes, least=0)
        options.plain_functions(on_event=on_event)
        if not isinstance(offline, bool):
            raise TypeError(f"offline must be True or False, not {type(offline).__name__}")
        seconds = clock.optional_seconds("ttl", ttl)
        if offline and seconds is None:
            # The session that filled the store had one, and that shows in its responses' keys.
            seconds = math.inf
        self.id = id
        self._token: Token[Session | None] | None = None
        # The parts that the rest of the package works with. They are not for users.
        self.cache = Cache(max_bytes, seconds, on_event, offline)
        self.conversations = Conversations(id if journal else None, self.cache.meter)
        self.tool_flights = Flights()
        self._parts: dict[Callable[[Cache], Any], Any] = {}
        self._tier: StoreTier | None = None
        if id and store is not None:
            self.cache.tier = self._tier = _store_tier(self.cache, id, store)

    def __repr__(self) -> str:
        return f"<Session {self.id!r}: {self.stats}>"

    async def __aenter__(self) -> Self:
        if self._token is not None:
            raise RuntimeError("this session is already entered: share it with `session.use()`")
        try:
            await self.open_cache().catch_up()
        except BaseException:
            await self.aclose()
            raise
        self._token = _current.set(self)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        token, self._token = self._token, None
        if token is not None:
            # A fixture or a lifespan hook may exit in another context. There it is just closed.
            with suppress(ValueError):
                _current.reset(token)
        await self.aclose()

    @contextmanager
    def use(self) -> Iterator[Self]:
        """Make this session current for a block, and leave it open afterwards."""
        self.open_cache()
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)

    @contextmanager
    def conversation(self, id: str) -> Iterator[Self]:
        """Make this session current for a block, with the recorded tool calls of `id`."""
        with self.use(), self.conversations.use(id):
            yield self

    @property
    def stats(self) -> Stats:
        return self.cache.stats()

    async def get(self, key: PlainKey, *, namespace: str = "") -> Entry[Any] | None:
        """The fresh entry under `key`, or None. It counts as a hit or a miss."""
        cache = self.open_cache()
        exact = _cache_key(key, namespace)
        # What is in memory got its lifetime here. A store's entry may have another worker's.
        limits = NO_LIMITS if cache.memory.get(exact) else Limits(cache.max_age)
        record = await cache.peek(exact, BUILT_IN_VALUES, limits)
        if record is None:
            cache.meter.count_miss(exact)
        else:
            cache.memory.hit(record)
        return entry_of(key, record)

    async def put(
        self,
        key: PlainKey,
        value: Any,
        *,
        namespace: str = "",
        claims: int = 0,
        ttl: clock.Duration | None = None,
    ) -> None:
        """Store a copy of `value`, in place of any entry or flight for `key`."""
        cache = self.open_cache()
        if isinstance(value, Pointer):
            raise TypeError("a Stub only points at a value, so it can't be stored as one")
        record = Record(_cache_key(key, namespace), *freeze(value))
        record.claims = options.whole_number("claims", claims, least=0)
        if seconds := clock.optional_seconds("ttl", ttl) or cache.ttl:
            record.expires = record.born + seconds
        await cache.put(record, BUILT_IN_VALUES)

    async def invalidate(self, key: PlainKey, *, namespace: str = "") -> None:
        """Drop the entry. A flight under way still answers its waiters, but stores nothing.

        If a store doesn't confirm it, it acts in memory, stays queued, and raises `StoreError`.
        """
        await self.open_cache().invalidate(_cache_key(key, namespace), BUILT_IN_VALUES)

    async def invalidate_url(self, url: str | URL) -> None:
        """Drop every response for `url`, whatever its request's headers, cookies or client."""
        from fetchcache.keys.addresses import web_url  # which loads yarl

        cache, address = self.open_cache(), web_url(url, "an http(s) URL")
        keys = [CacheKey(RESPONSES, name, EVERY_VARIANT) for name in response_keys(address)]
        for result in await asyncio.gather(*map(cache.invalidate, keys), return_exceptions=True):
            if result is not None:
                raise result

    async def clear(self, *, host: str | None = None, namespace: str | None = None) -> None:
        """Invalidate every entry, or a host's responses and documents, or a namespace's entries."""
        await self._clear(Scope.checked(namespace, host))

    async def clear_namespace(self, namespace: Hashable) -> None:
        """For a decorated function's `clear`. It is not for users."""
        await self._clear(Scope(namespace))

    async def _clear(self, scope: Scope) -> None:
        labels.forget(self.open_cache(), scope.has_key)
        if self._tier is not None:
            await self._tier.clear(scope)

    def entries(
        self, *, host: str | None = None, namespace: str | None = None
    ) -> AsyncIterator[EntryInfo]:
        """What `clear` would drop, in no order, and without loading any value."""
        return list_entries(self.open_cache(), self._tier, Scope.checked(namespace, host))

    def forget_calls(self) -> None:
        """Give every tool call its full output again, as after the agent's context is compacted."""
        self.conversations.current().forget()

    async def aclose(self) -> None:
        """Cancel and await the flights. Callers that still wait get `SessionClosedError`."""
        tools = self.tool_flights.abort()
        try:
            await self.cache.aclose()
            if tools:
                await asyncio.wait(tools)
        except asyncio.CancelledError:
            running = {flight.task for flight in self.cache.flights.here().running if flight.task}
            store = self._tier and self._tier.batchers.get(asyncio.get_running_loop())
            ending = tools | running | ({store.task} if store else set())
            await _wind_down({task for task in ending if task is not asyncio.current_task()})
            raise

    def part(self, build: Callable[[Cache], Part]) -> Part:
        """This session's one instance of something that a higher layer keeps for it."""
        found: Part | None = self._parts.get(build)
        return self._parts.setdefault(build, build(self.cache)) if found is None else found

    def open_cache(self) -> Cache:
        if self.cache.closed:
            raise SessionClosedError("this session is closed: make a new Session")
        return self.cache


def _store_tier(cache: Cache, id: str, url: str) -> StoreTier:
    connect = backend_factory(url)  # first, since it says which extra is missing
    from fetchcache.stores.tier import StoreTier

    return StoreTier(cache, id, connect)


async def _wind_down(tasks: set[asyncio.Task[None]]) -> None:
    """Wait a moment for tasks that are ending, even in a scope that cancels every await."""
    deadline = time.monotonic() + _WIND_DOWN_SECONDS
    while tasks and (left := deadline - time.monotonic()) > 0:
        with suppress(asyncio.CancelledError):
            await asyncio.wait(tasks, timeout=left)
        tasks = {task for task in tasks if not task.done()}


def _cache_key(key: PlainKey, namespace: str) -> CacheKey:
    return CacheKey(options.text("namespace", namespace), canonical(key))
