"""`@cached_artifact`: one fetch for each artifact."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Hashable
from functools import partial, update_wrapper
from inspect import Signature
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

from fetchcache.core.events import log
from fetchcache.core.key import CacheKey
from fetchcache.core.retry import checked_policy
from fetchcache.functions.loader import Fetcher, FunctionLoader
from fetchcache.keys.memo import MEMOS
from fetchcache.keys.plain import Key, canonical
from fetchcache.session import Entry, Session, current, current_or_closed, entry_of
from fetchcache.stores.values import OwnNamespace
from fetchcache.support import clock, options, signatures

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
    _fc_key = None
    if (_fc_session := _fc_current()) is not None:
        {find_key}
        _fc_cache = _fc_session.cache
        try:
            _fc_record = _fc_cache.tables[_fc_namespace].get(_fc_key)
        except _fc_unknown:
            _fc_record = None
        if _fc_record is not None and (
            {takes_any_age} if _fc_record.expires is None else
            _fc_record.expires > (_fc_now := _fc_clock.monotonic()) < _fc_cache.trusted_until
            and _fc_now - _fc_record.born < {ttl}
        ):
            if _fc_record.hits:
                _fc_record.hits += 1
            else:
                _fc_cache.memory.hit(_fc_record)
            if _fc_record.thaw is None:
                return _fc_record.value
            return _fc_record.thaw(_fc_record.value)
    return await _fc_call(_fc_session, _fc_key, {args}, {kwargs})
"""
_ANY_KEY = """_fc_key = _fc_key_of({arguments})
        if _fc_key.__class__ is not _fc_str and _fc_key is not None:
            _fc_key = _fc_canonical(_fc_key)"""
_MEMOIZED_KEY = """try:
            _fc_key = _fc_memo[{arguments}]
        except _fc_unknown:
            pass
        if _fc_key is None:
            _fc_key = _fc_key_of({arguments})"""
_CONTROL = """
    return await _fc_action(_fc_key_of({arguments}), {args}, {kwargs})
"""

_Args = tuple[Any, ...]
_Kwargs = dict[str, Any]


class CachedFunction(Protocol[P, R_co]):
    """What `@cached_artifact` returns. Each method takes the function's own arguments."""

    __name__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R_co]: ...

    async def refresh(self, *args: P.args, **kwargs: P.kwargs) -> R_co:
        """Fetch now and store the result. The old value stays if the fetch fails."""

    async def invalidate(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """Drop the entry. A flight under way still answers its waiters, but stores nothing."""

    async def entry(self, *args: P.args, **kwargs: P.kwargs) -> Entry[R_co] | None:
        """The fresh entry, or None. It never fetches, and isn't counted."""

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
    key: Callable[..., Key | None],
    *,
    namespace: str | None = None,
    ttl: clock.Duration | None = None,
    retry: AsyncRetrying | None = None,
    keep: Callable[[Any], object] | None = None,
    claims: Callable[[Any], int] | None = None,
    copy: bool = True,
    stale_if_error: clock.Duration | None = None,
    stale_while_revalidate: clock.Duration | None = None,
) -> _Decorator:
    """Cache a coroutine function in the current session, and merge its concurrent calls.

    `key` takes the function's arguments and returns a string, a tuple of plain values, or None
    for "don't cache this call". Functions that name one `namespace` share entries and flights.
    `keep(value)` says whether to store a result, and `claims(value)` counts its evidence.
    Mutable results are copied for each caller unless `copy` is false.
    """
    if key is None:
        raise TypeError("key must be a function, such as url_key")
    try:
        options.plain_functions(key=key)
    except TypeError as error:
        raise TypeError(f"{error}: write @cached_artifact(key=...)") from None
    options.plain_functions(keep=keep, claims=claims)
    if namespace is not None:
        options.text("namespace", namespace)
    make_fetcher = partial(
        Fetcher,
        ttl=clock.optional_seconds("ttl", ttl),
        retry=checked_policy(retry),
        keep=keep,
        claims=claims,
        copy=copy,
        stale_if_error=clock.grace("stale_if_error", stale_if_error),
        stale_while_revalidate=clock.grace("stale_while_revalidate", stale_while_revalidate),
    )

    def decorate(function: Any) -> Any:
        signature = signatures.signature_of("cached_artifact", function)
        arguments = _key_arguments(key, function, signature)
        name = OwnNamespace(function) if namespace is None else namespace
        wrapper = _Artifact(make_fetcher(function), name).wrapper(signature, key, arguments)
        return (
            update_wrapper(_Method(wrapper), wrapper) if signatures.is_method(function) else wrapper
        )

    return decorate


def _key_arguments(key: Callable[..., Any], function: Any, signature: Signature) -> str:
    """Over `@deduped`, the key needn't take `force`: it says nothing about the artifact."""
    force = getattr(function, "fetchcache_force_param", None)
    own = [p for p in signature.parameters.values() if p.name != force]
    try:
        return signatures.key_arguments(key, signature.replace(parameters=own))
    except TypeError:
        return signatures.key_arguments(key, signature)


class _Artifact:
    """One decorated function and its namespace, and what can be done with them."""

    def __init__(self, fetcher: Fetcher, namespace: Hashable) -> None:
        self._fetcher = fetcher
        self._namespace = namespace
        self._warned = False

    def wrapper(self, signature: Signature, key: Callable[..., Any], arguments: str) -> Any:
        args, kwargs = signatures.packed(signature)
        parts = {"arguments": arguments, "args": args, "kwargs": kwargs}
        memo = next((memo for known, memo in MEMOS.items() if known is key), None)
        find_key = _MEMOIZED_KEY if memo is not None and arguments.isidentifier() else _ANY_KEY
        ttl = self._fetcher.ttl
        scope = {
            "call": self.call,
            "canonical": canonical,
            "clock": clock,
            "current": current_or_closed,
            "key_of": key,
            "memo": memo,
            "namespace": self._namespace,
            "str": str,
            "ttl": ttl,
            "unknown": (KeyError, TypeError),
        }
        body = _CALL.format(
            find_key=find_key.format(**parts),
            takes_any_age=ttl is None,
            ttl="_fc_cache.max_age" if ttl is None else "_fc_ttl",
            **parts,
        )
        wrapper = update_wrapper(signatures.build(signature, body, scope), self._fetcher.function)
        for action in (self.refresh, self.invalidate, self.entry):
            scope = {"action": action, "key_of": key}
            control = signatures.build(signature, _CONTROL.format(**parts), scope)
            control.__qualname__ = f"{wrapper.__qualname__}.{action.__name__}"
            setattr(wrapper, action.__name__, control)
        return wrapper

    def call(
        self,
        session: Session | None,
        key: Key | None,
        args: _Args,
        kwargs: _Kwargs,
        refresh: bool = False,
    ) -> Awaitable[Any]:
        if session is None or session.cache.closed:
            self._warn_of_no_session()
        elif key is not None:
            loader = FunctionLoader(self._fetcher, args, kwargs)
            return session.cache.get(CacheKey(self._namespace, key), loader, refresh)
        return self._fetcher.run_uncached(args, kwargs)

    def _warn_of_no_session(self) -> None:
        if not self._warned:
            self._warned = True
            log.warning(
                "%s runs uncached: no session is open. Call it inside `async with Session():`.",
                getattr(self._fetcher.function, "__qualname__", self._namespace),
            )

    async def refresh(self, key: Key | None, args: _Args, kwargs: _Kwargs) -> Any:
        exact = None if key is None else canonical(key)
        return await self.call(current(), exact, args, kwargs, refresh=True)

    async def invalidate(self, key: Key | None, args: _Args, kwargs: _Kwargs) -> None:
        if (session := current()) and key is not None:
            exact = CacheKey(self._namespace, canonical(key))
            await session.cache.invalidate(exact, self._fetcher.codec)

    async def entry(self, key: Key | None, args: _Args, kwargs: _Kwargs) -> Entry[Any] | None:
        if (session := current()) and key is not None:
            cache, fetcher = session.cache, self._fetcher
            exact = CacheKey(self._namespace, canonical(key))
            return entry_of(key, await cache.peek(exact, fetcher.codec, fetcher.limits(cache)))
        return None


class _Method(partial[Any]):
    """Binds `refresh`, `invalidate` and `entry` along with the call, which a function can't.

    Both classes are partials so that they are called in C, and `inspect` sees through them.
    """

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _Bound(self.func, instance)


class _Bound(partial[Any]):
    """A cached method of one instance."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name in ("refresh", "invalidate", "entry"):
            return partial(getattr(self.func, name), *self.args)
        if name == "__self__":
            return self.args[0]
        if name in ("__name__", "__qualname__", "__annotations__", "__globals__"):
            return getattr(self.func, name)
        raise AttributeError(name)

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.func.__doc__
