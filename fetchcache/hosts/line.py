"""Requests that wait for their turn, in order. The gate's lock guards all of it."""

import asyncio
import heapq
import math

from fetchcache.hosts.pace import Sent


class Turn:
    """One attempt's passage through the gate: what it asks for, and what it holds."""

    interval = 0.0  # the user's rate, as seconds between requests
    concurrency: int | None = None
    deadline = math.inf  # when its caller's time is up
    longest_pause = math.inf  # that its caller will sit out
    attempt = 1
    is_optional = False  # a retry, which a failing host hasn't earned

    # The rest is the gate's.
    ticket = 0  # its place in every line
    has_queued = False
    not_before = -math.inf  # the earliest that it can go, as far as is known
    admitted_at = 0.0
    holds_slot = False
    is_counted_retry = False
    paces: tuple[tuple[str, Sent], ...] = ()  # what it was sent under, by lane
    lines: tuple["Line", ...] = ()
    _wakeup: tuple[asyncio.AbstractEventLoop, asyncio.Event] | None = None

    def __init__(self, host: str) -> None:
        self.host = host

    @property
    def token(self) -> str:
        """A name for its credential, or "" for none."""
        return ""

    def can_sit_out(self, pause: float, now: float) -> bool:
        return pause <= self.longest_pause and now + pause <= self.deadline

    def listen(self) -> None:
        """From now on, `wake` ends the next `sleep`."""
        self._wakeup = asyncio.get_running_loop(), asyncio.Event()

    async def sleep(self, seconds: float) -> None:
        assert self._wakeup is not None
        loop, woken = self._wakeup
        timer = loop.call_later(seconds, woken.set) if seconds < math.inf else None
        try:
            await woken.wait()
        finally:
            woken.clear()
            if timer is not None:
                timer.cancel()

    def wake(self) -> bool:
        """From any thread. False if its loop has closed, so that it will never wake."""
        assert self._wakeup is not None
        loop, woken = self._wakeup
        try:
            is_here = asyncio.get_running_loop() is loop
        except RuntimeError:
            is_here = False
        try:
            woken.set() if is_here else loop.call_soon_threadsafe(woken.set)
        except RuntimeError:
            return False
        return True

    def stand_in(self, lines: tuple["Line", ...]) -> None:
        """Leave every line but these."""
        left, self.lines = [line for line in self.lines if line not in lines], lines
        for line in left:
            line.leave(self)


class Line:
    """Turns in order of ticket. Only the first watches the clock, and it wakes the next."""

    __slots__ = ("_tickets", "turns")

    def __init__(self) -> None:
        self.turns: dict[int, Turn] = {}
        self._tickets: list[int] = []  # a heap, which may still list some that have left

    def join(self, turn: Turn) -> bool:
        """Whether it is the first."""
        if turn.ticket not in self.turns:
            self.turns[turn.ticket] = turn
            heapq.heappush(self._tickets, turn.ticket)
        return self._first() is turn

    def leave(self, turn: Turn) -> None:
        was_first = self._first() is turn
        self.turns.pop(turn.ticket, None)
        if len(self._tickets) > 2 * len(self.turns) + 16:
            self._tickets = sorted(self.turns)
        if was_first:
            self.wake_first()

    def wake_first(self) -> None:
        while (first := self._first()) is not None and not first.wake():
            del self.turns[first.ticket]

    def _first(self) -> Turn | None:
        tickets = self._tickets
        while tickets and tickets[0] not in self.turns:
            heapq.heappop(tickets)
        return self.turns[tickets[0]] if tickets else None
