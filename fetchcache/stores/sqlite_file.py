"""Finding, checking and creating an SQLite store's file."""

import os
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
PRAGMA user_version = {FORMAT}
"""


def parse(url: str) -> tuple[Path, int]:
    """The file and its size cap."""
    text, _, query = url.partition("://")[2].partition("?")
    if not text.startswith("/") or text.endswith("/") or text == "/:memory:":
        raise ValueError("an SQLite store is a file: sqlite:///cache.db or sqlite:////abs/cache.db")
    settings = dict(parse_qsl(query, keep_blank_values=True))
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
    return path, int(cap)


def wal_is_safe(version: tuple[int, ...]) -> bool:
    """Other versions can corrupt a WAL that two processes write and checkpoint at once."""
    return any(
        fixed <= version < until
        for fixed, until in [((3, 44, 6), (3, 45)), ((3, 50, 7), (3, 51)), ((3, 51, 3), (4,))]
    )


def is_busy(error: sqlite3.Error) -> bool:
    return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)


def connect(path: Path, max_bytes: int) -> sqlite3.Connection:
    try:
        # Made here because SQLite would let others read it. Its journals take the same mode.
        # An existing file isn't opened: closing it would drop this process's locks on it.
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        pass
    except OSError as error:
        raise StoreError(f"can't create the store {path}: {error.strerror}") from None
    database = None
    try:
        database = sqlite3.connect(path, timeout=0.02, isolation_level=None)
        _prepare(database, path, max_bytes)
        return database
    except BaseException as error:
        if database is not None:
            database.close()
        if isinstance(error, sqlite3.Error) and not is_busy(error):
            raise StoreError(f"can't open the store {path}: {error}") from None
        raise


def _prepare(database: sqlite3.Connection, path: Path, max_bytes: int) -> None:
    if _is_empty(database, path):
        database.execute("PRAGMA page_size = 16384")  # a page of the web takes fewer reads
        database.execute("PRAGMA auto_vacuum = FULL")
        if wal_is_safe(sqlite3.sqlite_version_info):
            database.execute("PRAGMA journal_mode = WAL")
        database.execute("BEGIN IMMEDIATE")
        if _is_empty(database, path):  # another worker may have been first
            for statement in _SCHEMA.split(";"):
                database.execute(statement)
        database.execute("COMMIT")
    if not wal_is_safe(sqlite3.sqlite_version_info):
        database.execute("PRAGMA journal_mode = DELETE")
    database.execute("PRAGMA synchronous = NORMAL")
    (page_size,) = database.execute("PRAGMA page_size").fetchone()
    database.execute(f"PRAGMA max_page_count = {max_bytes // page_size}")


def _is_empty(database: sqlite3.Connection, path: Path) -> bool:
    """Raises unless the file is empty or ours."""
    application, version, tables = database.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if (application, version, tables) == (0, 0, 0):
        return True
    if application != _APPLICATION_ID:
        raise StoreError(f"{path} is a database, but not a fetchcache store")
    if version != FORMAT:
        raise StoreError(f"{path} has format {version}, newer than {FORMAT}: upgrade fetchcache")
    return False
