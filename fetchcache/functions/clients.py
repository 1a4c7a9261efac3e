"""Notices an HTTP client that is closed under a fetch whose caller is still waiting.

A `gather` that fails leaves its other calls running while their `async with` closes the client.
aiohttp then gives them the half of a page that has arrived, or never wakes them.
"""

from collections.abc import Awaitable, Callable, Iterable
from functools import lru_cache
from inspect import ismodule
from typing import Any

from fetchcache.core.cache import Cache
from fetchcache.core.retry import Fallback
from fetchcache.core.singleflight import Flight
from fetchcache.core.survey import SCALARS
from fetchcache.functions.arguments import Watch, parts_of

LOOK_SECONDS = 0.5


def _makes_clients(kind: Any) -> bool:
    """Not a response or a file, which closes by itself once it has been read."""
    return callable(getattr(kind, "request", None)) and hasattr(kind, "closed")


_is_client: Callable[[Any], bool] = lru_cache(1024)(_makes_clients)


def open_clients(objects: Iterable[Any]) -> list[Any]:
    """Those among `objects` and their attributes."""
    found = []
    for item in objects:
        if (kind := type(item)) in SCALARS:
            continue
        try:
            parts = vars(item).values() if kind.__dictoffset__ else parts_of(item)
            found += [it for it in (item, *parts) if _is_client(type(it)) and it.closed is False]
        except Exception:  # a proxy that stands for nothing yet
            continue
    return found


def reached_by(function: Any) -> list[Any]:
    """What it has without being passed it: its closure, and the globals that it names."""
    scope = getattr(function, "__globals__", {})
    names = getattr(getattr(function, "__code__", None), "co_names", ()) if scope else ()
    named = [scope[name] for name in names if name in scope and not ismodule(scope[name])]
    return [*parts_of(function), *named]


async def while_open(
    clients: list[Any],
    fetch: Callable[[], Awaitable[Any]],
    cache: Cache,
    flight: Flight,
    warn: Callable[[], None],
) -> Any:
    """If other code closes a client, the fetch goes on for its first caller alone."""
    is_spoilt = False

    def spoil() -> None:
        nonlocal is_spoilt
        is_spoilt = True
        flight.keep_for_leader()
        if cache.tier is not None:
            cache.tier.give_up(flight)
        if not flight.callers():
            flight.cancel()

    watch = Watch(lambda: [client.closed for client in clients], spoil)
    value = await watch.run_and_poll(fetch(), LOOK_SECONDS)
    if not is_spoilt:
        return value
    warn()
    return value if isinstance(value, Fallback) else Fallback(value)
