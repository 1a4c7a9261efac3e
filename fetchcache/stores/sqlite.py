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
from fetchcache.stores.protocol import Backend, Operation
from fetchcache.stores.sqlite_file import DamagedFile, File
from fetchcache.stores.sqlite_tables import NeedsWriteLock, Tables
from fetchcache.support import clock

T = TypeVar("T")

LOCK_WAIT = 2.5
_TRANSACTION_SECONDS = 0.1  # after which the other workers get their turn
_TIDY_SECONDS = 30.0


def factory(url: str) -> Callable[[str], Backend]:
    return partial(SqliteBackend, *sqlite_file.parse(url))


class SqliteBackend:
    """A `Backend` on one SQLite file."""

    def __init__(self, path: Path, max_bytes: int | None, session: str) -> None:
        self.poll_seconds = (0.005, 0.2)
        self.had_format_1 = True
        self._path = path
        self._max_bytes = max_bytes
        self._session = session
        self._thread = ThreadPoolExecutor(1, "fetchcache-sqlite")
        self._file: File | None = None
        self._tidy_at = 0.0

    async def open(self, create: bool = True) -> None:
        if not create and not self._path.exists():
            raise StoreError(f"there is no store at {self._path}")
        await self._off_loop(partial(self._open, create))

    async def run(self, operations: Sequence[Operation]) -> list[Any]:
        return await self._off_loop(partial(self._run, operations))

    def lacks_room(self, error: Exception) -> bool:
        return sqlite_file.code_of(error) == sqlite3.SQLITE_FULL

    async def listen(self, wake: Callable[[str | None], None]) -> None:
        await asyncio.Event().wait()  # SQLite has no notifications: waiters poll

    async def prune(self) -> int:
        removed, is_done = 0, False
        while not is_done:
            count, is_done = await self._off_loop(partial(self._transaction, Tables.tidy, True))
            removed += count
        return removed

    async def aclose(self) -> None:
        try:
            await self._off_loop(self._close)
        finally:
            self._thread.shutdown(wait=False)

    def _off_loop(self, work: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, self._unlocked, work)

    def _unlocked(self, work: Callable[[], T]) -> T:
        """Retry while another worker holds the lock. SQLite's own backoff lets a waiter starve."""
        deadline = time.monotonic() + LOCK_WAIT
        while True:
            try:
                return work()
            except sqlite3.DatabaseError as error:
                if sqlite_file.is_damage(error):
                    raise DamagedFile(self._path) from None
                if not sqlite_file.is_busy(error) or time.monotonic() > deadline:
                    raise
                time.sleep(random.uniform(0, 0.002))

    def _open(self, create: bool) -> None:
        self._file = self._file or File(self._path, self._max_bytes)
        if create:
            try:
                self._file.upgrade()
            except sqlite3.OperationalError as error:
                if sqlite_file.code_of(error) != sqlite3.SQLITE_READONLY:
                    raise
                raise StoreError(f"can't upgrade the store {self._path}: {error}") from None
        else:
            self._tidy_at = float("inf")
        self.had_format_1 = self._transaction(Tables.has_format_1, writing=False)

    def _close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _transaction(self, work: Callable[[Tables], T], writing: bool) -> T:
        file = self._file
        assert file is not None
        if writing:
            if not file.is_upgraded:
                file.upgrade()
            file.checkpoint()
        # EXCLUSIVE: with a rollback journal, a reader could otherwise make the commit fail.
        file.database.execute("BEGIN EXCLUSIVE" if writing else "BEGIN")
        with file.database:
            if writing:
                file.follow_cap()
            return work(Tables(file, self._session, file.max_bytes, writing))

    def _run(self, operations: Sequence[Operation]) -> list[Any]:
        try:
            return self._transaction(partial(self._apply_all, operations), writing=False)
        except NeedsWriteLock:
            return self._transaction(partial(self._apply_all, operations), writing=True)

    def _apply_all(self, operations: Sequence[Operation], tables: Tables) -> list[Any]:
        if tables.writing and clock.monotonic() >= self._tidy_at and tables.tidy()[1]:
            self._tidy_at = clock.monotonic() + _TIDY_SECONDS
        results: list[Any] = []
        deadline = time.monotonic() + _TRANSACTION_SECONDS
        for operation in operations:
            results.append(tables.apply(operation))
            if time.monotonic() > deadline:
                break
        return results
