"""`@cached_artifact`: one fetch for each artifact."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Hashable
from functools import partial, update_wrapper
from inspect import Signature
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

from fetchcache.core.events import log
from fetchcache.core.retry import checked_policy
from fetchcache.functions.loader import OwnNamespace, Route
from fetchcache.keys.memo import MEMOS
from fetchcache.keys.plain import Key, canonical
from fetchcache.session import Entry, current_session, entry_of, open_session
from fetchcache.support import clock, options, signatures

if TYPE_CHECKING:
    from tenacity import AsyncRetrying

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
S = TypeVar("S")

# A hit is answered here, with no further call. Everything else goes to `Cache.call`.
_CALL = """
    _fc_session = _fc_current()
    if _fc_session is None:
        return await _fc_no_session({args}, {kwargs})
    {find_key}
    _fc_cache = _fc_session._cache
    try:
        _fc_slot = _fc_cache.tables[_fc_namespace].get(_fc_key)
    except _fc_unknown:
        _fc_slot = None
    if _fc_slot is not None and (
        _fc_slot.expires is None
        or _fc_slot.expires > _fc_clock.monotonic() < _fc_cache.trusted_until
    ):
        if _fc_slot.hits:
            _fc_slot.hits += 1
        else:
            _fc_cache.memory.hit(_fc_slot)
        if _fc_slot.thaw is None:
            return _fc_slot.value
        return _fc_slot.thaw(_fc_slot.value)
    if _fc_cache.closed:
        return await _fc_no_session({args}, {kwargs})
    return await _fc_cache.call(_fc_route, _fc_namespace, _fc_key, ({args}, {kwargs}))
"""
_ANY_KEY = """_fc_key = _fc_key_of({arguments})
    if _fc_key.__class__ is not _fc_str:
        if _fc_key is None:
            return await _fc_route.run_uncached({args}, {kwargs})
        _fc_key = _fc_canonical(_fc_key)"""
_MEMOIZED_KEY = """try:
        _fc_key = _fc_memo[{arguments}]
    except _fc_unknown:
        _fc_key = None
    if _fc_key is None:
        _fc_key = _fc_key_of({arguments})"""
_CONTROL = """
    return await _fc_action(_fc_key_of({arguments}), ({args}, {kwargs}))
"""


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
    make_route = partial(
        Route,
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
        wrapper = _Artifact(make_route(function), name).wrapper(signature, key, arguments)
        return (
            update_wrapper(_Method(wrapper), wrapper) if signatures.is_method(function) else wrapper
        )

    return decorate


def _key_arguments(key: Callable[..., Any], function: Any, signature: Signature) -> str:
    """Over `@deduped`, the key needn't take `force`: it says nothing about the artifact."""
    force = getattr(function, "_fetchcache_force", None)
    own = [p for p in signature.parameters.values() if p.name != force]
    try:
        return signatures.key_arguments(key, signature.replace(parameters=own))
    except TypeError:
        return signatures.key_arguments(key, signature)


class _Artifact:
    """One decorated function's route and namespace, and what can be done with them."""

    def __init__(self, route: Route, namespace: Hashable) -> None:
        self._route = route
        self._namespace = namespace
        self._warned = False

    def wrapper(self, signature: Signature, key: Callable[..., Any], arguments: str) -> Any:
        args, kwargs = signatures.packed(signature)
        parts = {"arguments": arguments, "args": args, "kwargs": kwargs}
        memo = next((memo for known, memo in MEMOS.items() if known is key), None)
        find_key = _MEMOIZED_KEY if memo is not None and arguments.isidentifier() else _ANY_KEY
        scope = {
            "canonical": canonical,
            "clock": clock,
            "current": current_session.get,
            "key_of": key,
            "memo": memo,
            "namespace": self._namespace,
            "no_session": self._no_session,
            "route": self._route,
            "str": str,
            "unknown": (KeyError, TypeError),
        }
        body = _CALL.format(find_key=find_key.format(**parts), **parts)
        wrapper = update_wrapper(signatures.build(signature, body, scope), self._route.function)
        for action in (self.refresh, self.invalidate, self.entry):
            scope = {"action": action, "key_of": key}
            control = signatures.build(signature, _CONTROL.format(**parts), scope)
            control.__qualname__ = f"{wrapper.__qualname__}.{action.__name__}"
            setattr(wrapper, action.__name__, control)
        return wrapper

    async def _no_session(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self._warned:
            self._warned = True
            log.warning(
                "%s runs uncached: no session is open. Call it inside `async with Session():`.",
                getattr(self._route.function, "__qualname__", self._namespace),
            )
        return await self._route.run_uncached(args, kwargs)

    async def refresh(self, key: Key | None, call: Any) -> Any:
        session = open_session()
        if session is None:
            return await self._no_session(*call)
        if key is None:
            return await self._route.run_uncached(*call)
        return await session._cache.call(self._route, self._namespace, canonical(key), call, True)

    async def invalidate(self, key: Key | None, call: Any) -> None:
        if (session := open_session()) and key is not None:
            await session._cache.invalidate(self._route, self._namespace, canonical(key))

    async def entry(self, key: Key | None, call: Any) -> Entry[Any] | None:
        if (session := open_session()) and key is not None:
            slot = await session._cache.peek(self._route, self._namespace, canonical(key))
            return entry_of(key, slot)
        return None


class _Method(partial[Any]):
    """Binds `refresh`, `invalidate` and `entry` along with the call, which a function can't.

    Both classes are partials so that they are called in C, and `inspect` sees through them.
    """

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _Bound(self.func, instance)


class _Bound(partial[Any]):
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
