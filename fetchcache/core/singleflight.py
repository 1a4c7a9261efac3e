"""Coalescing: one task per key, one future per waiter, no lock.

Nothing here awaits between looking a key up and listing its flight, so two callers on one loop
can't both start it. Each event loop has its own table; another thread only ever sets `void`.
"""

from __future__ import annotations

import asyncio
import sys
from asyncio import CancelledError, Future, Task, current_task, get_running_loop
from collections.abc import Awaitable, Callable, Collection, Hashable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from fetchcache.core.calls import CallLoader
from fetchcache.core.crowds import CROWD, wake
from fetchcache.core.key import CacheKey
from fetchcache.errors import FetchCancelledError, SessionClosedError
from fetchcache.keys.plain import Key

# The flight that this code runs in. Tasks that a fetcher starts inherit it.
current_flight: ContextVar[Flight | None] = ContextVar("fetchcache.flight", default=None)

Work = Callable[["Flight"], Awaitable[Any]]

CAN_START_AT_ONCE = sys.version_info >= (3, 12)

_NO_FLIGHTS: dict[Key, Flight] = {}
_TASK_NAME = "fetchcache flight"


class Flight:
    """One running fetch. A `void` one still answers its waiters, but takes no new ones."""

    __slots__ = (
        "_announced",
        "_insides",
        "detached",
        "fetched",
        "key",
        "loader",
        "sponsors",
        "stopped",
        "table",
        "task",
        "void",
        "waiters",
        "written",
    )

    def __init__(self, table: FlightTable, key: CacheKey, loader: Any, listed: bool) -> None:
        """Enter it in `table`. The caller starts it before it next suspends."""
        self.table = table
        self.key = key
        self.loader = loader  # its first caller's
        self.void = not listed
        self.detached = False  # whether it goes on when it has no waiter
        self.fetched = False  # whether its result is new, and not a store's
        self.written = False  # whether a store took it
        self.task: Task[None] | None = None  # None again once it has ended
        self.stopped = False  # whether it was cancelled, so that its result may be partial
        self._announced: Any = None
        self.sponsors: Collection[Any] = ()  # the waiters that stand in for its first caller
        self.waiters: dict[Future[Any], Any] = {}  # each waiter's future, and its loader
        self._insides: dict[Future[Any], Flight] | None = None  # for waiters that run in a flight
        table.running.add(self)
        if listed:
            if (flights := table.listed.get(key.table)) is None:
                table.listed[key.table] = {key.row: self}
            else:
                flights[key.row] = self

    async def wait(self, caller: Any = None) -> Any:
        """Join, wait for the result, and leave if cancelled."""
        waiter = self.join(caller, current_flight.get())
        try:
            return await waiter
        except CancelledError:
            self.leave(waiter)
            raise

    def join(self, caller: Any, inside: Flight | None) -> Future[Any]:
        """What to await as `wait` does, for a caller that runs `inside` a flight or in none.

        A result of None means "ask again".
        """
        waiter: Future[Any] = Future(loop=self.table.loop)
        if self._announced is not None:
            waiter.set_result(self._announced)
            return waiter
        self.waiters[waiter] = caller
        if inside is not None:
            if self._insides is None:
                self._insides = {}
            self._insides[waiter] = inside
        return waiter

    def leave(self, waiter: Future[Any]) -> None:
        """The last one out cancels the work. So does the last one whose objects it is using."""
        caller, leader = self.waiters.pop(waiter, None), self.loader
        if self._insides:
            self._insides.pop(waiter, None)
        if self.detached or self.stopped:
            return
        if not self.waiters:
            self.cancel()
        elif isinstance(leader, CallLoader) and (caller is leader or caller in self.sponsors):
            # The newest first, as they tend to be the last to leave.
            staying = (it for future, it in reversed(self.waiters.items()) if not future.done())
            if (sponsors := leader.sponsors(staying)) is None:
                self.hand_over()
            else:
                self.sponsors = sponsors

    def callers(self) -> list[Any]:
        """The loaders of those who still wait."""
        return [caller for waiter, caller in self.waiters.items() if not waiter.done()]

    def hand_over(self) -> None:
        """Stop the work, and have the waiters ask again, so that one of them leads."""
        self._resolve(None)
        self.cancel()

    def keep_for_leader(self) -> None:
        """Its result answers its first caller alone, so the others are to ask again."""
        self.void = True
        for waiter, caller in self.waiters.copy().items():
            if caller is not self.loader and not waiter.done():
                del self.waiters[waiter]
                waiter.set_result(None)

    def dismiss(self, caller: Any, error: BaseException | None) -> None:
        """End one caller's wait, with `error` or else to ask again."""
        for waiter, found in self.waiters.copy().items():
            if found is caller and not waiter.done():
                waiter.set_result(None) if error is None else waiter.set_exception(error)
                self.leave(waiter)

    def note_busy(self) -> None:
        """Another worker holds the lease, so this flight may have a long wait."""
        if isinstance(self.loader, CallLoader):
            self.loader.note_claim(False)

    def announce(self, result: Any) -> None:
        """Answer present and later waiters before the work ends. It then goes on without them."""
        self._announced, self.detached = result, True
        self._resolve(result)

    def cancel(self) -> None:
        """Stop the work. No newcomer can join it from now on."""
        if self.task is not None:
            self.void = self.stopped = True
            self.task.cancel()

    def abort(self, error: BaseException) -> None:
        self._fail(error)
        self.cancel()

    def upstream(self) -> set[Flight]:
        """This flight and all that wait on it, directly or not. Joining one would deadlock."""
        found = {self}
        stack = [self]
        while stack:
            for flight in stack.pop().waiting_flights():
                if flight not in found:
                    found.add(flight)
                    stack.append(flight)
        return found

    def waiting_flights(self) -> list[Flight]:
        waiters = (self._insides or {}).copy().items()
        return [flight for waiter, flight in waiters if not waiter.done()]

    def start(self, work: Work, at_once: bool = False) -> None:
        """Run `work(self)` in a task, in a copy of the caller's context.

        With `at_once` it may even end before this returns, so its first caller must have joined.
        """
        if at_once and sys.version_info >= (3, 12):
            Task(self._run(work, True), loop=self.table.loop, name=_TASK_NAME, eager_start=True)
            return
        run = self._run(work, False)
        # Step into its `try`: a task that is cancelled before its first step would otherwise
        # skip the clean-up, and a done-callback would cost every miss a turn of the loop.
        run.send(None)
        self.task = Task(run, loop=self.table.loop, name=_TASK_NAME)

    async def _run(self, work: Work, eager: bool) -> None:
        try:
            if eager:
                self.task = current_task()
            else:
                await _PAUSE
            current_flight.set(self)
            result = await work(self)
            # Debug mode times each callback, and would take a whole crowd for one slow one.
            if len(self.waiters) < CROWD or (loop := self.table.loop).get_debug():
                self._resolve(result)
            else:
                loop.call_soon(wake, iter([*self.waiters]), result, loop)
        except (CancelledError, KeyboardInterrupt, SystemExit):
            self._fail(FetchCancelledError("the fetch that this call waited on was cancelled"))
            raise
        except GeneratorExit:  # its loop is gone, and the waiters with it
            raise
        except BaseException as error:
            self._fail(error)
        finally:
            # A context that the fetcher leaked still points here, so let go of everything.
            self.task = self.loader = self._announced = self._insides = None
            self.sponsors = ()
            self.waiters.clear()
            table, key = self.table, self.key
            table.running.discard(self)
            flights = table.listed.get(key.table, _NO_FLIGHTS)
            if flights.get(key.row) is self:  # and not one that has replaced it
                del flights[key.row]
                if not flights:
                    del table.listed[key.table]

    def _resolve(self, result: Any) -> None:
        for waiter in self.waiters:
            if not waiter.done():
                waiter.set_result(result)

    def _fail(self, error: BaseException) -> None:
        for waiter in self.waiters:
            if not waiter.done():
                waiter.set_exception(error)


class _Pause:
    """Suspends a coroutine once, at a third of a generator's cost."""

    __await__: Any = (None,).__iter__


_PAUSE = _Pause()


class FlightTable:
    """The flights of one session on one event loop."""

    __slots__ = ("listed", "loop", "running")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.listed: dict[Hashable, dict[Key, Flight]] = {}
        self.running: set[Flight] = set()

    def find(self, key: CacheKey) -> Flight | None:
        flight = self.listed.get(key.table, _NO_FLIGHTS).get(key.row)
        return None if flight is None or flight.void else flight

    def start(self, key: CacheKey, loader: Any, work: Work, listed: bool = True) -> Flight:
        flight = Flight(self, key, loader, listed)
        flight.start(work)
        return flight

    def abort_all(self) -> list[Task[None]]:
        tasks = [flight.task for flight in self.running if flight.task is not None]
        for flight in list(self.running):
            flight.abort(SessionClosedError("the session closed while this call was waiting"))
        return tasks


class Flights:
    """A set of flight tables, one for each event loop that uses it."""

    def __init__(self) -> None:
        self.tables: dict[asyncio.AbstractEventLoop, FlightTable] = {}

    def here(self) -> FlightTable:
        loop = get_running_loop()
        table = self.tables.get(loop)
        if table is None:
            for old in self.tables.copy():
                if old.is_closed():
                    self.tables.pop(old, None)
            table = self.tables[loop] = FlightTable(loop)
        return table

    def runs(self, flight: Flight) -> bool:
        return flight.task is not None and self.tables.get(flight.table.loop) is flight.table

    def listings(self) -> list[dict[Hashable, dict[Key, Flight]]]:
        """Each loop's listed flights. Other threads change them, so copy before iterating."""
        return [table.listed for table in self.tables.copy().values()]

    def void(self, key: CacheKey) -> None:
        for listed in self.listings():
            flights = listed.get(key.table, _NO_FLIGHTS)
            for row in key.rows_in(flights):
                if (flight := flights.get(row)) is not None:
                    flight.void = True

    def void_table(self, table: Hashable) -> None:
        for listed in self.listings():
            for flight in listed.get(table, _NO_FLIGHTS).copy().values():
                flight.void = True

    def abort(self) -> set[Task[None]]:
        """Fail all waiters and cancel all flights. Returns the tasks to await on this loop."""
        here = self.here()
        for table in self.tables.copy().values():
            if table is not here:
                with suppress(RuntimeError):  # that loop has closed
                    table.loop.call_soon_threadsafe(table.abort_all)
        return {task for task in here.abort_all() if task is not asyncio.current_task()}
