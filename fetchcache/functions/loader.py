"""A call of a decorated function, as the cache loads it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any

from fetchcache.core.cache import Cache
from fetchcache.core.copying import Pointer, freeze
from fetchcache.core.freshness import Limits
from fetchcache.core.protocols import Outcome
from fetchcache.core.record import PASS, SUPERSEDE, Record
from fetchcache.core.retry import Fallback, run_retrying
from fetchcache.core.singleflight import Flight
from fetchcache.stores.values import ValueCodec
from fetchcache.support import options

if TYPE_CHECKING:
    from tenacity import AsyncRetrying

_NOT_ARTIFACTS = (Fallback, Pointer)


class Fetcher:
    """A function with its options. A `private` one's values stay out of a store."""

    def __init__(
        self,
        function: Any,
        *,
        ttl: float | None = None,
        retry: AsyncRetrying | None = None,
        keep: Callable[[Any], object] | None = None,
        claims: Callable[[Any], int] | None = None,
        copy: bool = True,
        stale_if_error: float = 0.0,
        stale_while_revalidate: float = 0.0,
        private: bool = False,
    ) -> None:
        self.function = function
        self.ttl = ttl
        self.retry = retry
        self.keep = keep
        self.claims = claims
        self.copy = copy
        self.private = private
        self.codec = ValueCodec(function, copy, max(stale_if_error, stale_while_revalidate))
        self._limits = Limits(ttl or inf, stale_while_revalidate, stale_if_error)

    def limits(self, cache: Cache) -> Limits:
        limits, ttl = self._limits, self.ttl or cache.max_age
        if limits.ttl != ttl:  # it follows the session's, which seldom changes
            self._limits = limits = Limits(
                ttl, limits.stale_while_revalidate, limits.stale_if_error
            )
        return limits

    async def run_uncached(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.retry is None:
            return await self.function(*args, **kwargs)
        attempt = partial(self.function, *args, **kwargs)
        value = await run_retrying(self.retry, attempt, lambda error, wait: None)
        return value.value if isinstance(value, Fallback) else value


class FunctionLoader:
    """One call: a fetcher and its arguments."""

    __slots__ = ("args", "fetcher", "kwargs")

    def __init__(self, fetcher: Fetcher, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.fetcher = fetcher
        self.args = args
        self.kwargs = kwargs

    @property
    def private(self) -> bool:
        return self.fetcher.private

    @property
    def codec(self) -> ValueCodec:
        return self.fetcher.codec

    def limits(self, cache: Cache) -> Limits:
        return self.fetcher.limits(cache)

    def fetch(self, cache: Cache, flight: Flight) -> Awaitable[Any]:
        function: Callable[..., Awaitable[Any]] = self.fetcher.function
        retry = self.fetcher.retry
        if retry is None:
            return function(*self.args, **self.kwargs) if self.kwargs else function(*self.args)
        on_retry = partial(cache.meter.count_retry, flight.key)
        return run_retrying(retry, partial(function, *self.args, **self.kwargs), on_retry)

    def to_record(self, cache: Cache, flight: Flight, value: Any) -> Record:
        fetcher = self.fetcher
        if isinstance(value, _NOT_ARTIFACTS):
            given = value.value if isinstance(value, Fallback) else value
            record = Record(flight.key, *freeze(given, fetcher.copy))
            record.state = PASS
            return record
        snapshot, thaw, size = freeze(value, fetcher.copy)
        record = Record(flight.key, snapshot, thaw, size)
        if ttl := fetcher.ttl or cache.ttl:
            record.expires = record.born + ttl
        if fetcher.keep is not None and not fetcher.keep(value):
            record.state = SUPERSEDE
        elif fetcher.claims is not None:
            claims = fetcher.claims(value)
            record.claims = options.whole_number("what claims returns", claims, least=0)
        return record

    def answer(self, record: Record, outcome: Outcome) -> Any:
        return record.value if record.thaw is None else record.thaw(record.value)

    def shares_failure(self, leader: Any, error: Exception) -> bool:
        """Another function of the namespace may fail where this one won't."""
        return isinstance(leader, FunctionLoader) and leader.fetcher is self.fetcher

    def repeats(self, other: Any) -> bool:
        if not isinstance(other, FunctionLoader) or other.fetcher is not self.fetcher:
            return False
        try:
            return (other.args, other.kwargs) == (self.args, self.kwargs)
        except Exception:  # arrays and the like refuse to say
            return False
