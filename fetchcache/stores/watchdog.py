"""Gives up on a store that hangs, with one timer for any number of waits."""

import asyncio
from collections.abc import Awaitable
from contextvars import Context
from typing import Any, TypeVar

T = TypeVar("T")

_TICK = 0.25
# Ticks are counted, not timed, so that a loop which other code blocks doesn't blame the store.
_PATIENCE = 12


class Watchdog:
    """Watches over the waits of one task."""

    def __init__(self, task: asyncio.Task[Any]) -> None:
        self._task = task
        self._timer: asyncio.TimerHandle | None = None
        self._ticks: int | None = None  # of the present wait
        self._cancels = 0

    async def wait(self, work: Awaitable[T]) -> T:
        """Await `work` in that task, or raise `TimeoutError`."""
        self._ticks = 0
        if self._timer is None:
            self._set_timer()
        try:
            return await work
        except asyncio.CancelledError:
            if 0 < self._cancels == self._task.cancelling():
                raise TimeoutError from None
            raise
        finally:
            for _ in range(self._cancels):
                self._task.uncancel()
            self._ticks, self._cancels = None, 0

    def _set_timer(self) -> None:
        self._timer = self._task.get_loop().call_later(_TICK, self._tick, context=Context())

    def _tick(self) -> None:
        self._timer = None
        if self._ticks is not None:
            self._ticks += 1
            if self._ticks >= _PATIENCE:  # each time, since a library may take one for its own
                self._cancels += self._task.cancel()
            self._set_timer()
