"""What the cache asks of a function's loader, beyond what it asks of every `Loader`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from fetchcache.core.record import Record

if TYPE_CHECKING:
    from fetchcache.core.cache import Cache


class CallLoader:
    """A loader that works with its caller's own objects, which that caller may change or close."""

    __slots__ = ()

    eager = True

    @property
    def local(self) -> bool:
        """Whether it only computes, and so may run in an offline session."""
        raise NotImplementedError

    def sponsors(self, waiters: Iterable[Any]) -> list[Any] | None:
        """Waiters that between them passed all that it borrows, or None if there are none."""
        raise NotImplementedError

    def for_background(self, stale: Record) -> Any:
        """A loader that is safe with no caller, or None if the caller has to wait instead."""
        raise NotImplementedError

    def is_like(self, other: Any) -> bool:
        """Whether `other` calls the same function, with arguments that are as good as the same."""
        raise NotImplementedError

    def accepts(self, leader: Any, record: Record, cache: Cache) -> bool:
        """Whether what another call has just fetched answers this one."""
        raise NotImplementedError

    def note_failure(self) -> None:
        """Its fetch has failed. This is called in the flight's context."""

    def note_claim(self, pending: bool) -> None:
        """Its flight has asked a store whose turn it is to fetch, or has had the answer."""


def for_background(loader: Any, stale: Record) -> Any:
    """What may replace `stale` with no caller waiting, if anything."""
    return loader.for_background(stale) if isinstance(loader, CallLoader) else loader
