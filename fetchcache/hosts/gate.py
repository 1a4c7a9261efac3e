"""May this request go out now? Every attempt asks here, and hits and joins never do.

One lock guards the state, since a session may serve several threads. Nothing awaits under it.
"""

import asyncio
import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from itertools import count

from fetchcache.core.cache import Cache
from fetchcache.core.transient import TRANSIENT_STATUSES
from fetchcache.hosts.fleet import NEWS_SECONDS, Fleet
from fetchcache.hosts.host import EVERY_TOKEN, Host
from fetchcache.hosts.line import Turn
from fetchcache.hosts.signals import pause_asked
from fetchcache.support import clock

MAX_HOSTS = 10_000

_LONGEST_SLEEP = 0.5  # the loop's timers don't count the time that a machine is suspended
_MARGIN = 0.02  # a waiter gives up this long before its caller's timer would, to say why
_SHORTEST_WAIT = 0.001  # that is worth an event


class TooLong(Exception):
    """A turn won't come in time. `seconds` is the least that it would still take."""

    def __init__(self, seconds: float, is_pause: bool) -> None:
        self.seconds = seconds
        self.is_pause = is_pause


class RetryNotEarned(Exception):
    """The host keeps failing, so this retry isn't sent."""


class Gate:
    """One session's view of its hosts. A host that has given no cause has no entry."""

    def __init__(self, cache: Cache) -> None:
        self.hosts: OrderedDict[str, Host] = OrderedDict()
        self._meter = cache.meter
        self._fleet = Fleet(cache.tier, self._pause) if cache.tier is not None else None
        self._lock = threading.RLock()  # the collector may release a response at any point
        self._tickets = count(1)

    def must_wait(self, turn: Turn) -> bool:
        """Give `turn` its place, and say whether it has to go through `admit`."""
        turn.ticket = turn.ticket or next(self._tickets)
        return bool(self._fleet or turn.interval or turn.concurrency or turn.host in self.hosts)

    async def admit(self, turn: Turn, check: Callable[[], None]) -> None:
        """Wait until `turn` may go. `check` is called now and then, and may raise to end that."""
        if self._fleet is not None and not (turn.interval or turn.concurrency):
            await self._fleet.learn_pauses(turn)
            turn.admitted_at = clock.monotonic()
            if turn.host not in self.hosts:
                return
        started = clock.monotonic()
        turn.listen()
        with self._lock:
            host = self._host(turn.host)
            host.drop_idle_lanes(turn, started)
            host.waiting.add(turn)
            backlog = 0.0 if turn.has_queued else host.backlog(turn, started)
            turn.has_queued, turn.not_before = True, started + backlog
        try:
            if backlog and started + backlog > turn.deadline:
                paused = host.paused_until(turn) - started
                raise TooLong(max(backlog, paused), is_pause=paused > backlog)
            await self._wait(host, turn, check, started)
        finally:
            with self._lock:
                host.waiting.discard(turn)
                turn.stand_in(())

    async def _wait(
        self, host: Host, turn: Turn, check: Callable[[], None], started: float
    ) -> None:
        fleet, informed_at = self._fleet, -math.inf
        has_slept = has_booked = False
        try:
            while True:
                check()
                with self._lock:
                    now = clock.monotonic()
                    due, needs_booking = self._due(host, turn, now)
                    is_informed = fleet is None or now - informed_at < NEWS_SECONDS
                    if due is not None and due <= now and is_informed and not needs_booking:
                        host.admit(turn, now)
                        return
                    if needs_booking and has_booked:
                        host.booking.miss()
                if fleet is not None and needs_booking:
                    has_booked = True
                    booking = fleet.book(turn.host, host.interval(turn), host.booking.set)
                    await fleet.learn_pauses(turn)  # in the same trip to the store
                    await asyncio.shield(booking)  # if this one is cancelled, the next inherits it
                    informed_at = clock.monotonic()
                elif fleet and not is_informed and due is not None and due - now < _MARGIN:
                    await fleet.learn_pauses(turn)
                    informed_at = clock.monotonic()
                else:
                    has_slept, turn.not_before = True, due or turn.not_before
                    await turn.sleep(_nap(turn, due, now, is_informed))
        finally:
            if has_slept and (waited := clock.monotonic() - started) >= _SHORTEST_WAIT:
                self._meter.count_wait(turn.host, waited)

    def _due(self, host: Host, turn: Turn, now: float) -> tuple[float | None, bool]:
        """When `turn` may go, if that is known, and whether it must first book with the fleet."""
        if turn.is_optional and host.retries.is_lost:
            raise RetryNotEarned
        paused = host.paused_until(turn) - now
        if paused > 0 and not turn.can_sit_out(paused, now):
            raise TooLong(paused, is_pause=True)
        due, needs_booking = host.due(turn, now), False
        if self._fleet and turn.interval and due is not None and host.line in turn.lines:
            needs_booking = host.booking.has_lapsed(turn.interval, now)
            due = max(due, host.booking.at)
        if due is None and now >= turn.deadline - _MARGIN:
            raise TooLong(0.0, is_pause=paused > 0)
        if due is not None and due > now and due > turn.deadline:
            raise TooLong(due - now, is_pause=False)
        return due, needs_booking

    def write(self, turn: Turn) -> float:
        """0 if `turn`, which now has a connection, may use it. Or else the seconds until it may.

        It may have waited long for that connection, and a pause or a pace may have begun since.
        """
        if (host := self.hosts.get(turn.host)) is None:
            return 0.0
        with self._lock:
            return host.write(turn, clock.monotonic())

    def needs_news(self, turn: Turn) -> bool:
        """Whether other workers may have met a pause since `turn` was let through."""
        return self._fleet is not None and clock.monotonic() - turn.admitted_at > 2 * NEWS_SECONDS

    async def get_news(self, turn: Turn) -> None:
        assert self._fleet is not None
        await self._fleet.learn_pauses(turn)

    def answered(self, turn: Turn, status: int, headers: Mapping[str, str]) -> None:
        pause = pause_asked(status, headers)
        has_failed = status in TRANSIENT_STATUSES
        if not (pause or has_failed or turn.host in self.hosts):
            return
        with self._lock:
            host, now = self._host(turn.host), clock.monotonic()
            if pause or status in (429, 503):
                token = EVERY_TOKEN if status == 503 else turn.token
                if status in (429, 503):
                    host.refused(turn, token, now, is_shared=self._fleet is not None)
                if pause:
                    self._pause(turn.host, token, pause)
                    if self._fleet is not None:
                        self._fleet.announce_pause(turn.host, token, pause)
            if has_failed:
                host.retries.failed_calls += turn.attempt == 1
            else:
                host.succeeded(turn, now)
            self._settle_retry(host, turn)

    def failed(self, turn: Turn) -> None:
        """For an error that another attempt might not meet."""
        with self._lock:
            self._host(turn.host).retries.failed_calls += turn.attempt == 1

    def release(self, turn: Turn, was_sent: bool = True) -> None:
        """Its response is closed, or it has none."""
        if not (turn.holds_slot or turn.is_counted_retry):
            return
        with self._lock:
            host = self.hosts[turn.host]
            if turn.is_counted_retry and not was_sent:
                host.retries.sent = max(0, host.retries.sent - 1)
            self._settle_retry(host, turn)
            if turn.holds_slot:
                turn.holds_slot = False
                host.open -= 1
                host.line.wake_first()

    def is_failing(self, name: str) -> bool:
        host = self.hosts.get(name)
        return host is not None and host.retries.is_lost

    def pause_left(self, turn: Turn) -> float:
        if (host := self.hosts.get(turn.host)) is None:
            return 0.0
        with self._lock:
            return max(0.0, host.paused_until(turn) - clock.monotonic())

    def _settle_retry(self, host: Host, turn: Turn) -> None:
        if turn.is_counted_retry:
            turn.is_counted_retry = False
            host.retries.unanswered -= 1
            host.retries.line.wake_first()

    def _pause(self, name: str, token: str, seconds: float) -> None:
        with self._lock:
            host, now = self._host(name), clock.monotonic()
            lane = host.lane(token)
            is_news = now + seconds > lane.paused_until + NEWS_SECONDS
            lane.paused_until = max(lane.paused_until, now + seconds)
            if is_news:
                for turn in tuple(host.waiting):
                    turn.wake()  # it may not be able to wait that long

    def _host(self, name: str) -> Host:
        if (host := self.hosts.get(name)) is not None:
            self.hosts.move_to_end(name)
            return host
        for _ in range(2):  # twice, so that the table shrinks again after it had to grow
            if len(self.hosts) >= MAX_HOSTS:
                self._forget_one()
        host = self.hosts[name] = Host()
        return host

    def _forget_one(self) -> None:
        """The host that was used longest ago, but not a busy one, nor a paused one if possible."""
        now = clock.monotonic()
        for patience in range(8, -1, -1):
            name, host = next(iter(self.hosts.items()))
            is_paused = any(lane.paused_until > now for lane in host.lanes.values())
            if not host.is_busy() and not (is_paused and patience > 4):
                del self.hosts[name]
                return
            self.hosts.move_to_end(name)


def _nap(turn: Turn, due: float | None, now: float, is_informed: bool) -> float:
    """How long to sleep before looking again, unless woken."""
    if due is None:
        return turn.deadline - _MARGIN - now
    # Wake a little early to ask the fleet, so that its answer doesn't make the request late.
    early = 0.0 if is_informed and due - now < NEWS_SECONDS else _MARGIN * 0.75
    return min(due - now - early, _LONGEST_SLEEP)
