"""`@cached_batch`: one fetch for each item, in as few requests as the source allows."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable, Coroutine, Hashable, Iterable, Mapping
from inspect import Parameter, Signature
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    get_args,
    get_origin,
    overload,
)

from fetchcache.core.cache import Cache
from fetchcache.core.key import CacheKey
from fetchcache.core.singleflight import current_flight
from fetchcache.functions.decorated import NO_SESSION, Decorated, checked_options
from fetchcache.functions.loader import ABSENT, Args, Fetcher, Kwargs
from fetchcache.functions.requests import (
    Collector,
    ItemLoader,
    Template,
    checked_result,
    is_request,
)
from fetchcache.keys.plain import PlainKey, canonical
from fetchcache.session import Entry, current, entry_of
from fetchcache.support import clock, options, signatures

if TYPE_CHECKING:
    from tenacity import AsyncRetrying

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R", bound=Mapping[Any, Any])
R_co = TypeVar("R_co", bound=Mapping[Any, Any], covariant=True)
S = TypeVar("S")

_MAX_TRIED = 16  # collectors, so that a turn with a thousand users takes linear time


class CachedBatch(Protocol[P, R_co]):
    """What `@cached_batch` returns. Its methods take the function's own arguments."""

    __name__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R_co]: ...

    async def refresh(self, *args: P.args, **kwargs: P.kwargs) -> R_co:
        """Fetch the items now and store them. An old value stays if its request fails."""

    async def invalidate(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """Drop the items' entries."""

    async def entries(self, *args: P.args, **kwargs: P.kwargs) -> dict[Any, Entry[Any]]:
        """The fresh entry of each item that has one. It never fetches, and isn't counted."""

    async def clear(self) -> None:
        """Drop every entry of its namespace, in the session's store too."""

    @overload
    def __get__(self, instance: None, owner: type | None = None, /) -> Self: ...
    @overload
    def __get__(
        self: CachedBatch[Concatenate[S, Q], R], instance: S, owner: type | None = None, /
    ) -> CachedBatch[Q, R]: ...


class _Decorator(Protocol):
    """What `cached_batch(...)` returns, for the type checker."""

    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> CachedBatch[P, R]: ...


def cached_batch(
    key: Callable[..., PlainKey | None],
    *,
    over: str,
    max_size: int | None = None,
    namespace: str | None = None,
    ttl: clock.Duration | None = None,
    retry: AsyncRetrying | None = None,
    keep: Callable[[Any], object] | None = None,
    claims: Callable[[Any], int] | None = None,
    size: Callable[[Any], int] | None = None,
    copy: bool = True,
    stale_if_error: clock.Duration | None = None,
    stale_while_revalidate: clock.Duration | None = None,
) -> _Decorator:
    """Cache each item of a function that takes a list and returns a mapping from item to value.

    `over` names the list's parameter, and `key` takes the function's arguments with one item in
    the list's place. The function gets only the items that are neither stored nor in flight, at
    most `max_size` at a time. The other options are `cached_artifact`'s, and apply to each item.
    """
    make_fetcher = checked_options(
        "cached_batch", key, namespace, ttl, retry, keep, claims, size, copy,
        stale_if_error, stale_while_revalidate,
    )  # fmt: skip
    options.text("over", over)
    limit = sys.maxsize if max_size is None else options.whole_number("max_size", max_size, least=1)

    def decorate(function: Any) -> Any:
        signature = signatures.signature_of("cached_batch", function)
        fetcher = make_fetcher(function, annotation=_value_type)
        batch = _Batch(fetcher, namespace, signature, key, over, limit)
        controls = (batch.refresh, batch.invalidate, batch.entries)
        return batch.build(
            " return await _fc_call({args}, {kwargs})", {"call": batch.call}, controls
        )

    return decorate


def _value_type(annotation: Any) -> Any:
    """`Work`, for a function that returns `dict[str, Work]`."""
    annotation = getattr(annotation, "__value__", annotation)  # a `type` statement's alias
    origin, parts = get_origin(annotation), get_args(annotation)
    is_mapping = isinstance(origin, type) and issubclass(origin, Mapping)
    return parts[1] if is_mapping and len(parts) == 2 else Any


def _gap(signature: Signature, over: str) -> int | str:
    """Where the list is among a call's arguments: at an index, or under its name."""
    parameter = signature.parameters.get(over)
    if parameter is None or parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
        raise TypeError(
            f"over must name the parameter that takes the list, and {over!r} isn't one of"
            f" ({', '.join(signature.parameters)}) that can"
        )
    is_named = parameter.kind is Parameter.KEYWORD_ONLY
    return over if is_named else list(signature.parameters).index(over)


class _Batch(Decorated):
    """What can be done with a function under `@cached_batch`."""

    def __init__(
        self,
        fetcher: Fetcher,
        namespace: str | None,
        signature: Signature,
        key: Callable[..., Any],
        over: str,
        max_size: int,
    ) -> None:
        self._gap = _gap(signature, over)
        super().__init__(fetcher, namespace, signature, key, over)
        self._over = over
        self._max_size = max_size

    def _split(self, args: Args, kwargs: Kwargs) -> tuple[list[Any], Template]:
        """A call's distinct items, and its other arguments."""
        given = kwargs[self._gap] if isinstance(self._gap, str) else args[self._gap]
        if isinstance(given, str | bytes) or not isinstance(given, Iterable):
            raise TypeError(f"{self._over} must be a list of items, not {type(given).__name__}")
        items = list(given)
        try:
            return list(dict.fromkeys(items)), Template(args, kwargs, self._gap)
        except TypeError as error:
            raise TypeError(
                f"the items of {self._over} must be hashable, to be the result's keys: {error}"
            ) from None

    def _raw_key(self, template: Template, item: Any) -> Any:
        args, kwargs = template.filled(item)
        return self.key_of(*args, **kwargs)

    def _keys(self, items: list[Any], template: Template) -> dict[Any, CacheKey]:
        """The key of each item that has one."""
        named = [(item, self._raw_key(template, item)) for item in items]
        return {
            it: CacheKey(self.namespace, canonical(key)) for it, key in named if key is not None
        }

    async def call(self, args: Args, kwargs: Kwargs, refresh: bool = False) -> dict[Any, Any]:
        items, template = self._split(args, kwargs)
        if (session := current()) is None:
            self.fetcher.warn_once(NO_SESSION)
            return _merged(await _all(self._uncached(items, template)))
        cache, keys = session.cache, self._keys(items, template)
        if len(keys) < len(items):
            self.check_online(cache)
        template = template.copy()
        await cache.catch_up()
        found, missing = {}, {}
        limits = self.fetcher.limits(cache)
        for item, key in keys.items():
            if not refresh and (record := cache.hit(key, limits)):
                found[item] = record.read()
            else:
                missing[item] = key
        if len(found) == len(items):
            return found
        own = Collector(self.fetcher, template, self.key_of, self._max_size)
        shared = session.part(_Collectors).like(own, missing)
        loads = [
            _load(cache, key, ItemLoader(shared, own, item), refresh)
            for item, key in missing.items()
        ]
        keyless = self._uncached([item for item in items if item not in keys], template)
        found |= _merged(await _all([*loads, *keyless]))
        return {item: found[item] for item in items if item in found}

    def _uncached(self, items: list[Any], template: Template) -> list[Coroutine[Any, Any, Any]]:
        async def request(part: list[Any]) -> Mapping[Any, Any]:
            result = await self.fetcher.run_uncached(*template.copy().filled(part))
            return checked_result(result, self.fetcher)

        step = self._max_size
        return [request(items[at : at + step]) for at in range(0, len(items), step)]

    async def refresh(self, args: Args, kwargs: Kwargs) -> dict[Any, Any]:
        return await self.call(args, kwargs, refresh=True)

    async def invalidate(self, args: Args, kwargs: Kwargs) -> None:
        keys = self._keys(*self._split(args, kwargs)).values()
        if session := current():
            for key in keys:  # at once, and before any store is waited for
                session.cache.forget(key)
            await _all([session.cache.invalidate(key, self.fetcher.codec) for key in keys])

    async def entries(self, args: Args, kwargs: Kwargs) -> dict[Any, Entry[Any]]:
        items, template = self._split(args, kwargs)
        if (session := current()) is None:
            return {}
        cache, keys = session.cache, self._keys(items, template)
        codec, limits = self.fetcher.codec, self.fetcher.limits(cache)
        records = await _all([cache.peek(key, codec, limits) for key in keys.values()])
        return {
            item: entry
            for item, record in zip(keys, records, strict=True)
            if (entry := entry_of(self._raw_key(template, item), record))
        }


class _Collectors:
    """A session's collectors that are taking calls. Each does so until its loop's turn ends."""

    def __init__(self, cache: Cache) -> None:
        self._open: dict[Hashable, list[Collector]] = {}

    def like(self, own: Collector, keys: Mapping[Any, CacheKey]) -> Collector:
        """One that can fetch these items in place of `own`, or else `own`, open to others."""
        loop, inside = asyncio.get_running_loop(), current_flight.get()
        # What a request asks for goes apart, or it could come to wait on itself by the merge.
        group = (loop, own.fetcher, own.template.identity(), inside if is_request(inside) else None)
        if (collectors := self._open.get(group)) is None:
            collectors = self._open[group] = []
            loop.call_soon(self._open.pop, group)
        for collector in reversed(collectors[-_MAX_TRIED:]):
            if collector.agrees_on(keys):
                return collector
        collectors.append(own)
        return own


async def _load(cache: Cache, key: CacheKey, loader: ItemLoader, refresh: bool) -> dict[Any, Any]:
    value = await cache.get(key, loader, refresh)
    return {} if value is ABSENT else {loader.item: value}


def _merged(parts: list[Mapping[Any, Any]]) -> dict[Any, Any]:
    return {item: value for part in parts for item, value in part.items()}


async def _all(work: list[Coroutine[Any, Any, Any]]) -> list[Any]:
    """Run each, from the next turn of the loop. A failure is raised once the rest have ended."""
    if len(work) == 1:
        try:
            await asyncio.sleep(0)  # in place of a task's first turn
            return [await work[0]]
        finally:
            work[0].close()
    # Not through the loop's task factory, which may start some a turn before the others.
    results = await asyncio.gather(*map(asyncio.Task, work), return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results
