"""One value with its bookkeeping."""

from enum import Enum
from typing import Any

from fetchcache.core.copying import Thaw
from fetchcache.core.key import CacheKey
from fetchcache.support import clock

# The record, its numbers, its places in a table and on the ring, and two object headers.
_RECORD_BYTES = 390


class State(Enum):
    """What is to become of a new record, and then where it stands."""

    KEEP = "keep it"
    SUPERSEDE = "don't keep it, and drop the older value too"
    PASS = "don't keep it, and leave the older value"
    FAILED = "as PASS, and `stale_if_error` may answer with the older value"
    IN_MEMORY = "it is in memory"
    REMOVED = "it was in memory"


# Reading a member from its class is slow on Python 3.11.
KEEP, SUPERSEDE, PASS, FAILED, IN_MEMORY, REMOVED = State


class Record:
    """A value, its age and its lifetime. Times are on `clock.monotonic` unless they say otherwise.

    It holds its key's `table` and `row` and not the key itself, which would add a third to it.
    """

    __slots__ = (
        "_stored_at",
        "born",
        "claims",
        "expires",
        "hits",
        "row",
        "seconds",
        "size",
        "state",
        "table",
        "thaw",
        "value",
    )

    # Only responses differ in these, so they cost other records nothing.
    initial_age = 0.0  # how old it already was when it arrived
    may_be_stale = True  # whether its source allows that at all
    tags: tuple[str, ...] = ()  # it is dropped when any of them is...
    requested_at = 0.0  # ...after this `clock.stamp`

    def __init__(self, key: CacheKey, value: Any, thaw: Thaw | None, size: int) -> None:
        self.table = key.table
        self.row = key.row
        self.value = value
        self.thaw = thaw
        self.size = size
        self.seconds = 0.0  # that its fetch took
        self.born = clock.monotonic()
        self.expires: float | None = None  # None only if no ttl at all applied to its writer
        self.claims = 0
        # Hits not yet added to the meter. False, as opposed to 0, marks it as unused lately.
        self.hits: int = False
        self.state = KEEP
        self._stored_at: float | None = None

    @property
    def key(self) -> CacheKey:
        return CacheKey.at(self.table, self.row)

    @property
    def stored_at(self) -> float:
        """`born` as Unix time. Few records are ever asked, so it is worked out then."""
        if self._stored_at is None:
            self._stored_at = clock.wall() - (clock.monotonic() - self.born)
        return self._stored_at

    @stored_at.setter
    def stored_at(self, moment: float) -> None:
        self._stored_at = moment

    def read(self) -> Any:
        """A caller's own copy of the value."""
        return self.value if self.thaw is None else self.thaw(self.value)

    def weight(self) -> int:
        """The bytes that it counts for in memory."""
        row = self.row
        if type(row) is str:
            return _RECORD_BYTES + self.size + (len(row) if row.isascii() else 4 * len(row))
        text = ascii(row)
        return _RECORD_BYTES + self.size + len(text) + 60 * (text.count(", ") + 1)
