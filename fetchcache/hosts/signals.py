"""How long a response asks its client to stay away."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime

from fetchcache.core.retry import retry_after
from fetchcache.support import clock

LONGEST_PAUSE = 3600.0

_QUOTA_HEADERS = tuple(
    (f"{prefix}-Remaining", f"{prefix}-Reset")
    for prefix in ("X-RateLimit", "X-Rate-Limit", "RateLimit")
)
_UNIX_TIME = 1e9  # a larger number of seconds is a date, and one a thousand times that is in ms


def pause_asked(status: int, headers: Mapping[str, str]) -> float:
    """In seconds, and 0 for none. `headers` ignores case."""
    seconds = retry_after(headers.get("Retry-After")) if status in (403, 429, 503) else None
    if seconds is None:
        for remaining, reset in _QUOTA_HEADERS:
            if remaining in headers and _number(headers[remaining]) == 0:
                seconds = _until_reset(headers.get(reset, ""), headers.get("Date"))
    return min(seconds, LONGEST_PAUSE) if seconds and seconds > 0 else 0.0


def _until_reset(reset: str, date: str | None) -> float | None:
    number = _number(reset)
    if number is not None and number < _UNIX_TIME:
        return number
    if number is None:
        moment = clock.http_date(reset) or _iso_date(reset)
    else:
        moment = number / 1000 if number >= 1000 * _UNIX_TIME else number
    if moment is None:
        return None
    # Our clock is the finer one, but the host's is right if they disagree.
    ours, theirs = clock.wall(), clock.http_date(date)
    return moment - (ours if theirs is None or 0 <= ours - theirs < 2 else theirs)


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _iso_date(text: str) -> float | None:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
