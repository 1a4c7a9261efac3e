"""The store for one machine. A batch is one transaction, on a thread of its own."""

import asyncio
import random
import sqlite3
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from fetchcache.errors import StoreError
from fetchcache.stores import sqlite_file
from fetchcache.stores.protocol import (
    ANY_VALUE,
    CHANGES_KEPT,
    CHANGES_SECONDS,
    LEASE_SECONDS,
    OPEN_SECONDS,
    Address,
    Backend,
    Busy,
    Changes,
    Claim,
    Clear,
    Drop,
    Fill,
    Found,
    Granted,
    Operation,
    Read,
    Release,
    Renew,
    Usage,
    tag_of,
)
from fetchcache.support import clock

T = TypeVar("T")

_LOCK_WAIT = 2.5
_TRANSACTION_SECONDS = 0.1  # after which the other workers get their turn
_TIDY_SECONDS = 30.0
_ROWS_AT_ONCE = 500
_AT = "grp = ? AND member = ?"
_HELD = f"{_AT} AND token = ? AND expires > ?"
_MINE = "?1 IN ('', session)"


def factory(url: str) -> Callable[[str], Backend]:
    return partial(SqliteBackend, *sqlite_file.parse(url))


class _NeedsWriteLock(Exception):
    """A batch that began as a reader has something to write."""


class SqliteBackend:
    """A `Backend` on one SQLite file."""

    poll_seconds = (0.005, 0.2)

    def __init__(self, path: Path, max_bytes: int, session: str) -> None:
        self._path = path
        self._max_bytes = max_bytes
        self._session = session
        self._thread = ThreadPoolExecutor(1, "fetchcache-sqlite")
        self._database: sqlite3.Connection | None = None
        self._writing = False
        self._tidy_at = 0.0

    async def open(self, create: bool = True) -> None:
        if not create and not self._path.exists():
            raise StoreError(f"there is no store at {self._path}")
        await self._off_loop(self._connect)

    async def run(self, operations: Sequence[Operation]) -> list[Any]:
        return await self._off_loop(partial(self._run, operations))

    async def listen(self, wake: Callable[[str | None], None]) -> None:
        await asyncio.Event().wait()  # SQLite has no notifications: waiters poll

    async def usage(self) -> Usage:
        def count() -> Usage:
            live, values = f"WHERE {_MINE} AND expires > ?2", (self._session, clock.wall())
            columns = "count(DISTINCT session), count(*), coalesce(sum(length(value)), 0)"
            entries = self._read(f"SELECT {columns} FROM entries {live}", *values)[0]
            return Usage(*entries, *self._read(f"SELECT count(*) FROM leases {live}", *values)[0])

        return await self._off_loop(count)

    async def prune(self) -> int:
        removed = 0
        while count := await self._off_loop(partial(self._transaction, self._tidy, True)):
            removed += count
        return removed

    async def aclose(self) -> None:
        try:
            await self._off_loop(self._disconnect)
        finally:
            self._thread.shutdown(wait=False)

    async def _off_loop(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, _unlocked, work)

    def _connect(self) -> sqlite3.Connection:
        if self._database is None:
            self._database = sqlite_file.connect(self._path, self._max_bytes)
        return self._database

    def _disconnect(self) -> None:
        if self._database is not None:
            self._database.close()

    def _read(self, sql: str, *values: object) -> list[Any]:
        return self._connect().execute(sql, values).fetchall()

    def _write(self, sql: str, *values: object) -> int:
        if not self._writing:
            raise _NeedsWriteLock
        return self._connect().execute(sql, values).rowcount

    def _transaction(self, work: Callable[[], T], writing: bool) -> T:
        database = self._connect()
        self._writing = writing
        # EXCLUSIVE: with a rollback journal, a reader could otherwise make the commit fail.
        database.execute("BEGIN EXCLUSIVE" if writing else "BEGIN")
        with database:
            return work()

    def _run(self, operations: Sequence[Operation]) -> list[Any]:
        try:
            return self._transaction(partial(self._apply_all, operations), writing=False)
        except _NeedsWriteLock:
            return self._transaction(partial(self._apply_all, operations), writing=True)

    def _apply_all(self, operations: Sequence[Operation]) -> list[Any]:
        if self._writing and clock.monotonic() >= self._tidy_at and self._tidy() < _ROWS_AT_ONCE:
            self._tidy_at = clock.monotonic() + _TIDY_SECONDS
        results: list[Any] = []
        deadline = time.monotonic() + _TRANSACTION_SECONDS
        for operation in operations:
            if isinstance(operation, Clear) and self._clear_some():
                break
            results.append(self._apply(operation, clock.wall()))
            if time.monotonic() > deadline:
                break
        return results

    def _apply(self, operation: Operation, now: float) -> Any:
        match operation:
            case Claim(address, token, reject):
                found = None if reject == ANY_VALUE else self._value(address, now)
                if found is not None and not (reject and tag_of(found.data) == reject):
                    return found
                return self._lease(address, token, reject == ANY_VALUE, now)
            case Read(address):
                return self._value(address, now)
            case Renew(address, token, note):
                sql = f"UPDATE leases SET expires = ?, note = ? WHERE {_HELD}"
                return bool(self._write(sql, now + LEASE_SECONDS, note, *address, token, now))
            case Fill():
                return self._fill(operation, now)
            case Release(address, token, open):
                self._release(address, token, open, now)
            case Drop(address, change):
                for table in ("entries", "leases"):
                    self._write(
                        f"DELETE FROM {table} WHERE grp = ? AND ? IN ('', member)", *address
                    )
                self._log(change, now)
            case Clear(change):
                self._log(change, now)
            case Changes(cursor):
                return self._changes(cursor)
        return None

    def _value(self, address: Address, now: float) -> Found | None:
        sql = f"SELECT value, expires FROM entries WHERE {_AT} AND expires > ?"
        rows = self._read(sql, *address, now)
        return Found(rows[0][0], rows[0][1] - now) if rows and type(rows[0][0]) is bytes else None

    def _lease(self, address: Address, token: str, steal: bool, now: float) -> Granted | Busy:
        sql = f"SELECT token, state, note FROM leases WHERE {_AT} AND expires > ?"
        for holder, state, note in [] if steal else self._read(sql, *address, now):
            if holder == token or state == "open":
                self._apply(Renew(address, holder), now)
                return Granted(holder)
            if state != "waited":
                self._write(f"UPDATE leases SET state = 'waited' WHERE {_AT}", *address)
            return Busy(holder, note)
        sql = "INSERT OR REPLACE INTO leases VALUES (?, ?, ?, ?, ?, 'held', '')"
        self._write(sql, *address, self._session, now + LEASE_SECONDS, token)
        return Granted(token)

    def _release(self, address: Address, token: str, open: bool, now: float) -> None:
        sql = f"UPDATE leases SET state = 'open', expires = ? WHERE {_HELD} AND state != 'held'"
        if not (open and self._write(sql, now + OPEN_SECONDS, *address, token, now)):
            self._write(f"DELETE FROM leases WHERE {_HELD}", *address, token, now)

    def _fill(self, fill: Fill, now: float) -> bool:
        if not self._read(f"SELECT 1 FROM leases WHERE {_HELD}", *fill.address, fill.token, now):
            return False
        self._write(f"DELETE FROM entries WHERE {_AT}", *fill.address)
        fits = len(fill.data) <= self._max_bytes // 4  # a larger one would flush too much
        self._release(fill.address, fill.token, not fits, now)
        if fits:
            self._make_room(len(fill.data))
            sql = "INSERT INTO entries VALUES (?, ?, ?, ?, ?)"
            self._write(sql, *fill.address, self._session, now + fill.life, fill.data)
        if fill.change:
            self._log(fill.change, now)
        return True

    def _make_room(self, size: int) -> None:
        """Drop what would expire first, until a tenth of the cap is spare for the other tables."""
        used = (
            "SELECT (page_count - freelist_count) * page_size"
            " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        first = "SELECT rowid FROM entries ORDER BY expires LIMIT 1"
        while self._read(used)[0][0] + size > self._max_bytes * 0.9:
            if not self._write(f"DELETE FROM entries WHERE rowid = ({first})"):
                break

    def _clear_some(self) -> bool:
        """Whether there may be more to clear."""
        self._write(f"DELETE FROM leases WHERE {_MINE}", self._session)
        return self._delete_some(_MINE, self._session) == _ROWS_AT_ONCE

    def _tidy(self) -> int:
        now = clock.wall()
        for table in ("leases", "changes"):
            self._write(f"DELETE FROM {table} WHERE expires <= ?", now)
        return self._delete_some("expires <= ?", now)

    def _delete_some(self, condition: str, value: object) -> int:
        rows = f"SELECT rowid FROM entries WHERE {condition} LIMIT {_ROWS_AT_ONCE}"
        return self._write(f"DELETE FROM entries WHERE rowid IN ({rows})", value)

    def _log(self, change: str, now: float) -> None:
        sql = "INSERT INTO changes (session, expires, change) VALUES (?, ?, ?)"
        self._write(sql, self._session, now + CHANGES_SECONDS, change)
        # A row is about 200 bytes: the log gets a twentieth of the cap at most.
        kept = min(10 * CHANGES_KEPT, self._max_bytes // 4_000)
        self._write("DELETE FROM changes WHERE id <= last_insert_rowid() - ?", kept)

    def _changes(self, cursor: str | None) -> tuple[str, list[str] | None]:
        ((oldest, latest),) = self._read(
            "SELECT (SELECT min(id) FROM changes),"
            " coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'changes'), 0)"
        )
        if cursor is None or int(cursor) == latest:
            return str(latest), []
        if oldest is None or oldest > int(cursor) + 1:
            return str(latest), None
        sql = "SELECT change FROM changes WHERE id > ? AND session IN ('', ?)"
        return str(latest), [change for (change,) in self._read(sql, int(cursor), self._session)]


def _unlocked(work: Callable[[], T]) -> T:
    """Retry while another worker holds the lock. SQLite's own backoff lets a waiter starve."""
    deadline = time.monotonic() + _LOCK_WAIT
    while True:
        try:
            return work()
        except sqlite3.OperationalError as error:
            if not sqlite_file.is_busy(error) or time.monotonic() > deadline:
                raise
            time.sleep(random.uniform(0, 0.002))
