"""Coalescing: one task per key, one future per waiter, no lock.

Nothing here awaits between looking a key up and listing its flight, so two callers on one loop
can't both start it. Each event loop has its own table; another thread only ever sets `void`.
"""

from __future__ import annotations

import asyncio
from asyncio import Future, Task, get_running_loop
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from fetchcache.errors import FetchCancelledError, SessionClosedError
from fetchcache.keys.plain import Key

# The flight that this code runs in. Tasks that a fetcher starts inherit it.
current_flight: ContextVar[Flight | None] = ContextVar("fetchcache.flight", default=None)

_NO_FLIGHTS: dict[Key, Flight] = {}


class Flight:
    """One running fetch. A `void` one still answers its waiters, but takes no new ones."""

    __slots__ = ("args", "key", "namespace", "source", "table", "task", "void", "waiters")

    def __init__(
        self, table: FlightTable, namespace: Hashable, key: Key, source: Any, args: Any
    ) -> None:
        self.table = table
        self.namespace = namespace
        self.key = key
        self.source = source
        self.args = args
        self.void = False
        self.task: Task[None] | None = None  # None again once it has ended
        # Each waiter's future, and the flight that the waiter itself runs in.
        self.waiters: dict[Future[Any], Flight | None] = {}

    def join(self) -> Future[Any]:
        """Take a seat. Await it for the result, and `leave` it on cancellation."""
        seat: Future[Any] = Future(loop=self.table.loop)
        self.waiters[seat] = current_flight.get()
        return seat

    def leave(self, seat: Future[Any]) -> None:
        """Give a seat up. The last one out cancels the flight, which no newcomer can then join."""
        self.waiters.pop(seat, None)
        if not self.waiters and self.task is not None:
            self.void = True
            self.task.cancel()

    def detach(self) -> None:
        """Keep going with no waiter: a seat that nobody awaits or leaves."""
        seat: Future[None] = Future(loop=self.table.loop)
        seat.set_result(None)
        self.waiters[seat] = None

    def announce(self, result: Any) -> None:
        """Wake the waiters. They keep their seats, so this may come before the end."""
        for seat in self.waiters:
            if not seat.done():
                seat.set_result(result)

    def abort(self, error: BaseException) -> None:
        self.void = True
        self._fail(error)
        if self.task is not None:
            self.task.cancel()

    def _fail(self, error: BaseException) -> None:
        for seat in self.waiters:
            if not seat.done():
                seat.set_exception(error)

    def upstream(self) -> set[Flight]:
        """This flight and all that wait on it, directly or not. Joining one would deadlock."""
        found = {self}
        stack = [self]
        while stack:
            for seat, waiter in list(stack.pop().waiters.items()):
                if waiter is not None and waiter not in found and not seat.done():
                    found.add(waiter)
                    stack.append(waiter)
        return found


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

    def find(self, namespace: Hashable, key: Key) -> Flight | None:
        flight = self.listed.get(namespace, _NO_FLIGHTS).get(key)
        return None if flight is None or flight.void else flight

    def start(
        self,
        namespace: Hashable,
        key: Key,
        source: Any,
        args: Any,
        work: Callable[[Flight], Awaitable[Any]],
        listed: bool = True,
    ) -> Flight:
        """Run `work(flight)` in a task, in a copy of the caller's context."""
        flight = Flight(self, namespace, key, source, args)
        if not listed:
            flight.void = True
        elif namespace in self.listed:
            self.listed[namespace][key] = flight
        else:
            self.listed[namespace] = {key: flight}
        self.running.add(flight)
        run = self._run(flight, work)
        # Step into its `try`: a task that is cancelled before its first step would otherwise
        # skip the clean-up, and a done-callback would cost every miss a turn of the loop.
        run.send(None)
        flight.task = Task(run, loop=self.loop, name="fetchcache flight")
        return flight

    async def _run(self, flight: Flight, work: Callable[[Flight], Awaitable[Any]]) -> None:
        try:
            await _PAUSE
            current_flight.set(flight)
            flight.announce(await work(flight))
        except (asyncio.CancelledError, KeyboardInterrupt, SystemExit):
            flight._fail(FetchCancelledError("the fetch that this call waited on was cancelled"))
            raise
        except GeneratorExit:  # its loop is gone, and the waiters with it
            raise
        except BaseException as error:
            flight._fail(error)
        finally:
            # A context that the fetcher leaked still points here, so let go of everything.
            flight.task = flight.args = flight.source = None
            flight.waiters.clear()
            self.running.discard(flight)
            flights = self.listed.get(flight.namespace, _NO_FLIGHTS)
            if flights.get(flight.key) is flight:
                del flights[flight.key]
                if not flights:
                    del self.listed[flight.namespace]

    def abort_all(self) -> list[Task[None]]:
        tasks = [flight.task for flight in self.running if flight.task is not None]
        for flight in list(self.running):
            flight.abort(SessionClosedError("the session closed while this call was waiting"))
        return tasks


class Flights:
    """A session's flight tables, one for each event loop that uses it."""

    def __init__(self) -> None:
        self.tables: dict[asyncio.AbstractEventLoop, FlightTable] = {}

    def here(self) -> FlightTable:
        loop = get_running_loop()
        table = self.tables.get(loop)
        if table is None:
            for old in list(self.tables):
                if old.is_closed():
                    self.tables.pop(old, None)
            table = self.tables[loop] = FlightTable(loop)
        return table

    def runs(self, flight: Flight) -> bool:
        return flight.task is not None and self.tables.get(flight.table.loop) is flight.table

    def void(self, namespace: Hashable, key: Key | None = None) -> None:
        """Void the flight of one key, or those of a whole namespace."""
        for table in list(self.tables.values()):
            flights = table.listed.get(namespace, _NO_FLIGHTS)
            for flight in list(flights.values()) if key is None else [flights.get(key)]:
                if flight is not None:
                    flight.void = True

    def void_all(self) -> None:
        for table in list(self.tables.values()):
            for namespace in list(table.listed):
                self.void(namespace)

    async def aclose(self) -> None:
        """Fail all waiters and cancel all flights, then wait for those on this loop to end."""
        here = self.here()
        for table in list(self.tables.values()):
            if table is not here:
                with suppress(RuntimeError):  # that loop has closed
                    table.loop.call_soon_threadsafe(table.abort_all)
        if tasks := set(here.abort_all()) - {asyncio.current_task()}:
            await asyncio.wait(tasks)
