"""`@cached_artifact`: one fetch for each artifact."""

from __future__ import annotations

import dis
from collections.abc import Awaitable, Callable, Coroutine
from types import FunctionType
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

from fetchcache.core.key import CacheKey
from fetchcache.core.survey import SCALARS
from fetchcache.functions.checked import CheckedLoader
from fetchcache.functions.decorated import NO_SESSION, Decorated, checked_options
from fetchcache.functions.loader import Args, FunctionLoader, Kwargs
from fetchcache.keys.memo import MEMOS
from fetchcache.keys.plain import Key, PlainKey, canonical
from fetchcache.session import Entry, Session, current, current_or_closed, entry_of
from fetchcache.support import clock, signatures

if TYPE_CHECKING:
    from tenacity import AsyncRetrying

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
S = TypeVar("S")

# The one piece of logic in a generated wrapper: a fresh hit is answered with no further call.
# It may say "fresh" only where `judge` does, and a property test holds it to that.
_CALL = """
    _fc_session = _fc_current()
    if _fc_session is None:
        return await _fc_call(None, None, {{args}}, {{kwargs}})
    {find_key}
    _fc_cache = _fc_session.cache
    try:
        _fc_record = _fc_cache.tables[_fc_namespace].get(_fc_key)
    except _fc_unknown:
        _fc_record = None
    if _fc_record is not None and (
        {takes_any_age} if _fc_record.expires is None else
        (_fc_now := _fc_clock.monotonic()) < _fc_record.expires
        and _fc_now < _fc_cache.trusted_until
        and _fc_now - _fc_record.born < {ttl}
    ):
        if _fc_record.hits:
            _fc_record.hits += 1
        else:
            _fc_cache.memory.hit(_fc_record)
        if _fc_record.thaw is None:
            return _fc_record.value
        return _fc_record.thaw(_fc_record.value)
    return await _fc_call(_fc_session, _fc_key, {{args}}, {{kwargs}})
"""
_ANY_KEY = """_fc_key = _fc_key_of({arguments})
    if _fc_key.__class__ is not _fc_str and _fc_key is not None:
        _fc_key = _fc_canonical(_fc_key)"""
_MEMOIZED_KEY = """try:
        _fc_key = _fc_memo[{arguments}]
    except _fc_unknown:
        _fc_key = None
    if _fc_key is None:
        _fc_key = _fc_key_of({arguments})"""

_new = object.__new__


class CachedFunction(Protocol[P, R_co]):
    """What `@cached_artifact` returns. Its methods take the function's own arguments."""

    __name__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R_co]: ...

    async def refresh(self, *args: P.args, **kwargs: P.kwargs) -> R_co:
        """Fetch now and store the result. The old value stays if the fetch fails."""

    async def invalidate(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """Drop the entry. A flight under way still answers its waiters, but stores nothing."""

    async def entry(self, *args: P.args, **kwargs: P.kwargs) -> Entry[R_co] | None:
        """The fresh entry, or None. It never fetches, and isn't counted."""

    async def clear(self) -> None:
        """Drop every entry of its namespace, in the session's store too."""

    @overload
    def __get__(self, instance: None, owner: type | None = None, /) -> Self: ...
    @overload
    def __get__(
        self: CachedFunction[Concatenate[S, Q], R], instance: S, owner: type | None = None, /
    ) -> CachedFunction[Q, R]: ...


class _Decorator(Protocol):
    """What `cached_artifact(...)` returns, for the type checker."""

    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> CachedFunction[P, R]: ...


def cached_artifact(
    key: Callable[..., PlainKey | None],
    *,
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
    """Cache a coroutine function in the current session, and merge its concurrent calls.

    `key` takes the function's arguments and returns a string, a tuple, list or dict of plain
    values, or None for "don't cache this call". Functions that name one `namespace` share entries
    and flights. `keep(value)` says whether to store a result, `claims(value)` counts its evidence,
    and `size(value)` gives its bytes. Mutable results are copied for each caller unless `copy` is
    false.
    """
    make_fetcher = checked_options(
        "cached_artifact", key, namespace, ttl, retry, keep, claims, size, copy,
        stale_if_error, stale_while_revalidate,
    )  # fmt: skip

    def decorate(function: Any) -> Any:
        signature = signatures.signature_of("cached_artifact", function)
        return _Artifact(make_fetcher(function), namespace, signature, key).wrapper()

    return decorate


def _unread(key: Callable[..., Any], arguments: str) -> set[str]:
    """Those of `arguments` (source, as in "client, url=url") that `key` takes and never reads."""
    if type(key) is not FunctionType or {"locals", "vars"} & set(key.__code__.co_names):
        return set()
    code = key.__code__
    read = set(code.co_cellvars)
    for step in dis.get_instructions(code):
        if "FAST" in step.opname:  # some of these name two variables
            read.update(step.argval if isinstance(step.argval, tuple) else [step.argval])
    named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    given = arguments.split(", ")
    takers = dict(
        zip([it for it in given if "=" not in it], named[: code.co_argcount], strict=False)
    )
    takers |= {name: name for name in named if f"{name}={name}" in given}
    return {name for name, taker in takers.items() if taker not in read}


class _Artifact(Decorated):
    """What can be done with a function under `@cached_artifact`."""

    def wrapper(self) -> Any:
        arguments, ttl = self.key_arguments, self.fetcher.ttl
        memo = next((memo for known, memo in MEMOS.items() if known is self.key), None)
        find_key = _MEMOIZED_KEY if memo is not None and arguments.isidentifier() else _ANY_KEY
        # The built-in keys take only text.
        self._keyed = () if find_key is _MEMOIZED_KEY else self._places_in_key()
        self._last_key = CacheKey(self.namespace, "")
        scope = {
            "call": self.call,
            "canonical": canonical,
            "clock": clock,
            "current": current_or_closed,
            "key_of": self.key,
            "memo": memo,
            "namespace": self.namespace,
            "str": str,
            "ttl": ttl,
            "unknown": (KeyError, TypeError),
        }
        body = _CALL.format(
            find_key=find_key.format(arguments=arguments),
            takes_any_age=ttl is None,
            ttl="_fc_cache.max_age" if ttl is None else "_fc_ttl",
        )
        return self.build(body, scope, (self.refresh, self.invalidate, self.entry))

    def _places_in_key(self) -> tuple[Any, ...]:
        """The index or name of each argument that the key reads. None stands for any number."""
        parameters = self.signature.parameters.values()
        if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
            return (None,)
        places = {
            p.name: p.name if p.kind is p.KEYWORD_ONLY else at for at, p in enumerate(parameters)
        }
        unread = _unread(self.key, self.key_arguments)
        return tuple([place for name, place in places.items() if name not in unread])

    def call(
        self,
        session: Session | None,
        key: Key | None,
        args: Args,
        kwargs: Kwargs,
        refresh: bool = False,
    ) -> Awaitable[Any]:
        if session is None or (cache := session.cache).closed:
            self.fetcher.warn_once(NO_SESSION)
            return self.fetcher.run_uncached(args, kwargs)
        if key is None:
            self.check_online(cache)
            return self.fetcher.run_uncached(args, kwargs)
        if (exact := self._last_key).name != key:  # callers that overlap tend to come in a row
            exact = self._last_key = CacheKey(self.namespace, key)
        if self._keyed and self._may_change(args, kwargs):
            return cache.get(exact, CheckedLoader(self.fetcher, args, kwargs, self.key_of), refresh)
        loader = _new(FunctionLoader)  # at half the cost of its `__init__`
        loader.fetcher, loader.args, loader.kwargs = self.fetcher, args, kwargs
        return cache.get(exact, loader, refresh)

    def _may_change(self, args: Args, kwargs: Kwargs) -> bool:
        """Whether its key was read from anything that could change while it runs."""
        for place in self._keyed:
            passed: Any = args if type(place) is int else kwargs
            if place is None or type(passed[place]) not in SCALARS:
                return True
        return False

    async def refresh(self, args: Args, kwargs: Kwargs) -> Any:
        key = self.key_of(*args, **kwargs)
        exact = None if key is None else canonical(key)
        return await self.call(current(), exact, args, kwargs, refresh=True)

    async def invalidate(self, args: Args, kwargs: Kwargs) -> None:
        if (session := current()) and (key := self.key_of(*args, **kwargs)) is not None:
            exact = CacheKey(self.namespace, canonical(key))
            await session.cache.invalidate(exact, self.fetcher.codec)

    async def entry(self, args: Args, kwargs: Kwargs) -> Entry[Any] | None:
        if (session := current()) and (key := self.key_of(*args, **kwargs)) is not None:
            cache, fetcher = session.cache, self.fetcher
            exact = CacheKey(self.namespace, canonical(key))
            return entry_of(key, await cache.peek(exact, fetcher.codec, fetcher.limits(cache)))
        return None
