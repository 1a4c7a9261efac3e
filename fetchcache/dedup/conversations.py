"""A session's recorded tool calls."""

from contextlib import AbstractContextManager

from fetchcache.core.events import Meter
from fetchcache.dedup.calls import CallHistory
from fetchcache.dedup.journal import Journal


class Conversations:
    """Hands out the history that a tool call is recorded in."""

    def __init__(self, journal_id: str | None, meter: Meter) -> None:
        self._history = Journal(journal_id, meter) if journal_id else CallHistory(meter)

    def current(self) -> CallHistory:
        return self._history

    def use(self, id: str) -> AbstractContextManager[object]:
        raise NotImplementedError
