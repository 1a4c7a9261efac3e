"""A call whose key rests on mutable arguments, checked so that no value gets another's key."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from fetchcache.core.cache import Cache
from fetchcache.core.record import Record
from fetchcache.core.singleflight import Flight
from fetchcache.functions.arguments import CONTAINERS, TooLarge, Watch, private_copy
from fetchcache.functions.loader import Args, Fetcher, FunctionLoader, Kwargs
from fetchcache.keys.plain import canonical


def key_now(key_of: Callable[..., object], call: FunctionLoader) -> object:
    """The key that a call's arguments make as they are now, or None if they make none."""
    try:
        key = key_of(*call.args, **call.kwargs)
        return key if type(key) is str else canonical(key)
    except Exception:
        return None


class CheckedLoader(FunctionLoader):
    """One such call. `key_of` takes the function's arguments.

    Lists and dicts are often reused for the next call, and as often changed by the function
    itself, so they are watched all along. With other objects the key is compared at the end.
    """

    __slots__ = ("_as_called", "_is_spoilt", "_key_of")

    def __init__(
        self, fetcher: Fetcher, args: Args, kwargs: Kwargs, key_of: Callable[..., object]
    ) -> None:
        self.fetcher = fetcher
        self.args = args
        self.kwargs = kwargs
        self._key_of = key_of
        self._is_spoilt = False
        self._as_called: tuple[Args, Kwargs] | None = None
        for argument in (*args, *kwargs.values()) if kwargs else args:
            if type(argument) in CONTAINERS:
                with suppress(TooLarge):
                    self._as_called = private_copy((args, kwargs))
                break

    def _key(self) -> object:
        return key_now(self._key_of, self)

    def with_own_containers(self) -> FunctionLoader:
        if self._as_called is None:
            return super().with_own_containers()
        return FunctionLoader(self.fetcher, *private_copy(self._as_called))

    def fetch(self, cache: Cache, flight: Flight) -> Awaitable[Any]:
        if self._as_called is None:
            return super().fetch(cache, flight)
        if self._key() != flight.key.name:  # they changed while this call waited its turn
            self.args, self.kwargs = self._as_called
            self._is_spoilt = self._key() != flight.key.name
        return Watch(self._key, self._spoil).run(super().fetch(cache, flight))

    def _spoil(self) -> None:
        self._is_spoilt = True

    def to_record(self, cache: Cache, flight: Flight, value: Any) -> Record:
        record = super().to_record(cache, flight, value)
        if self._is_spoilt or (self._as_called is None and self._key() != flight.key.name):
            self.disown(flight, record)
        return record
