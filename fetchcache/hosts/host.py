"""What is known of one host, and what that means for a request. The gate's lock guards it."""

import math
from collections.abc import Iterator

from fetchcache.hosts.line import Line, Turn
from fetchcache.hosts.pace import DoubtingPace, Pace, Sent

EVERY_TOKEN = "*"  # the lane for 503s: a host is unavailable whoever asks

_MAX_LANES = 1024
_PACE_LIFETIME = 600.0  # with no request for this long, what was learned is dropped
_WASTED_RETRIES = 10
_FAILED_CALLS = 3  # so that one call alone gets all the attempts that its policy allows


class Spacing:
    """Keeps requests an interval apart, both as they are let through and as they are written."""

    __slots__ = ("admitted_at", "written_at")

    def __init__(self) -> None:
        self.admitted_at = self.written_at = -math.inf

    def admit(self, interval: float, now: float) -> None:
        # Timers fire late. Making up a little of that keeps the rate, and the gaps stay even.
        due = self.admitted_at + interval
        was_waiting = now - due < max(interval, 2 * _slack(interval))
        self.admitted_at = max(due, now - _slack(interval)) if was_waiting else now

    def writable_at(self, interval: float) -> float:
        return self.written_at + interval - 2 * _slack(interval)


def _slack(interval: float) -> float:
    return max(0.0015, 0.04 * interval)


class Lane:
    """The pause and the pace that a host has set for one token, or for every token."""

    __slots__ = ("line", "pace", "paused_until", "spacing")

    def __init__(self, pace: Pace) -> None:
        self.line, self.pace, self.spacing = Line(), pace, Spacing()
        self.paused_until = -math.inf

    def interval(self, turn: Turn) -> float:
        # What has been refused twice must not be the one that probes the limit.
        return (2 if turn.attempt > 2 else 1) / self.pace.rate

    def due(self, turn: Turn) -> float:
        return max(self.paused_until, self.spacing.admitted_at + self.interval(turn))


class RetryBudget:
    """The retries that a host has had since it last succeeded."""

    __slots__ = ("failed_calls", "line", "sent", "unanswered")

    def __init__(self) -> None:
        self.line = Line()
        self.failed_calls = self.sent = self.unanswered = 0

    @property
    def is_spent(self) -> bool:
        return self.sent >= _WASTED_RETRIES and self.failed_calls >= _FAILED_CALLS

    @property
    def is_lost(self) -> bool:
        """Spent, and with no retry under way that might yet succeed."""
        return self.is_spent and not self.unanswered


class Booking:
    """The moment that this worker has booked with its fleet for its next request to a host."""

    __slots__ = ("_leeway", "at")

    def __init__(self) -> None:
        self.at = -math.inf
        self._leeway = 1.0

    def has_lapsed(self, interval: float, now: float) -> bool:
        """A moment that has passed unused may by now be too close to another worker's."""
        return now - self.at > max(0.005, 0.15 * interval) * self._leeway

    def set(self, at: float) -> None:
        self.at = at

    def miss(self) -> None:
        """A busy loop or a distant store is always late, and must still get its turns."""
        if self.at > -math.inf:
            self.at, self._leeway = -math.inf, self._leeway * 2

    def use(self) -> None:
        self.at, self._leeway = -math.inf, max(1.0, self._leeway * 0.97)


class Host:
    """One host's lanes, the user's limits on it, and its budget of retries."""

    __slots__ = ("booking", "lanes", "line", "open", "retries", "spacing", "waiting")

    def __init__(self) -> None:
        self.lanes: dict[str, Lane] = {}
        self.line, self.spacing, self.retries = Line(), Spacing(), RetryBudget()
        self.open = 0
        self.waiting: set[Turn] = set()
        self.booking = Booking()

    def is_busy(self) -> bool:
        return bool(self.waiting or self.open or self.retries.unanswered)

    def lane(self, token: str) -> Lane:
        if token not in self.lanes:
            if len(self.lanes) >= _MAX_LANES:
                idle = (it for it, lane in self.lanes.items() if not lane.line.turns)
                self.lanes.pop(next(idle, ""), None)
            self.lanes[token] = Lane(DoubtingPace() if token == EVERY_TOKEN else Pace())
        return self.lanes[token]

    def lanes_of(self, turn: Turn) -> Iterator[tuple[str, Lane]]:
        for token in (turn.token, EVERY_TOKEN) if self.lanes else ():
            if token in self.lanes:
                yield token, self.lanes[token]

    def drop_idle_lanes(self, turn: Turn, now: float) -> None:
        for token, lane in list(self.lanes_of(turn)):
            until = max(lane.paused_until, lane.spacing.admitted_at + _PACE_LIFETIME)
            if until < now and not lane.line.turns:
                del self.lanes[token]

    def paused_until(self, turn: Turn) -> float:
        return max((lane.paused_until for _, lane in self.lanes_of(turn)), default=-math.inf)

    def interval(self, turn: Turn) -> float:
        """By the user's rate or a pace, whichever is slower."""
        return max(interval for _, interval in self._spacings(turn))

    def backlog(self, turn: Turn, now: float) -> float:
        """The least that a newcomer must wait, at the user's rate, for those before it."""
        if not (turn.interval and self.line.turns):
            return 0.0
        first = max(self.spacing.admitted_at + turn.interval, self.booking.at, now)
        return first - now + len(self.line.turns) * turn.interval

    def due(self, turn: Turn, now: float) -> float | None:
        """Queue `turn`, and say when it may go. None if that depends on other requests.

        It stands in a line only once it is clear of those before, so that a paused token, or a
        retry that may never be sent, holds up nobody else.
        """
        lines: list[Line] = []
        try:
            for line, due in self._conditions(turn):
                lines.append(line)
                if not line.join(turn):
                    return None
                if due is None or due > now:
                    return due
            return now
        finally:
            turn.stand_in(tuple(lines))

    def _conditions(self, turn: Turn) -> Iterator[tuple[Line, float | None]]:
        if turn.is_optional:
            yield self.retries.line, None if self.retries.is_spent else -math.inf
        for _, lane in self.lanes_of(turn):
            yield lane.line, lane.due(turn)
        if turn.concurrency and self.open >= turn.concurrency:
            yield self.line, None
        elif turn.interval or turn.concurrency:
            yield self.line, self.spacing.admitted_at + turn.interval

    def admit(self, turn: Turn, now: float) -> None:
        turn.admitted_at = now
        for spacing, interval in self._spacings(turn):
            spacing.admit(interval, now)
        if turn.interval:
            self.booking.use()
        if turn.concurrency:
            self.open += 1
            turn.holds_slot = True
        if turn.attempt > 1:
            self.retries.sent += 1
            self.retries.unanswered += 1
            turn.is_counted_retry = True

    def write(self, turn: Turn, now: float) -> float:
        """Note that `turn` goes on the wire now, or else return how long it must still wait."""
        spacings = list(self._spacings(turn))
        due = max([self.paused_until(turn), *(it.writable_at(gap) for it, gap in spacings)])
        if due > now:
            return due - now
        for spacing, _ in spacings:
            spacing.written_at = now
        turn.paces = tuple((token, lane.pace.sent()) for token, lane in self.lanes_of(turn))
        return 0.0

    def _spacings(self, turn: Turn) -> Iterator[tuple[Spacing, float]]:
        for _, lane in self.lanes_of(turn):
            if interval := lane.interval(turn):
                yield lane.spacing, interval
        if turn.interval:
            yield self.spacing, turn.interval

    def succeeded(self, turn: Turn, now: float) -> None:
        self.retries.failed_calls = self.retries.sent = 0
        self.retries.line.wake_first()
        for token, sent in turn.paces:
            if lane := self.lanes.get(token):
                lane.pace.succeeded(sent, now)
                lane.line.wake_first()

    def refused(self, turn: Turn, token: str, now: float, is_shared: bool) -> None:
        lane = self.lane(token)
        if lane.pace.rate == math.inf:  # nothing has been timed, and the next must not go at once
            lane.spacing.admitted_at = lane.spacing.written_at = now
        sent = dict(turn.paces).get(token, Sent())
        if is_shared and turn.interval:
            sent = sent._replace(fleet_rate=1 / turn.interval)
        lane.pace.refused(sent, now)
