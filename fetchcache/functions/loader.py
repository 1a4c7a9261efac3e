"""A decorated function as a source of values: its options, and its name across processes."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from fetchcache.core.cache import Cache
from fetchcache.core.copying import Pointer, freeze
from fetchcache.core.memory import PASS, SUPERSEDE, Slot
from fetchcache.core.retry import Fallback, run_retrying
from fetchcache.core.singleflight import Flight
from fetchcache.errors import UnstorableError
from fetchcache.keys.plain import Key
from fetchcache.support import clock, options

if TYPE_CHECKING:
    from tenacity import AsyncRetrying

    from fetchcache.stores.codec import Codec

_decorations: Counter[str] = Counter()


class OwnNamespace:
    """The namespace of one decorated function: equal only to itself."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._module = getattr(function, "__module__", None) or "?"
        self._name = getattr(function, "__qualname__", "<partial>")
        self._has_state = "<" in self._name or hasattr(function, "__self__")
        if not self._has_state:
            _decorations[str(self)] += 1

    def __str__(self) -> str:
        return f"{self._module}.{self._name}"

    def store_name(self) -> str:
        if self._has_state or _decorations[str(self)] > 1 or self._home is None:
            raise UnstorableError(
                f"{self} has no name that is unique across processes (it is a closure, a bound"
                " method, decorated twice, or not in a file). To use it with a store, give"
                " cached_artifact a namespace=."
            )
        return f"function:{self._home}:{self._name}"

    @cached_property
    def _home(self) -> str | None:
        if self._module not in ("__main__", "__mp_main__"):
            return self._module
        # Every script is __main__, so its path tells them apart.
        path = getattr(sys.modules.get(self._module), "__file__", None)
        return os.path.realpath(path) if path and os.path.isfile(path) else None


class Route:
    """One way to get the values of a namespace. With no function, it serves `Session.put`."""

    private = False

    def __init__(
        self,
        function: Any = None,
        *,
        ttl: float | None = None,
        retry: AsyncRetrying | None = None,
        keep: Callable[[Any], object] | None = None,
        claims: Callable[[Any], int] | None = None,
        copy: bool = True,
        stale_if_error: float = 0.0,
        stale_while_revalidate: float = 0.0,
    ) -> None:
        self.function = function
        self.ttl = ttl
        self.retry = retry
        self.keep = keep
        self.claims = claims
        self.copy = copy
        self.stale_if_error = stale_if_error
        self.stale_while_revalidate = stale_while_revalidate

    def fetch(self, cache: Cache, flight: Flight) -> Awaitable[Any]:
        args, kwargs = flight.args
        if self.retry is None:
            return self.function(*args, **kwargs) if kwargs else self.function(*args)  # type: ignore[no-any-return]
        on_retry = partial(cache.count_retry, flight.namespace, flight.key)
        return run_retrying(self.retry, partial(self.function, *args, **kwargs), on_retry)

    async def run_uncached(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.retry is None:
            return await self.function(*args, **kwargs)
        attempt = partial(self.function, *args, **kwargs)
        value = await run_retrying(self.retry, attempt, lambda error, wait: None)
        return value.value if isinstance(value, Fallback) else value

    def settle(self, cache: Cache, flight: Flight, value: Any) -> Slot:
        if isinstance(value, _NOT_ARTIFACTS):
            given = value.value if isinstance(value, Fallback) else value
            slot = Slot(flight.namespace, flight.key, *freeze(given, self.copy))
            slot.state = PASS
            return slot
        snapshot, thaw, size = freeze(value, self.copy)
        slot = Slot(flight.namespace, flight.key, snapshot, thaw, size)
        if ttl := self.ttl or cache.ttl:
            slot.expires = clock.monotonic() + ttl
        if self.keep is not None and not self.keep(value):
            slot.state = SUPERSEDE
        elif self.claims is not None:
            slot.claims = options.whole_number("what claims returns", self.claims(value), least=0)
        return slot

    def store_name(self, namespace: Hashable) -> str:
        self._codec  # noqa: B018 (a return type that can't be stored fails before the fetch)
        if isinstance(namespace, OwnNamespace):
            return namespace.store_name()
        return f"named:{namespace}"

    def dump(self, slot: Slot) -> tuple[bytes, float] | None:
        return self._codec.dump(slot.read()), max(self.stale_if_error, self.stale_while_revalidate)

    def load(self, namespace: Hashable, key: Key, data: memoryview) -> Slot:
        return Slot(namespace, key, *freeze(self._codec.load(data), self.copy))

    @cached_property
    def _codec(self) -> Codec:
        from fetchcache.stores.codec import Codec

        return Codec.for_function(self.function)


_NOT_ARTIFACTS = (Fallback, Pointer)
