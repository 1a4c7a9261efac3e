"""Each operation as SQL."""

import os
from collections.abc import Callable
from typing import Any

from fetchcache.stores import protocol
from fetchcache.stores.protocol import (
    ANY_VALUE,
    CHANGES_KEPT,
    CHANGES_SECONDS,
    FORMAT,
    LAPSED_SECONDS,
    OPEN_SECONDS,
    Busy,
    Changes,
    Claim,
    Drop,
    Fill,
    Filled,
    Found,
    Gap,
    Glimpse,
    Granted,
    Kind,
    Log,
    Mark,
    Marked,
    Operation,
    Peek,
    Place,
    Read,
    ReadMark,
    Release,
    Remove,
    Renew,
    Scan,
    Turn,
    change_of,
    tag_of,
)
from fetchcache.stores.sqlite_file import File
from fetchcache.support import clock

_PAGE = 500
_AT = "grp = ? AND member = ?"
_OWN = f"{_AT} AND token = ?"
_USED = (
    "SELECT (page_count - freelist_count) * page_size"
    " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
)


class NeedsWriteLock(Exception):
    """A transaction that began as a reader has something to write."""


class Tables:
    """A store's tables, for the length of one transaction."""

    def __init__(self, file: File, session: str, max_bytes: int, writing: bool) -> None:
        self.writing = writing
        self._file = file
        self._execute = file.database.execute
        self._session = session
        self._max_bytes = max_bytes
        # A row of the log is about 200 bytes, and it gets a twentieth of the cap at most.
        self._changes_kept = min(10 * CHANGES_KEPT, max_bytes // 4_000)

    def apply(self, operation: Operation) -> Any:
        result = _HANDLERS[type(operation)](self, operation, clock.wall())
        if change := change_of(operation):
            sql = "INSERT INTO changes (session, expires, change) VALUES (?, ?, ?)"
            self._write(sql, self._session, clock.wall() + CHANGES_SECONDS, change)
            self._write(
                "DELETE FROM changes WHERE id <= last_insert_rowid() - ?", self._changes_kept
            )
        return result

    def has_format_1(self) -> bool:
        return self._is_format_1() or bool(self._read("SELECT until FROM format_1")[0][0])

    def _is_format_1(self) -> bool:
        return not self._file.is_upgraded and self._file.format() < FORMAT

    def _read(self, sql: str, *values: object) -> list[Any]:
        return self._execute(sql, values).fetchall()

    def _write(self, sql: str, *values: object) -> int:
        if not self.writing:
            raise NeedsWriteLock
        return self._execute(sql, values).rowcount

    def read(self, operation: Read | Claim, now: float) -> Found | None:
        since = -1.0 if type(operation) is Read and operation.expired else now
        sql = f"SELECT value, expires FROM entries WHERE {_AT} AND expires > ?"
        rows = self._read(sql, *operation.address, since)
        return Found(rows[0][0], rows[0][1] - now) if rows and type(rows[0][0]) is bytes else None

    def claim(self, claim: Claim, now: float) -> Found | Granted | Busy:
        address, token, reject = claim
        if reject != ANY_VALUE:
            found = self.read(claim, now)
            if found is not None and not (reject and tag_of(found.data) == reject):
                return found
            sql = f"SELECT token, state, note FROM leases WHERE {_AT} AND expires > ?"
            for holder, state, note in self._read(sql, *address, now):
                if holder == token or state == "open":
                    self.renew(Renew(address, holder), now)
                    return Granted(holder)
                if state != "waited":
                    self._write(f"UPDATE leases SET state = 'waited' WHERE {_AT}", *address)
                return Busy(holder, note)
        sql = "INSERT OR REPLACE INTO leases VALUES (?, ?, ?, ?, ?, 'held', '')"
        self._write(sql, *address, self._session, now + protocol.LEASE_SECONDS, token)
        return Granted(token)

    def renew(self, renew: Renew, now: float) -> bool:
        sql = f"UPDATE leases SET expires = ?, note = ? WHERE {_OWN}"
        expires = now + protocol.LEASE_SECONDS
        return bool(self._write(sql, expires, renew.note, *renew.address, renew.token))

    def release(self, release: Release, now: float) -> None:
        address, token, open = release
        sql = f"UPDATE leases SET state = 'open', expires = ? WHERE {_OWN} AND state != 'held'"
        if not (open and self._write(sql, now + OPEN_SECONDS, *address, token)):
            self._write(f"DELETE FROM leases WHERE {_OWN}", *address, token)

    def fill(self, fill: Fill, now: float) -> Filled:
        address, token, data = fill[:3]
        if not self._read(f"SELECT 1 FROM leases WHERE {_OWN}", *address, token):
            return Filled.VOID
        fits = len(data) <= self._max_bytes // 4  # a larger one would flush too much
        self.release(Release(address, token, not fits), now)
        # The row keeps its number, so that a listing under way doesn't meet it twice.
        old = self._read(f"SELECT rowid FROM entries WHERE {_AT}", *address)
        if old:
            self._write("DELETE FROM entries WHERE rowid = ?", *old[0])
        if not fits:
            return Filled.TOO_LARGE
        evicted = self._make_room(len(data), now)
        sql = (
            "INSERT INTO entries (rowid, grp, member, session, expires, value) VALUES (?,?,?,?,?,?)"
        )
        self._write(sql, old[0][0] if old else None, *address, self._session, now + fill.life, data)
        return Filled.MADE_ROOM if evicted else Filled.WRITTEN

    def drop(self, drop: Drop, now: float) -> None:
        for table in ("entries", "leases"):
            self._write(f"DELETE FROM {table} WHERE grp = ? AND ? IN ('', member)", *drop.address)

    def mark(self, mark: Mark, now: float) -> None:
        sql = (
            "INSERT INTO marks VALUES (?, ?, ?, ?, ?) ON CONFLICT (session, grp) DO UPDATE SET"
            " expires = max(expires, excluded.expires), moment = max(moment, excluded.moment)"
        )
        self._write(
            sql, mark.session or self._session, mark.name, now + mark.life, mark.moment, now
        )
        self._make_room(0, now)

    def read_mark(self, wanted: ReadMark, now: float) -> Marked | None:
        if self._is_format_1():
            return None
        sql = "SELECT moment, ? - made FROM marks WHERE session = ? AND grp = ?"
        rows = self._read(sql, now, wanted.session or self._session, wanted.name)
        return Marked(*rows[0]) if rows else None

    def turn(self, turn: Turn, now: float) -> tuple[float, float, float]:
        sql = "SELECT next, until FROM turns WHERE name = ?"
        rows = [] if self._is_format_1() else self._read(sql, turn.name)
        booked, until = rows[0] if rows else (now, now)
        booked, until = max(booked, now), max(until, now + turn.pause)
        books = until == now and turn.interval > 0
        if books or turn.pause > 0:
            following = booked + turn.interval if books else booked
            self._write(
                "INSERT OR REPLACE INTO turns VALUES (?, ?, ?)", turn.name, following, until
            )
        return booked - now if books else 0.0, until - now, now

    def changes(self, changes: Changes, now: float) -> tuple[str, list[str] | Gap]:
        """A cursor is a row's id and its time, since a file that was rolled back reuses ids."""
        ((oldest, latest),) = self._read(
            "SELECT (SELECT min(id) FROM changes),"
            " coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'changes'), 0)"
        )
        cursor = self._cursor_at(latest) or f"{latest} -"
        if changes.cursor is None:
            return cursor, []
        place = int(changes.cursor.split()[0])
        if place > latest or self._cursor_at(place) not in (None, changes.cursor):
            return cursor, Gap.GONE
        if place < latest and (oldest is None or oldest > place + 1):
            is_full = oldest is not None and latest - oldest + 1 >= self._changes_kept
            return cursor, Gap.OVERRUN if is_full else Gap.GONE
        sql = "SELECT change FROM changes WHERE id > ? AND session IN ('', ?)"
        return cursor, [change for (change,) in self._read(sql, place, self._session)]

    def _cursor_at(self, id: int) -> str | None:
        rows = self._read("SELECT expires FROM changes WHERE id = ?", id)
        return f"{id} {rows[0][0]!r}" if rows else None

    def scan(self, scan: Scan, now: float) -> tuple[str | None, list[Place]]:
        if scan.kind is Kind.LEASES:  # in the order of their key, as they have no row numbers
            after = (scan.cursor or " ").split(" ")
            sql = "SELECT session, grp, member FROM leases WHERE (grp, member) > (?, ?)"
            rows = self._read(f"{sql} ORDER BY grp, member LIMIT {_PAGE}", *after)
            cursor = " ".join(rows[-1][1:]) if len(rows) == _PAGE else None
        elif scan.kind is Kind.MARKS and self._is_format_1():
            return None, []
        else:  # up to the last row at the start, or a reader who also writes would never end
            table, member = ("entries", "member") if scan.kind is Kind.VALUES else ("marks", "''")
            start = (
                scan.cursor
                or self._read(f"SELECT '0 ' || coalesce(max(rowid), 0) FROM {table}")[0][0]
            )
            first, last = map(int, start.split())
            sql = (
                f"SELECT session, grp, {member}, rowid FROM {table} WHERE rowid > ? AND rowid <= ?"
            )
            rows = self._read(f"{sql} ORDER BY rowid LIMIT {_PAGE}", first, last)
            cursor = f"{rows[-1][3]} {last}" if len(rows) == _PAGE else None
        return cursor, [Place(*row[:3]) for row in rows if self._session in ("", row[0])]

    def peek(self, peek: Peek, now: float) -> list[Glimpse | None]:
        look = self._peek_lease if peek.kind is Kind.LEASES else self._peek_value
        return [look(place, peek.length, now) for place in peek.places]

    def _peek_lease(self, place: Place, length: int, now: float) -> Glimpse | None:
        rows = self._read(f"SELECT token, expires FROM leases WHERE {_AT}", *place[1:])
        return Glimpse(rows[0][0].encode(), 0, rows[0][1] - now) if rows else None

    def _peek_value(self, place: Place, length: int, now: float) -> Glimpse | None:
        sql = (
            f"SELECT rowid, expires FROM entries WHERE {_AT} AND typeof(value) IN ('blob', 'text')"
        )
        for row, expires in self._read(sql, *place[1:]):
            # SQL's substr would load the whole value first.
            with self._file.database.blobopen("entries", "value", row, readonly=True) as value:
                return Glimpse(value.read(length), len(value), expires - now)
        return None

    def remove(self, remove: Remove, now: float) -> int:
        if remove.kind is Kind.MARKS:
            sql = "DELETE FROM marks WHERE session = ? AND grp = ?"
            return sum(self._write(sql, *place[:2]) for place in remove.places)
        sql = f"DELETE FROM {'entries' if remove.kind is Kind.VALUES else 'leases'} WHERE {_AT}"
        return sum(self._write(sql, *place[1:]) for place in remove.places)

    def tidy(self) -> tuple[int, bool]:
        """Remove some of what has expired: how many entries that was, and whether it was all."""
        now = clock.wall()
        self._write("DELETE FROM leases WHERE expires <= ?", now - LAPSED_SECONDS)
        self._write("DELETE FROM changes WHERE expires <= ?", now)
        self._write("DELETE FROM turns WHERE max(next, until) <= ?", now)
        removed = self._delete_first("entries", now, _PAGE)
        # Marks last: an offline session reads expired entries, and they must still be ruled out.
        return removed, removed < _PAGE and self._delete_first("marks", now, _PAGE) < _PAGE

    def _delete_first(self, table: str, until: float, most: int) -> int:
        rows = f"SELECT rowid FROM {table} WHERE expires <= ? ORDER BY expires LIMIT {most}"
        return self._write(f"DELETE FROM {table} WHERE rowid IN ({rows})", until)

    def _make_room(self, size: int, now: float) -> bool:
        """Keep a tenth of the cap spare for the other tables. Whether that cost a live entry."""
        evicted = False
        while self._read(_USED)[0][0] + size > self._max_bytes * 0.9:
            if (victim := self._victim(now)) is not None:
                self._write("DELETE FROM entries WHERE rowid = ?", victim[0])
                evicted = evicted or victim[1] > now
            elif not self._delete_first("marks", float("inf"), _PAGE):
                break
        return evicted

    def _victim(self, now: float) -> tuple[int, float] | None:
        """The entry that expires first, unless it is this session's and live: then a random one.

        A job that resumes asks for its oldest entries first. If each refetch evicted the oldest
        one left, that would be the very next that it needs.
        """
        columns = "SELECT rowid, expires, session FROM entries"
        rows = self._read(f"{columns} ORDER BY expires LIMIT 1")
        if rows and rows[0][1] > now and rows[0][2] == self._session:
            near = self._read(
                f"{columns} WHERE grp >= ? ORDER BY grp LIMIT 8", os.urandom(16).hex()
            )
            rows = [row for row in near if row[2] == self._session] or rows
        return rows[0][:2] if rows else None


_HANDLERS: dict[type, Callable[[Tables, Any, float], Any]] = {
    Read: Tables.read,
    Claim: Tables.claim,
    Renew: Tables.renew,
    Release: Tables.release,
    Fill: Tables.fill,
    Drop: Tables.drop,
    Mark: Tables.mark,
    ReadMark: Tables.read_mark,
    Turn: Tables.turn,
    Log: lambda tables, operation, now: None,  # `apply` logs any operation's change
    Changes: Tables.changes,
    Scan: Tables.scan,
    Peek: Tables.peek,
    Remove: Tables.remove,
}
