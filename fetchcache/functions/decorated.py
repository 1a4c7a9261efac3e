"""What `@cached_artifact` and `@cached_batch` have in common: options, controls and methods."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import partial, update_wrapper
from inspect import Signature
from typing import TYPE_CHECKING, Any

from fetchcache.core.cache import Cache
from fetchcache.core.retry import checked_policy
from fetchcache.errors import OfflineError
from fetchcache.functions.background import Refreshes
from fetchcache.functions.loader import Args, Fetcher, Kwargs
from fetchcache.session import current
from fetchcache.stores.values import OwnNamespace
from fetchcache.support import clock, options, signatures

if TYPE_CHECKING:
    from tenacity import AsyncRetrying

NO_SESSION = (
    "runs uncached: no session is open. Call it inside `async with Session():`. In a server's"
    ' handlers, use `with session.use():`, as "Servers" in docs/caching.md shows.'
)
_CONTROLS = ("refresh", "invalidate", "entry", "entries")


def checked_options(
    decorator: str,
    key: Callable[..., Any],
    namespace: str | None,
    ttl: clock.Duration | None,
    retry: AsyncRetrying | None,
    keep: Callable[[Any], object] | None,
    claims: Callable[[Any], int] | None,
    size: Callable[[Any], int] | None,
    copy: bool,
    stale_if_error: clock.Duration | None,
    stale_while_revalidate: clock.Duration | None,
) -> partial[Fetcher]:
    """Check a decorator's options, and return what makes a function's `Fetcher` with them."""
    if key is None:
        raise TypeError("key must be a function, such as url_key")
    try:
        options.plain_functions(key=key)
    except TypeError as error:
        raise TypeError(f"{error}: write @{decorator}(key=...)") from None
    options.plain_functions(keep=keep, claims=claims, size=size)
    if namespace is not None:
        options.text("namespace", namespace)
    return partial(
        Fetcher,
        ttl=clock.optional_seconds("ttl", ttl),
        retry=checked_policy(retry),
        keep=keep,
        claims=claims,
        size=size,
        copy=copy,
        stale_if_error=clock.grace("stale_if_error", stale_if_error),
        stale_while_revalidate=clock.grace("stale_while_revalidate", stale_while_revalidate),
    )


class Decorated:
    """One decorated function, with its namespace and its key."""

    def __init__(
        self,
        fetcher: Fetcher,
        namespace: str | None,
        signature: Signature,
        key: Callable[..., Any],
        over: str | None = None,
    ) -> None:
        function = fetcher.function
        self.fetcher = fetcher
        self.namespace: Hashable = OwnNamespace(function) if namespace is None else namespace
        self.signature = signature
        self.key = key
        item = _name_of_item(key, signature, over)
        named = [
            p.replace(name=item) if p.name == over else p for p in signature.parameters.values()
        ]
        self.key_arguments = _key_arguments(key, function, signature.replace(parameters=named))
        body = f" {item} = {over};" * (item != over) + f" return _fc_key({self.key_arguments})"
        # As `key`, but called just as the function is.
        self.key_of: Callable[..., Any] = signatures.build(signature, body, {"key": key}, "def")
        fetcher.in_background = Refreshes(self.key_of).loader_for

    def build(self, body: str, scope: dict[str, Any], controls: Iterable[Any]) -> Any:
        """The function that users call. `body` may name its `{args}` and `{kwargs}`."""
        args, kwargs = signatures.packed(self.signature)
        wrapper: Any = signatures.build(
            self.signature, body.format(args=args, kwargs=kwargs), scope
        )
        update_wrapper(wrapper, self.fetcher.function)
        is_method = signatures.is_method(self.fetcher.function)
        takes_class = is_method and next(iter(self.signature.parameters), None) == "cls"
        for action in controls:
            body = f" return await _fc_action({args}, {kwargs})"
            checked = partial(_with_class, action) if takes_class else action
            control = signatures.build(self.signature, body, {"action": checked})
            control.__qualname__ = f"{wrapper.__qualname__}.{action.__name__}"
            setattr(wrapper, action.__name__, control)
        wrapper.clear = self.clear
        return update_wrapper(_Method(wrapper), wrapper) if is_method else wrapper

    def check_online(self, cache: Cache) -> None:
        """Before a call with no key, which can only be fetched."""
        if cache.offline:
            raise OfflineError(f"this call in {self.namespace} has no key, so it was never stored")

    async def clear(self) -> None:
        if session := current():
            await session.clear_namespace(self.namespace)


def _with_class(action: Any, args: Args, kwargs: Kwargs) -> Any:
    """From Python 3.13, `classmethod` binds only the call, so a control's arguments would shift."""
    if args and not isinstance(args[0], type):
        name = action.__name__
        raise TypeError(f"pass the class to a class method's {name}: Site.fetch.{name}(Site, ...)")
    return action(args, kwargs)


def _name_of_item(key: Callable[..., Any], signature: Signature, over: Any) -> Any:
    """What `key` calls one item of the list `over`: `doi` for `dois`, if all else is the same."""
    with suppress(ValueError):  # a built-in such as str
        theirs = signatures.read_signature(key).parameters.values()
        own = [p for p in theirs if p.name not in signature.parameters and p.default is p.empty]
        is_named = len(own) == 1 and own[0].kind not in (own[0].VAR_POSITIONAL, own[0].VAR_KEYWORD)
        if over and is_named and all(p.name != over for p in theirs):
            return own[0].name
    return over


def _key_arguments(key: Callable[..., Any], function: Any, signature: Signature) -> str:
    """Over `@deduped`, the key needn't take `force`: it says nothing about the artifact."""
    force = getattr(function, "fetchcache_force_param", None)
    own = [p for p in signature.parameters.values() if p.name != force]
    try:
        return signatures.key_arguments(key, signature.replace(parameters=own))
    except TypeError:
        return signatures.key_arguments(key, signature)


class _Method(partial[Any]):
    """Binds `refresh` and the other controls along with the call, which a function can't.

    Both classes are partials so that they are called in C, and `inspect` sees through them.
    """

    __module__ = "functools"  # pydantic takes any other descriptor in a model for a field

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _Bound(self.func, instance)


class _Bound(partial[Any]):
    """A cached method of one instance."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name in _CONTROLS:
            return partial(getattr(self.func, name), *self.args)
        if name == "__self__":
            return self.args[0]
        if name in ("clear", "__name__", "__qualname__", "__annotations__", "__globals__"):
            return getattr(self.func, name)
        raise AttributeError(name)

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.func.__doc__
