"""The rate and the pauses that the workers of a session share through its store."""

import asyncio
import math
from collections.abc import Callable
from functools import partial

from fetchcache.core.protocols import Tier
from fetchcache.hosts.host import EVERY_TOKEN
from fetchcache.hosts.line import Turn
from fetchcache.support import clock

NEWS_SECONDS = 0.05  # how long what the store said of a pause is believed

_Reply = asyncio.Future[tuple[float, float, float] | None]  # the wait, the pause, the store's time


class Fleet:
    """Tells the store of pauses, and calls `on_pause(host, token, seconds)` for the others'."""

    def __init__(self, tier: Tier, on_pause: Callable[[str, str, float], object]) -> None:
        self._tier = tier
        self._on_pause = on_pause
        self._asked: dict[tuple[asyncio.AbstractEventLoop, str, str], _Reply] = {}
        self._asked_at = -math.inf
        self._offset = math.inf  # our clock less the store's

    def announce_pause(self, host: str, token: str, seconds: float) -> None:
        self._tier.turn(f"{host} {token}", pause=seconds)

    async def learn_pauses(self, turn: Turn) -> None:
        now, loop = clock.monotonic(), asyncio.get_running_loop()
        if now - self._asked_at > NEWS_SECONDS:
            self._asked, self._asked_at = {}, now
        asked, replies = self._asked, []
        for token in (turn.token, EVERY_TOKEN):
            if (reply := asked.get((loop, turn.host, token))) is None:
                reply = asked[loop, turn.host, token] = self._ask(turn.host, token)
            replies.append(reply)
        for reply in reversed(replies):  # they come in order, so this waits once
            if not reply.done():
                await asyncio.shield(reply)

    def book(self, host: str, interval: float, on_booked: Callable[[float], object]) -> _Reply:
        """Take the host's next free moment. If the store is down, that is now."""

        asked_at = clock.monotonic()

        def booked(reply: _Reply) -> None:
            if (found := reply.result()) is None:
                on_booked(clock.monotonic())
                return
            wait, paused, their_time = found
            if not paused:
                on_booked(self._our_time(their_time, asked_at) + wait)

        reply = self._ask(host, EVERY_TOKEN, interval)
        _then(reply, booked)
        return reply

    def _our_time(self, theirs: float, asked_at: float) -> float:
        """The store read its clock between the question and the answer, which may come late.

        Keeping the offset that the promptest answer showed keeps that delay out of the spacing.
        """
        self._offset = min(max(self._offset, asked_at - theirs), clock.monotonic() - theirs)
        return theirs + self._offset

    def _ask(self, host: str, token: str, interval: float = 0.0) -> _Reply:
        reply = self._tier.turn(f"{host} {token}", interval)
        _then(reply, partial(self._note_pause, host, token, clock.monotonic()))
        return reply

    def _note_pause(self, host: str, token: str, asked_at: float, reply: _Reply) -> None:
        if found := reply.result():
            _, paused, their_time = found
            self._our_time(their_time, asked_at)  # each answer sharpens the offset
            if paused:
                self._on_pause(host, token, paused)


def _then(reply: _Reply, callback: Callable[[_Reply], None]) -> None:
    """Awaiting a reply that is already there doesn't yield, so a callback would come too late."""
    callback(reply) if reply.done() else reply.add_done_callback(callback)
