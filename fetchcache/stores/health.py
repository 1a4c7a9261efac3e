"""What a session knows of its store's state, across all of its event loops."""

import asyncio
from collections.abc import Callable, Hashable
from threading import Lock
from typing import Any

from fetchcache.stores.protocol import Clear, Drop, Invalidation

BACKOFF = (0.25, 4.0)


class StoreUnavailable(Exception):
    """The store is faulty just now. It never reaches a caller."""


async def uninterrupted(asked: asyncio.Future[Any]) -> None:
    """Await it, but let it go on if cancelled. `shield` would log a fault that came afterwards."""
    asked.add_done_callback(asyncio.Future.exception)
    if not asked.done():
        await asyncio.wait([asked])
    asked.result()


class Health:
    """Whether the store is up, and the invalidations that it has missed."""

    def __init__(
        self, on_fault: Callable[[BaseException], None], on_logged: Callable[[str], None]
    ) -> None:
        self.on_logged = on_logged
        self.opened = False
        self.had_format_1 = True  # until the store says otherwise
        self.backoff = 0.0  # above 0 while the store is taken to be down
        self.is_full = False  # whether all that is wrong with it is a lack of room
        self.cause = "no answer"  # the last fault's class: its text may hold a credential
        self.owed: dict[Hashable, Invalidation] = {}
        self._on_fault = on_fault
        self._lock = Lock()

    def fail(self, error: BaseException, is_full: bool) -> None:
        self.opened, self.is_full = True, is_full
        self.backoff = min(max(self.backoff * 2, BACKOFF[0]), BACKOFF[1])
        self.cause = type(error).__name__
        self._on_fault(error)

    @property
    def can_only_read(self) -> bool:
        """A full store still has its entries, but it may have missed the invalidation of some."""
        return self.is_full and bool(self.backoff) and not self.owed

    def owe(self, operation: Invalidation) -> None:
        with self._lock:
            other = self.owed.setdefault(_target(operation), operation)
            if _reach(operation) >= _reach(other):
                self.owed[_target(operation)] = operation

    def settle(self, operation: Invalidation) -> None:
        with self._lock:
            if self.owed.get(_target(operation)) is operation:
                del self.owed[_target(operation)]


def _target(operation: Invalidation) -> Hashable:
    return type(operation).__name__, operation[0]


def _reach(operation: Invalidation) -> float:
    """Of two with one target, the one that reaches the later moment does the work of both."""
    if isinstance(operation, Drop):
        return 0.0
    return operation.before if isinstance(operation, Clear) else operation.moment
