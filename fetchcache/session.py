"""The session: the scope of every cache, flight and recorded call."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, Token
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from fetchcache.core.cache import Cache
from fetchcache.core.copying import Pointer, freeze
from fetchcache.core.events import Event, Stats
from fetchcache.core.memory import Slot
from fetchcache.dedup.calls import CallHistory
from fetchcache.dedup.journal import Journal
from fetchcache.errors import SessionClosedError
from fetchcache.functions.loader import Route
from fetchcache.keys.plain import Key, canonical
from fetchcache.support import clock, options

T = TypeVar("T", covariant=True)

current_session: ContextVar[Session | None] = ContextVar("fetchcache.session", default=None)

_UNTYPED = Route()


@dataclass(frozen=True)
class Entry(Generic[T]):
    """A stored value. `claims` counts the evidence that it gave; `stored_at` is Unix time."""

    key: Key
    value: T
    claims: int
    stored_at: float


def entry_of(key: Key, slot: Slot | None) -> Entry[Any] | None:
    return None if slot is None else Entry(key, slot.read(), slot.claims, slot.stored_at)


def open_session() -> Session | None:
    """The current session. A task that outlives its session has none."""
    session = current_session.get()
    return None if session is None or session._cache.closed else session


class Session:
    """The scope in which nothing is paid for twice.

    `async with` makes it current and closes it at the end. `with session.use():` makes a
    long-lived one current without closing it. Processes that give the same `id` share entries
    through `store`, and recorded tool calls through `journal`.
    """

    def __init__(
        self,
        id: str | None = None,
        *,
        max_bytes: int = 256 * 1024 * 1024,
        ttl: clock.Duration | None = None,
        store: str | None = None,
        journal: bool = False,
        on_event: Callable[[Event], object] | None = None,
    ) -> None:
        if id is not None and not options.text("id", id):
            raise ValueError("a session's id can't be empty")
        if id is None and (journal or store is not None):
            raise ValueError("a store or a journal needs a session id: Session('my-job', ...)")
        options.whole_number("max_bytes", max_bytes, least=0)
        options.plain_functions(on_event=on_event)
        seconds = clock.optional_seconds("ttl", ttl)
        self.id = id
        self._token: Token[Session | None] | None = None
        if id and store is not None:
            from fetchcache.stores.tier import SharedCache

            self._cache: Cache = SharedCache(max_bytes, seconds, on_event, id, store)
        else:
            self._cache = Cache(max_bytes, seconds, on_event)
        meter = self._cache.meter
        self._history = Journal(id, meter) if id and journal else CallHistory(meter)

    def __repr__(self) -> str:
        return f"<Session {self.id!r}: {self.stats}>"

    async def __aenter__(self) -> Self:
        if self._token is not None:
            raise RuntimeError("this session is already entered: share it with `session.use()`")
        try:
            await self._open_cache().open()
        except BaseException:
            await self.aclose()
            raise
        self._token = current_session.set(self)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        token, self._token = self._token, None
        if token is not None:
            # A fixture or a lifespan hook may exit in another context. There it is just closed.
            with suppress(ValueError):
                current_session.reset(token)
        await self.aclose()

    @contextmanager
    def use(self) -> Iterator[Self]:
        """Make this session current for a block, and leave it open afterwards."""
        self._open_cache()
        token = current_session.set(self)
        try:
            yield self
        finally:
            current_session.reset(token)

    @property
    def stats(self) -> Stats:
        return self._cache.stats()

    async def get(self, key: Key, *, namespace: str = "") -> Entry[Any] | None:
        """The fresh entry under `key`, or None. It counts as a hit or a miss."""
        cache = self._open_cache()
        name, exact = options.text("namespace", namespace), canonical(key)
        slot = await cache.peek(_UNTYPED, name, exact)
        if slot is None:
            cache.count_miss(name, exact)
        else:
            cache.memory.hit(slot)
        return entry_of(key, slot)

    async def put(
        self,
        key: Key,
        value: Any,
        *,
        namespace: str = "",
        claims: int = 0,
        ttl: clock.Duration | None = None,
    ) -> None:
        """Store a copy of `value`, in place of any entry or flight for `key`."""
        cache = self._open_cache()
        if isinstance(value, Pointer):
            raise TypeError("a Stub only points at a value, so it can't be stored as one")
        slot = Slot(options.text("namespace", namespace), canonical(key), *freeze(value))
        slot.claims = options.whole_number("claims", claims, least=0)
        if seconds := clock.optional_seconds("ttl", ttl) or cache.ttl:
            slot.expires = clock.monotonic() + seconds
        await cache.put(_UNTYPED, slot)

    async def invalidate(self, key: Key, *, namespace: str = "") -> None:
        """Drop the entry. A flight under way still answers its waiters, but stores nothing."""
        name = options.text("namespace", namespace)
        await self._open_cache().invalidate(_UNTYPED, name, canonical(key))

    async def clear(self) -> None:
        """Invalidate every entry of this session, in its store too."""
        await self._open_cache().clear()

    def forget_calls(self) -> None:
        """Give every tool call its full output again, as after the agent's context is compacted."""
        self._history.forget()

    async def aclose(self) -> None:
        """Cancel and await the flights. Callers that still wait get `SessionClosedError`."""
        await self._cache.aclose()

    def _open_cache(self) -> Cache:
        if self._cache.closed:
            raise SessionClosedError("this session is closed: make a new Session")
        return self._cache
