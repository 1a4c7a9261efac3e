"""Finding, checking, creating and upgrading an SQLite store's file."""

import os
import shlex
import sqlite3
from pathlib import Path
from urllib.parse import parse_qsl

from fetchcache.errors import StoreError
from fetchcache.stores.protocol import FORMAT

_APPLICATION_ID = int.from_bytes(b"FeCa")
_DEFAULT_MAX_BYTES = 1024**3
_LEAST_MAX_BYTES = 1024**2
_SCHEMA = f"""
CREATE TABLE entries (
    grp TEXT NOT NULL, member TEXT NOT NULL, session TEXT NOT NULL, expires REAL NOT NULL,
    value BLOB NOT NULL, UNIQUE (grp, member));
CREATE INDEX entries_by_expiry ON entries (expires);
CREATE TABLE leases (
    grp TEXT NOT NULL, member TEXT NOT NULL, session TEXT NOT NULL, expires REAL NOT NULL,
    token TEXT NOT NULL, state TEXT NOT NULL, note TEXT NOT NULL, PRIMARY KEY (grp, member))
    WITHOUT ROWID;
CREATE TABLE changes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, session TEXT NOT NULL, expires REAL NOT NULL,
    change TEXT NOT NULL);
CREATE INDEX changes_by_expiry ON changes (expires);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = 1
"""
# Values say their own format, so no entry is rewritten.
_UPGRADE = f"""
CREATE TABLE marks (
    session TEXT NOT NULL, grp TEXT NOT NULL, expires REAL NOT NULL, moment REAL NOT NULL,
    made REAL NOT NULL, UNIQUE (session, grp));
CREATE INDEX marks_by_expiry ON marks (expires);
CREATE TABLE turns (name TEXT PRIMARY KEY, next REAL NOT NULL, until REAL NOT NULL) WITHOUT ROWID;
CREATE TABLE format_1 AS SELECT max(expires) AS until FROM entries;
PRAGMA user_version = {FORMAT}
"""
_CHECKPOINT_BYTES = 4 * 1024**2


def parse(url: str) -> tuple[Path, int | None]:
    """The file, and its size cap if the URL names one."""
    text, _, query = url.partition("://")[2].partition("?")
    if not text.startswith("/") or text.endswith("/") or text == "/:memory:":
        raise ValueError("an SQLite store is a file: sqlite:///cache.db or sqlite:////abs/cache.db")
    settings = dict(parse_qsl(query, keep_blank_values=True))
    is_named = "max_bytes" in settings
    cap = settings.pop("max_bytes", str(_DEFAULT_MAX_BYTES))
    if settings or not cap.isdecimal() or int(cap) < _LEAST_MAX_BYTES:
        raise ValueError(f"an SQLite store's only option is max_bytes, {_LEAST_MAX_BYTES} or more")
    # People write both sqlite:///data/x.db and sqlite:////data/x.db for /data/x.db.
    path, rooted = Path(text[1:]).expanduser().absolute(), Path(text)
    if "/" in text[1:] and rooted.parent.is_dir():
        if not path.parent.is_dir():
            path = rooted
        elif not path.parent.samefile(rooted.parent):
            raise ValueError(
                f"the store could be {path} or {rooted}: write sqlite:///{path} or sqlite:///{rooted}"
            )
    return path, int(cap) if is_named else None


def wal_is_safe(version: tuple[int, ...]) -> bool:
    """Other versions can corrupt a WAL that two processes write and checkpoint at once."""
    return any(
        fixed <= version < until
        for fixed, until in [((3, 44, 6), (3, 45)), ((3, 50, 7), (3, 51)), ((3, 51, 3), (4,))]
    )


def code_of(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_busy(error: sqlite3.Error) -> bool:
    return code_of(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)


def is_damage(error: BaseException) -> bool:
    return code_of(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class DamagedFile(StoreError):
    """The file is a fetchcache store, but SQLite can't read it."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"the store {path} is damaged. To start afresh, delete the file or run:"
            f" fetchcache store clear {shlex.quote(f'sqlite:///{path}')}"
        )
        self.path = path

    def empty(self) -> None:
        """Cut it to nothing, which keeps its mode and any links to it."""
        for ending in ("-journal", "-wal", "-shm"):
            Path(f"{self.path.resolve()}{ending}").unlink(missing_ok=True)
        os.truncate(self.path, 0)


class File:
    """An open store. Its journal mode is chosen when it is made, and never changed.

    A change would need every other worker to close it, and they would want to change it back.
    """

    def __init__(self, path: Path, max_bytes: int | None) -> None:
        self._path = path
        self._named_cap = max_bytes
        self._applied_cap = 0
        self.max_bytes = max_bytes or _DEFAULT_MAX_BYTES
        self._guard: sqlite3.Connection | None = None
        self._checkpoints_by_hand = False
        self.is_upgraded = False
        _create(path)
        database = None
        try:
            self.database = database = _connect(path)
            self._prepare()
        except BaseException as error:
            if database is not None:
                database.close()
            if is_damage(error) and _has_our_header(path):
                raise DamagedFile(path) from None
            if isinstance(error, sqlite3.Error) and not is_busy(error):
                raise StoreError(f"can't open the store {path}: {error}") from None
            raise

    def _prepare(self) -> None:
        database, is_safe = self.database, wal_is_safe(sqlite3.sqlite_version_info)
        if not self.format():
            database.execute("PRAGMA page_size = 16384")  # a page of the web takes fewer reads
            database.execute("PRAGMA auto_vacuum = FULL")
            if is_safe:
                database.execute("PRAGMA journal_mode = WAL")
            self.upgrade()
        database.execute("PRAGMA synchronous = NORMAL")
        if not is_safe:  # a newer SQLite may have made the file, and so chosen WAL
            database.execute("PRAGMA wal_autocheckpoint = 0")
            database.execute(f"PRAGMA journal_size_limit = {_CHECKPOINT_BYTES}")
            (mode,) = database.execute("PRAGMA journal_mode").fetchone()
            self._checkpoints_by_hand = mode == "wal"

    def format(self) -> int:
        """0 if the file is empty. Raises unless it is that, or ours."""
        application, version, tables = self.database.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if (application, version, tables) != (0, 0, 0) and application != _APPLICATION_ID:
            raise StoreError(f"{self._path} is a database, but not a fetchcache store")
        if version > FORMAT:
            raise StoreError(
                f"{self._path} has format {version}, newer than {FORMAT}: upgrade fetchcache"
            )
        return int(version)

    def upgrade(self) -> None:
        """Make it ready to be written to. It is one transaction, so a kill loses nothing."""
        database = self.database
        if self.format() < FORMAT:
            database.execute("BEGIN EXCLUSIVE")
            with database:
                for script in (_SCHEMA, _UPGRADE)[self.format() :]:  # another may have been first
                    for statement in script.split(";"):
                        database.execute(statement)
        if (named := self._named_cap) and self._noted_cap() != max(named, _DEFAULT_MAX_BYTES):
            database.execute("BEGIN EXCLUSIVE")
            with database:
                database.execute("CREATE TABLE IF NOT EXISTS cap (bytes INTEGER NOT NULL)")
                database.execute(
                    "REPLACE INTO cap (rowid, bytes) VALUES (1, ?)", [min(named, 2**62)]
                )
        self.is_upgraded = True

    def _noted_cap(self) -> int:
        """The default, unless the last URL that named a cap raised it."""
        read = self.database.execute
        if not read("SELECT 1 FROM sqlite_master WHERE name = 'cap'").fetchall():
            return _DEFAULT_MAX_BYTES
        return max(int(read("SELECT bytes FROM cap").fetchall()[0][0]), _DEFAULT_MAX_BYTES)

    def follow_cap(self) -> None:
        """Before a write. A worker that took the default would evict most of a larger archive."""
        cap = self._named_cap or self._noted_cap()
        if cap != self._applied_cap:
            (page_size,) = self.database.execute("PRAGMA page_size").fetchone()
            self.database.execute(f"PRAGMA max_page_count = {cap // page_size}")
            self.max_bytes = self._applied_cap = cap

    def checkpoint(self) -> None:
        """Keep the WAL short, where SQLite can't be left to.

        The WAL-reset bug needs a commit during a checkpoint, so a second connection holds the
        write lock throughout.
        """
        if not self._checkpoints_by_hand:
            return
        if os.path.getsize(f"{self._path.resolve()}-wal") > _CHECKPOINT_BYTES:
            self._guard = self._guard or _connect(self._path)
            self._guard.execute("BEGIN IMMEDIATE")
            with self._guard:
                self.database.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def close(self) -> None:
        if self._guard is not None:
            self._guard.close()
        self.database.close()


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=0.02, isolation_level=None)


def _create(path: Path) -> None:
    try:
        # Made here because SQLite would let others read it. Its journals take the same mode.
        # An existing file isn't opened: closing it would drop this process's locks on it.
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        pass
    except OSError as error:
        raise StoreError(f"can't create the store {path}: {error.strerror}") from None


def _has_our_header(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(72)
    return header.startswith(b"SQLite format 3") and int.from_bytes(header[68:]) == _APPLICATION_ID
