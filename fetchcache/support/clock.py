"""Time. Callers write `clock.monotonic()`, so that a test can replace both clocks here."""

import math
import sys
import time
from collections.abc import Callable
from datetime import UTC, timedelta
from functools import partial

Duration = float | timedelta


def _counting_sleep() -> Callable[[], float]:
    """`time.monotonic` stands still while Linux or macOS sleeps, and lifetimes must not."""
    if sys.platform == "linux":
        return partial(time.clock_gettime, time.CLOCK_BOOTTIME)
    if sys.platform == "darwin":
        return partial(time.clock_gettime, time.CLOCK_MONOTONIC)
    return time.monotonic


monotonic = _counting_sleep()
wall: Callable[[], float] = time.time
_last_stamp = 0.0


def stamp() -> float:
    """Unix time with no ties or small steps back, to put requests and writes in order."""
    global _last_stamp
    now = wall()
    if _last_stamp - 1 < now <= _last_stamp:
        now = math.nextafter(_last_stamp, math.inf)
    _last_stamp = now
    return now


def seconds(name: str, value: Duration, *, zero: bool = False) -> float:
    """Check the option `name` and return it in seconds."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be seconds or a timedelta, not {type(value).__name__}")
    if not (value >= 0 if zero else value > 0):
        raise ValueError(f"{name} must be {'0 or more' if zero else 'above 0'}, not {value}")
    return float(value)


def optional_seconds(name: str, value: Duration | None, *, zero: bool = False) -> float | None:
    return None if value is None else seconds(name, value, zero=zero)


def grace(name: str, value: Duration | None) -> float:
    """How long a stale value may be served: 0 by default, and never for ever."""
    found = optional_seconds(name, value, zero=True) or 0.0
    if math.isinf(found):
        raise ValueError(f"{name} must be a finite time")
    return found


def http_date(text: str | None) -> float | None:
    """The Unix time of an HTTP date, or None if it isn't one."""
    from email.utils import parsedate_to_datetime

    try:
        moment = parsedate_to_datetime(text or "")
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
