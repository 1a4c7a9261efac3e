"""A call of a decorated function, as the cache loads it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from contextvars import Context, copy_context
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any

from fetchcache.core.cache import Cache
from fetchcache.core.calls import CallLoader
from fetchcache.core.copying import Pointer, freeze
from fetchcache.core.events import log
from fetchcache.core.freshness import FRESH, Limits, judge
from fetchcache.core.key import CacheKey
from fetchcache.core.protocols import Outcome
from fetchcache.core.record import PASS, SUPERSEDE, Record
from fetchcache.core.retry import Fallback, run_retrying
from fetchcache.core.singleflight import Flight
from fetchcache.core.survey import SCALARS
from fetchcache.errors import CycleError, FetchCancelledError, UncopyableError, UnstorableError
from fetchcache.functions.arguments import (
    are_alike,
    clients_held_by,
    contexts_differ,
    is_closed,
    is_immutable,
    private_copy,
)
from fetchcache.functions.clients import open_clients, reached_by, while_open
from fetchcache.stores.values import ValueCodec
from fetchcache.support import clock, options

if TYPE_CHECKING:
    from tenacity import AsyncRetrying

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

ABSENT = object()  # the value of an item that a batch's function left out

_CHANGED = (
    "had its arguments changed or closed while it ran, so the result isn't kept. Pass each call"
    " objects that stay as they are until it ends."
)
_NOT_ARTIFACTS = (Fallback, Pointer)
_QUOTE_NO_ARGUMENT = (CycleError, FetchCancelledError, UncopyableError, UnstorableError)


class Fetcher:
    """A function with its options.

    A `private` one's values stay out of a store, and a `local` one runs in an offline session too.
    """

    def __init__(
        self,
        function: Any,
        *,
        ttl: float | None = None,
        retry: AsyncRetrying | None = None,
        keep: Callable[[Any], object] | None = None,
        claims: Callable[[Any], int] | None = None,
        size: Callable[[Any], int] | None = None,
        copy: bool = True,
        stale_if_error: float = 0.0,
        stale_while_revalidate: float = 0.0,
        private: bool = False,
        local: bool = False,
        **codec_options: Any,
    ) -> None:
        self.function = function
        self.ttl = ttl
        self.retry = retry
        self.keep = keep
        self.claims = claims
        self.size = size
        self.copy = copy
        self.private = private
        self.local = local
        grace = max(stale_if_error, stale_while_revalidate)
        make_codec = ValueCodec if size is None else partial(_SizingCodec, size)
        self.codec: ValueCodec = make_codec(function, copy, grace, **codec_options)
        # Its decorator's way to make a call safe for the background.
        self.in_background: Callable[[Any, Record], Any] | None = None
        self.has_client = True  # of its own, until a fetch finds that it has none
        self._limits = Limits(ttl or inf, stale_while_revalidate, stale_if_error)
        self._warnings: set[str] = set()

    def limits(self, cache: Cache) -> Limits:
        limits, ttl = self._limits, self.ttl or cache.max_age
        if limits.ttl != ttl:  # it follows the session's, which seldom changes
            self._limits = limits = Limits(
                ttl, limits.stale_while_revalidate, limits.stale_if_error
            )
        return limits

    def warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            name = getattr(self.function, "__qualname__", "a cached function")
            log.warning("%s %s", name, message)

    async def run_uncached(self, args: Args, kwargs: Kwargs) -> Any:
        if self.retry is None:
            return await self.function(*args, **kwargs)
        attempt = partial(self.function, *args, **kwargs)
        value = await run_retrying(self.retry, attempt, lambda error, wait: None)
        return value.value if isinstance(value, Fallback) else value


class _SizingCodec(ValueCodec):
    """Applies `size=` to the values that come from a store, too."""

    def __init__(self, size: Callable[[Any], int], *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._size = size

    def decode(self, key: CacheKey, data: memoryview) -> Record:
        record = super().decode(key, data)
        record.size = _checked_size(self._size(record.read()))
        return record


def _checked_size(size: int) -> int:
    return options.whole_number("what size returns", size, least=0)


class FunctionLoader(CallLoader):
    """One call: a fetcher and its arguments."""

    __slots__ = ("args", "failed_in", "fetcher", "kwargs")

    failed_in: Context  # unset unless its fetch has failed

    def __init__(self, fetcher: Fetcher, args: Args, kwargs: Kwargs) -> None:
        self.fetcher = fetcher
        self.args = args
        self.kwargs = kwargs

    @property
    def private(self) -> bool:
        return self.fetcher.private

    @property
    def local(self) -> bool:
        return self.fetcher.local

    @property
    def codec(self) -> ValueCodec:
        return self.fetcher.codec

    def limits(self, cache: Cache) -> Limits:
        return self.fetcher.limits(cache)

    def fetch(self, cache: Cache, flight: Flight) -> Awaitable[Any]:
        fetcher = self.fetcher
        function: Callable[..., Awaitable[Any]] = fetcher.function
        if fetcher.retry is None and not (self.kwargs or fetcher.has_client):
            for argument in self.args:
                if type(argument) not in SCALARS:
                    break
            else:
                return function(*self.args)
        attempt: partial[Any] = partial(function, *self.args, **self.kwargs)
        if fetcher.retry is not None:
            on_retry = partial(cache.meter.count_retry, flight.key)
            attempt = partial(run_retrying, fetcher.retry, attempt, on_retry)
        return self.watched(attempt, cache, flight)

    def watched(
        self, fetch: Callable[[], Awaitable[Any]], cache: Cache, flight: Flight
    ) -> Awaitable[Any]:
        fetcher = self.fetcher
        clients = open_clients(reached_by(fetcher.function)) if fetcher.has_client else []
        fetcher.has_client = bool(clients)
        clients += open_clients((*self.args, *self.kwargs.values()))
        if not clients:
            return fetch()
        return while_open(clients, fetch, cache, flight, partial(fetcher.warn_once, _CHANGED))

    def to_record(self, cache: Cache, flight: Flight, value: Any) -> Record:
        fetcher = self.fetcher
        if type(value) is not str and isinstance(value, _NOT_ARTIFACTS):
            given = value.value if isinstance(value, Fallback) else value
            record = Record(flight.key, *freeze(given, fetcher.copy))
            record.state = PASS
            return record
        snapshot, thaw, size = freeze(value, fetcher.copy)
        if fetcher.size is not None:
            size = _checked_size(fetcher.size(value))
        record = Record(flight.key, snapshot, thaw, size)
        if ttl := fetcher.ttl or cache.ttl:
            record.expires = record.born + ttl
        if flight.sponsors and any(map(is_closed, self.borrowed())):
            self.disown(flight, record)
        elif fetcher.keep is not None and not fetcher.keep(value):
            record.state = SUPERSEDE
        elif fetcher.claims is not None:
            claims = fetcher.claims(value)
            record.claims = options.whole_number("what claims returns", claims, least=0)
        return record

    def disown(self, flight: Flight, record: Record) -> None:
        """Its arguments changed under it, so its result is not the artifact that its key names."""
        record.state = PASS
        flight.keep_for_leader()
        self.fetcher.warn_once(_CHANGED)

    def answer(self, record: Record, outcome: Outcome) -> Any:
        return record.value if record.thaw is None else record.thaw(record.value)

    def accepts(self, leader: Any, record: Record, cache: Cache) -> bool:
        """Another function of the namespace may have a longer ttl, or lack what this one has."""
        return leader.fetcher is self.fetcher or (
            record.value is not ABSENT
            and judge(record, self.limits(cache), clock.monotonic()) is FRESH
        )

    def note_failure(self) -> None:
        self.failed_in = copy_context()

    def shares_failure(self, leader: Any, error: Exception) -> bool:
        """An error may quote its call's credentials, and a call with others may not fail at all."""
        if leader is self:
            return True
        if self.is_like(leader):
            return not is_foreign(error, getattr(leader, "failed_in", None))
        return self._has_fetcher_of(leader) and (
            isinstance(error, _QUOTE_NO_ARGUMENT) or _says_nothing(error)
        )

    def is_like(self, other: Any) -> bool:
        return (
            self._has_fetcher_of(other)
            and (len(self.args), self.kwargs.keys()) == (len(other.args), other.kwargs.keys())
            and all(map(are_alike, other.args, self.args))
            and all(are_alike(other.kwargs[name], it) for name, it in self.kwargs.items())
        )

    def repeats(self, other: Any) -> bool:
        try:
            return self._has_fetcher_of(other) and (
                (other.args, other.kwargs) == (self.args, self.kwargs)
            )
        except Exception:  # arrays and the like refuse to say
            return False

    def _has_fetcher_of(self, other: Any) -> bool:
        return isinstance(other, FunctionLoader) and other.fetcher is self.fetcher

    def borrowed(self) -> list[Any]:
        """The objects that a caller could change or close under the fetch."""
        passed = [it for it in (*self.args, *self.kwargs.values()) if not is_immutable(it)]
        return [*passed, *clients_held_by(self.fetcher.function)]

    def sponsors(self, waiters: Iterable[Any]) -> list[Any] | None:
        needed, found = set(map(id, self.borrowed())), []
        for waiter in waiters:
            if not needed:
                break
            if lent := needed.intersection(map(id, waiter.borrowed())):
                needed -= lent
                found.append(waiter)
        return None if needed else found

    def with_own_containers(self) -> FunctionLoader:
        """The same call, with copies of its lists and dicts. Raises `TooLarge`."""
        return FunctionLoader(self.fetcher, *private_copy((self.args, self.kwargs)))

    def for_background(self, stale: Record) -> Any:
        make = self.fetcher.in_background
        return self if make is None else make(self, stale)


def is_foreign(error: Exception, theirs: Context | None) -> bool:
    """Whether it may quote a client or a token that came from another context than this one."""
    return (
        theirs is not None and _holds_a_request(error) and contexts_differ(theirs, copy_context())
    )


def _chain(error: BaseException) -> list[BaseException]:
    """An error, with those that led to it and those that it groups."""
    found = [error]
    for link in found:
        grouped = link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        for other in (link.__cause__, link.__context__, *grouped):
            if other is not None and all(other is not known for known in found):
                found.append(other)
    return found


def _says_nothing(error: BaseException) -> bool:
    """Whether it is only a class, as a timeout is."""
    return not any(link.args or vars(link) for link in _chain(error))


def _holds_a_request(error: BaseException) -> bool:
    """As the errors of aiohttp, httpx, requests and the SDKs built on them do."""
    return any("request" in name for link in _chain(error) for name in vars(link))
