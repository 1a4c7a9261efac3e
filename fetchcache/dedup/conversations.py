"""A session's recorded tool calls: one history for each conversation, and one outside them all."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from itertools import count
from typing import NamedTuple

from fetchcache.core.events import Meter
from fetchcache.core.singleflight import Flight, Flights, current_flight
from fetchcache.dedup.calls import CallHistory
from fetchcache.dedup.journal import Journal
from fetchcache.support import options
from fetchcache.support.hashing import digest

# One that falls out only gets its full output again, and with a journal not even that.
MAX_CONVERSATIONS = 1024
_SWEEP_EVERY = 256  # conversations, because a sweep reads the whole state folder


class ToolRun:
    """A block in which a tool runs. What it gets from other tools, the model never sees."""

    __slots__ = ("_token", "within")

    def __init__(self, within: Conversations) -> None:
        self.within: Conversations | None = within

    def __enter__(self) -> None:
        self._token = _tool_run.set(self)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.within = None  # for the tasks that the tool has started and that outlive it
        if kind is not GeneratorExit:  # a dropped coroutine is closed in some other context
            _tool_run.reset(self._token)


class _Entered(NamedTuple):
    """A conversation in progress, and the tool and the fetch that it began in."""

    id: str | None = None  # hashed, since a client may have chosen it, at any length
    tool_run: ToolRun | None = None
    flight: Flight | None = None


_NOT_ENTERED = _Entered()
_tool_run: ContextVar[ToolRun | None] = ContextVar("fetchcache.tool_run", default=None)
_entered: ContextVar[dict[Conversations, _Entered]] = ContextVar(
    "fetchcache.conversations",
    default={},  # noqa: B039, as it is replaced and never changed
)


class Conversations:
    """Hands out the history that a tool call is recorded in."""

    def __init__(self, journal_id: str | None, meter: Meter) -> None:
        made = count()

        def new(id: str | None) -> CallHistory:
            if journal_id is None:
                return CallHistory(meter)
            sweeps = id is None or next(made) % _SWEEP_EVERY == 0
            return Journal(journal_id, meter, id, sweeps)

        self._outside = new(None)
        self._named = lru_cache(MAX_CONVERSATIONS)(new)

    @contextmanager
    def use(self, id: str) -> Iterator[None]:
        if not options.text("id", id):
            raise ValueError("a conversation's id can't be empty")
        entered = _Entered(digest(id), _tool_run.get(), current_flight.get())
        token = _entered.set({**_entered.get(), self: entered})
        try:
            yield
        finally:
            _entered.reset(token)

    def current(self) -> CallHistory:
        id = _entered.get().get(self, _NOT_ENTERED).id
        return self._outside if id is None else self._named(id)

    def of_reader(self, fetches: Flights) -> CallHistory | None:
        """The current history, if a model will read what is returned here. None inside a tool or
        a cached fetcher, unless that has begun a conversation itself."""
        entered = _entered.get().get(self, _NOT_ENTERED)
        run, flight = _tool_run.get(), current_flight.get()
        if run is not None and run is not entered.tool_run and run.within is self:
            return None
        if flight is not None and flight is not entered.flight and fetches.runs(flight):
            return None
        return self._outside if entered is _NOT_ENTERED else self._named(entered.id)
