"""The pauses that hosts ask for with `Retry-After`."""

import asyncio
from collections.abc import Hashable

from fetchcache.core.cache import Cache
from fetchcache.support import clock

_LONGEST_PAUSE = 60.0
_MAX_PAUSED_HOSTS = 10_000


class Pauses:
    """Until when each host is left alone by one session."""

    def __init__(self, cache: Cache) -> None:
        self._until: dict[Hashable, float] = {}

    async def sit_out(self, host: Hashable) -> None:
        while self._until and (left := self._until.get(host, 0.0) - clock.monotonic()) > 0:
            await asyncio.sleep(min(left, 1.0))

    def add(self, host: Hashable, seconds: float | None) -> None:
        if not seconds:
            return
        until, now = self._until, clock.monotonic()
        until[host] = max(until.pop(host, 0.0), now + min(seconds, _LONGEST_PAUSE))
        # In order of insertion, so each pause is swept out within the longest pause of its end.
        while until[oldest := next(iter(until))] <= now or len(until) > _MAX_PAUSED_HOSTS:
            del until[oldest]
