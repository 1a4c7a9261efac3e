"""Sending through an aiohttp client."""

import math
from collections.abc import Coroutine, Mapping, Sequence
from functools import lru_cache
from typing import Any, cast

from aiohttp import (
    ClientHandlerType,
    ClientMiddlewareType,
    ClientPayloadError,
    ClientRequest,
    ClientTimeout,
    DummyCookieJar,
)

from fetchcache.core.singleflight import current_flight
from fetchcache.http.aiohttp import compat, responses
from fetchcache.http.aiohttp.attempts import Attempts
from fetchcache.http.aiohttp.gated import Passage
from fetchcache.http.aiohttp.live import AiohttpLive
from fetchcache.http.aiohttp.wire import Wire
from fetchcache.http.answers import Answer
from fetchcache.http.config import Config
from fetchcache.http.loader import OriginLoader
from fetchcache.http.lookup import Lookup
from fetchcache.http.messages import Response
from fetchcache.support import clock
from fetchcache.support.identity import identity

_HELD_BYTES = 4 * 1024 * 1024  # more than any error page


class Remainder(ClientTimeout):
    """What a wait has left of a call's timeout, which is `whole`."""

    whole: ClientTimeout

    @classmethod
    def of(cls, whole: ClientTimeout, total: float) -> ClientTimeout:
        others = (whole.connect, whole.sock_read, whole.sock_connect, whole.ceil_threshold)
        remainder = cls(max(total, 1e-6), *others)  # 0 would mean no limit
        vars(remainder)["whole"] = whole
        return remainder


class AiohttpTransport:
    """A `Transport` for one aiohttp request. `inner` runs for each attempt, behind the gate."""

    crawl_delay = 0.0
    is_for_robots = False
    is_on_the_wire = False  # and so no longer held up by its host's pause
    _turn_at = -math.inf  # the earliest that the gate will let it go
    _refused_under: Config | None = None  # the options that made its turn come too late

    def __init__(
        self,
        request: ClientRequest,
        handler: ClientHandlerType,
        settings: compat.Settings,
        inner: Sequence[ClientMiddlewareType] = (),
    ) -> None:
        self.request = request
        self.handler = handler
        self.settings = settings
        self.inner = inner
        self.client = request.session
        self.deadline = clock.monotonic() + (settings.timeout.total or math.inf)

    @property
    def closed(self) -> bool:
        return self.client.closed

    @property
    def timed_out(self) -> bool:
        return compat.is_timed_out(self.request)

    @property
    def given_timeout(self) -> ClientTimeout:
        """As the caller gave it, so that calls which were given the same can share work."""
        timeout = self.settings.timeout
        return timeout.whole if type(timeout) is Remainder else timeout

    @property
    def total_timeout(self) -> float | None:
        return self.given_timeout.total

    def socket_timeouts(self) -> str:
        timeout = self.settings.timeout
        return _socket_timeouts(timeout.connect, timeout.sock_connect, timeout.sock_read)

    def client_id(self) -> str:
        return identity(self.client.cookie_jar)

    def jar(self) -> str:
        return "" if isinstance(self.client.cookie_jar, DummyCookieJar) else self.client_id()

    def cookie(self, name: str, path: str) -> str | None:
        found = self.client.cookie_jar.filter_cookies(self.request.url.with_path(path)).get(name)
        return None if found is None else found.coded_value

    def send(
        self, lookup: Lookup, shared: bool, conditions: Mapping[str, str] | None = None
    ) -> Coroutine[Any, Any, AiohttpLive]:
        request = compat.untimed_copy(self.request) if shared else self.request
        if conditions:
            request.headers.update(conditions)
        return Attempts(lookup, self, request, shared).run()

    def too_long_for(self, joiner: Lookup) -> Exception | None:
        if self.is_on_the_wire:
            return None
        theirs = cast(AiohttpTransport, joiner.transport)
        # Once this one has given up, a client with other limits would have a turn of its own.
        turn_at = self._turn_at if self._refused_under in (None, joiner.config) else -math.inf
        return Passage(theirs.request, theirs, joiner).cannot_wait(turn_at)

    def give_up(self, config: Config, turn_at: float) -> None:
        """Its turn won't come in time, and a new request under `config` would wait to `turn_at`."""
        self._refused_under, self._turn_at = config, turn_at

    def hold_up(self, turn_at: float = -math.inf) -> None:
        """It is about to wait, so those who share it and have too little time learn that now."""
        self.is_on_the_wire, self._turn_at, self._refused_under = False, turn_at, None
        flight = current_flight.get()
        leader = flight and flight.loader
        if flight and isinstance(leader, OriginLoader) and leader.lookup.transport is self:
            for caller in flight.callers():
                if caller is not leader and (error := self.too_long_for(caller.lookup)):
                    flight.dismiss(caller, error)

    def hold(self, answer: Answer) -> None:
        if answer.live is None and answer.record and answer.record.arriving:
            wire = Wire(through_proxy=False, keep_tail=False)
            answer.live = AiohttpLive(responses.deliver(answer), self.client, wire, False)
        if answer.live is not None:
            compat.let_fill(cast(AiohttpLive, answer.live).response.content, _HELD_BYTES)

    def preview(self, lookup: Lookup, response: Response, cache_status: str) -> Any:
        return responses.deliver(Answer(lookup, response, cache_status))

    def payload_error(self, message: str) -> Exception:
        return ClientPayloadError(message)


@lru_cache(maxsize=64)
def _socket_timeouts(connect: float | None, sock_connect: float | None, read: float | None) -> str:
    # aiohttp's default is 30 s to connect, and ClientTimeout(total=...) has no such limit.
    limits = [min(connect or 30, 30), min(sock_connect or 30, 30), read or 0]
    return str([float(limit) for limit in limits])
