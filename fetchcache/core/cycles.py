"""Finds a call that would wait on itself."""

from typing import Any

from fetchcache.core.key import CacheKey
from fetchcache.core.protocols import Loader
from fetchcache.core.singleflight import Flight, FlightTable
from fetchcache.errors import CycleError

_MAX_REENTRIES = 32


def reenters(inside: Flight, key: CacheKey, loader: Loader[Any], table: FlightTable) -> bool:
    """Whether a flight for this key waits on the caller. Raises if it is the very same call."""
    if key.row not in table.listed.get(key.table, ()) and not inside.void:
        return False
    same_key = [
        flight
        for flight in inside.upstream()
        if flight.key == key and flight.task is not None and flight.table is table
    ]
    if len(same_key) >= _MAX_REENTRIES or any(loader.repeats(it.loader) for it in same_key):
        raise CycleError(
            f"a call in {key.namespace} waits on itself, directly or through other calls"
        )
    return bool(same_key)
