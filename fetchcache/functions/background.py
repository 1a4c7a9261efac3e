"""A refresh that outlives its caller, who may by then have changed or closed its arguments."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fetchcache.core.cache import Cache
from fetchcache.core.key import CacheKey
from fetchcache.core.record import Record
from fetchcache.core.singleflight import Flight
from fetchcache.functions.arguments import Condition, TooLarge, Watch
from fetchcache.functions.checked import key_now
from fetchcache.functions.loader import FunctionLoader

_LOOK_SECONDS = 0.1
_MAX_SPOILT = 10_000

_CANT_WATCH = (
    "refreshes stale entries while its caller waits, since an argument is too large to copy, or"
    " could be closed in the background with no sign of it. Give clients a `closed` attribute."
)


class Refreshes:
    """Decides for one function which of its calls may refresh an entry in the background."""

    def __init__(self, key_of: Callable[..., object]) -> None:
        self.key_of = key_of
        # Where the last refresh was spoilt, with the `stored_at` of the record that it left.
        self._spoilt: dict[int, float] = {}

    def loader_for(self, call: FunctionLoader, stale: Record) -> FunctionLoader | None:
        if not call.borrowed():
            return call
        if self._spoilt.get(hash(stale.key)) == stale.stored_at:
            return None  # this caller would spoil it too, so it waits for its own
        with suppress(TooLarge):
            loader = _BackgroundLoader(self, call.with_own_containers(), stale)
            if loader.is_telling:
                return loader
        call.fetcher.warn_once(_CANT_WATCH)
        return None

    def note_spoilt(self, key: CacheKey, stored_at: float) -> None:
        if len(self._spoilt) >= _MAX_SPOILT:
            self._spoilt.clear()
        self._spoilt[hash(key)] = stored_at


class _BackgroundLoader(FunctionLoader):
    """Runs a call, and gives up as soon as its key changes or its objects show a change."""

    __slots__ = ("_at_start", "_call", "_refreshes", "_stored_at", "is_telling")

    def __init__(self, refreshes: Refreshes, call: FunctionLoader, stale: Record) -> None:
        super().__init__(call.fetcher, call.args, call.kwargs)
        self._refreshes = refreshes
        self._call = call
        self._stored_at = stale.stored_at
        condition = Condition(call.borrowed())
        self._at_start = stale.key.name, condition.signs
        self.is_telling = condition.is_telling

    def _state(self) -> object:
        return key_now(self._refreshes.key_of, self), Condition(self._call.borrowed()).signs

    async def fetch(self, cache: Cache, flight: Flight) -> Any:
        def give_up() -> None:
            self._refreshes.note_spoilt(flight.key, self._stored_at)
            flight.hand_over()

        if self._state() != self._at_start:
            give_up()
            raise asyncio.CancelledError
        watch = Watch(self._state, give_up)
        return await watch.run_and_poll(self._call.fetch(cache, flight), _LOOK_SECONDS)

    def to_record(self, cache: Cache, flight: Flight, value: Any) -> Record:
        return self._call.to_record(cache, flight, value)

    def note_claim(self, pending: bool) -> None:
        self._call.note_claim(pending)
