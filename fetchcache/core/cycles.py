"""Finds a call that would wait on itself.

A task that a fetcher starts inherits its flight, so the flights say who *may* be waiting on whom.
That is too many: a prefetch is never awaited. Only asyncio's own callbacks prove a wait.
"""

import asyncio
from collections import deque
from collections.abc import Iterator
from functools import partial
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from fetchcache.core.key import CacheKey
from fetchcache.core.protocols import Loader
from fetchcache.core.singleflight import Flight, FlightTable
from fetchcache.core.survey import closure_of
from fetchcache.errors import CycleError
from fetchcache.support import clock

_MAX_REENTRIES = 32
_PATIENCE = 30.0  # for a wait that may be a cycle through an event or a queue, which can't be seen
_CHECK_SECONDS = (0.005, 1.0)

# The tasks whose patience ran out, and the key that each is now to fetch for itself.
_impatient: WeakKeyDictionary[Any, CacheKey] = WeakKeyDictionary()


def must_reenter(
    inside: Flight, key: CacheKey, loader: Loader[Any], table: FlightTable, refresh: bool
) -> bool:
    """Whether a call from `inside` needs a flight of its own. Raises if it can never end."""
    if key.row not in table.listed.get(key.table, ()) and not inside.void:
        return False
    upstream = inside.upstream()
    same_key = [it for it in upstream if it.key == key and it.task and it.table is table]
    if not same_key:
        return False
    repeated = [flight for flight in same_key if loader.repeats(flight.loader)]
    task = asyncio.current_task()
    if len(same_key) >= _MAX_REENTRIES or (repeated and _awaits(repeated, task, upstream)):
        raise _error(key)
    if not repeated:
        return True
    listed = table.find(key)
    joins = listed in repeated and not refresh and _impatient.pop(task, None) != key
    suspicion = _Suspicion(loader, task, inside, repeated, listed if joins else None)
    table.loop.call_soon(suspicion.check)
    return not joins


class _Suspicion:
    """A repeated call that nothing awaits so far, which may be a prefetch or may yet be awaited."""

    def __init__(
        self, loader: Any, task: Any, inside: Flight, repeated: list[Flight], joined: Flight | None
    ) -> None:
        self._loader = loader
        self._task = task
        self._inside = inside
        self._repeated = repeated
        self._joined = joined  # None if it has a flight of its own
        self._deadline = clock.monotonic() + _PATIENCE
        self._pause = _CHECK_SECONDS[0]

    def check(self) -> None:
        table = self._repeated[0].table
        flight = self._joined or next(
            (it for it in table.running if it.loader is self._loader), None
        )
        if flight is None or self._loader not in flight.callers():
            return
        if _awaits(self._repeated, self._task, self._inside.upstream()):
            flight.dismiss(self._loader, _error(flight.key))
        elif self._joined and clock.monotonic() >= self._deadline:
            _impatient[self._task] = flight.key
            flight.dismiss(self._loader, None)
        elif self._joined:
            table.loop.call_later(self._pause, self.check)
            self._pause = min(2 * self._pause, _CHECK_SECONDS[1])


def _error(key: CacheKey) -> CycleError:
    return CycleError(f"a call in {key.namespace} waits on itself, directly or through other calls")


def _awaits(suspects: list[Flight], task: Any, flights: set[Flight]) -> bool:
    """Whether one of `suspects` is waiting for `task`, through futures and other flights."""
    flight_of = {flight.task: flight for flight in flights if flight.task is not None}
    found, stack = {task}, [task]
    while stack:
        future = stack.pop()
        flight = flight_of.get(future)
        if flight in suspects:
            return True
        for other in [*_woken_by(future), *(flight.waiters.copy() if flight else ())]:
            if other not in found and not other.done():
                found.add(other)
                stack.append(other)
    return False


def _woken_by(future: Any) -> Iterator[asyncio.Future[Any]]:
    """The tasks that await `future`, and the futures of `gather`, `wait`, task groups and so on."""
    for callback, _ in getattr(future, "_callbacks", None) or ():
        yield from _futures_in(callback, depth=5)


def _futures_in(item: Any, depth: int) -> Iterator[asyncio.Future[Any]]:
    if isinstance(item, asyncio.Future):
        yield item
    elif depth:
        for part in _parts(item):
            yield from _futures_in(part, depth - 1)


def _parts(item: Any) -> list[Any]:
    """What a callback holds, as far as it is asyncio's or anyio's. Others' prove no wait."""
    if isinstance(item, partial):
        return [*item.args] if _is_plumbing(item.func) else []
    if isinstance(item, deque):  # a queue's readers
        return [*item]
    if hasattr(type(item), "__call__") and hasattr(item, "__self__"):  # noqa: B004
        return [item.__self__]
    if not _is_plumbing(item) or isinstance(item, asyncio.AbstractEventLoop):
        return []
    if isinstance(item, FunctionType):
        return closure_of(item)
    return [*getattr(item, "__dict__", {}).values()]


def _is_plumbing(item: Any) -> bool:
    module = (item if isinstance(item, FunctionType) else type(item)).__module__ or ""
    return module.partition(".")[0] in ("asyncio", "anyio")
