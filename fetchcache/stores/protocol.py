"""What a store must do. Each operation is atomic; a batch of them runs in order.

Every name that reaches a store is a hash, and every token is 32 hex digits.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, Protocol

from fetchcache.stores.labels import Scope

FORMAT = 2
FOREVER = 100 * 365 * 86400.0
LEASE_SECONDS = 8.0  # read as `protocol.LEASE_SECONDS`, so that a test can shorten it
OPEN_SECONDS = 1.5  # how long a failed lease stays open: longer than any waiter's poll
LAPSED_SECONDS = 600.0  # how long a lapsed lease that nobody took over can still be filled
CHANGES_KEPT = 10_000
CHANGES_SECONDS = 3600.0
ANY_VALUE = "*"  # for `Claim.reject`

# A value starts with a format byte, then its tag: the token that it was filled under.
TAG = slice(1, 33)


def tag_of(data: bytes) -> str:
    """What to reject a value by. One too damaged to have a tag can only be overridden."""
    tag = data[TAG]
    return tag.decode() if len(tag) == 32 and tag.isalnum() else ANY_VALUE


class Address(NamedTuple):
    """A group is invalidated as one. Most have one member, "": a URL has one for each variant."""

    group: str
    member: str


@dataclass(slots=True)
class Found:
    """A value that is there."""

    data: bytes
    life: float  # seconds until the store drops it
    # Its reader and a thread may both set out to unseal it: see `unsealing.py`.
    is_taken: bool = False
    unsealed: Any = None


class Granted(NamedTuple):
    """The lease is the caller's."""

    token: str  # the caller's own, or that of an open lease, which all its waiters share


class Busy(NamedTuple):
    """Another holds the lease. Its note lists the leases that it waits on."""

    token: str
    note: str


class Filled(Enum):
    """What came of a `Fill`."""

    WRITTEN = "the store has the value"
    MADE_ROOM = "it has the value, and evicted others for it"
    TOO_LARGE = "it has neither this value nor the older one"
    VOID = "the lease was dropped or taken over"


class Marked(NamedTuple):
    """A mark that is there."""

    moment: float  # the greatest that it was given
    age: float  # seconds since the store first had it


class Gap(Enum):
    """Why the log can't say what has changed since a cursor."""

    OVERRUN = "so much was written that the oldest lines were trimmed"
    GONE = "it was evicted, flushed or rolled back"


class Read(NamedTuple):
    """With `expired`, also a value whose life has ended, if it is still there. -> Found | None"""

    address: Address
    expired: bool = False


class Claim(NamedTuple):
    """-> Found | Granted | Busy, or None to ask again.

    A value whose tag is `reject` counts as absent. `ANY_VALUE` also takes a lease that is held.
    """

    address: Address
    token: str
    reject: str = ""


class Renew(NamedTuple):
    """Extend the lease and set its note, if it is still `token`'s, lapsed or not. -> bool"""

    address: Address
    token: str
    note: str = ""


class Fill(NamedTuple):
    """Write the value and end the lease, if it is still `token`'s, lapsed or not. -> Filled"""

    address: Address
    token: str
    data: bytes
    life: float
    change: str = ""


class Release(NamedTuple):
    """End the lease. With `open`, all who wait on it may fetch at once, and the first may fill."""

    address: Address
    token: str
    open: bool


class Drop(NamedTuple):
    """Delete the value and void the lease: of one member or, for "", of all. Then log `change`."""

    address: Address
    change: str


class Mark(NamedTuple):
    """Raise a mark's moment to `moment` and its life to `life`, and lower neither."""

    name: str
    moment: float
    life: float
    change: str = ""
    session: str = ""  # for a backend that has none of its own


class ReadMark(NamedTuple):
    """-> Marked | None"""

    name: str
    session: str = ""


class Turn(NamedTuple):
    """Pause a host, or book its next request, by the store's clock. -> (wait, paused, now)

    Nothing is booked during a pause. With neither `interval` nor `pause`, nothing is written.
    """

    name: str
    interval: float
    pause: float


class Log(NamedTuple):
    """Add a line to the log of changes."""

    change: str


class Changes(NamedTuple):
    """-> (a new cursor, the lines since `cursor` or a `Gap`)"""

    cursor: str | None


class Kind(Enum):
    """What `Scan`, `Peek` and `Remove` work on."""

    VALUES = "v"
    LEASES = "l"
    MARKS = "m"


class Place(NamedTuple):
    """Where something is in a store. A mark's name is its `group`."""

    session: str
    group: str
    member: str

    @property
    def address(self) -> Address:
        return Address(self.group, self.member)


class Glimpse(NamedTuple):
    """The first bytes of a value, or a lease's token."""

    head: bytes
    size: int
    life: float  # 0 or less if it has expired or lapsed


class Scan(NamedTuple):
    """One short page. What is there throughout is on some page. -> (next cursor or None, places)"""

    kind: Kind
    cursor: str | None


class Peek(NamedTuple):
    """-> a Glimpse of `length` bytes at most, or None, for each place"""

    kind: Kind
    places: Sequence[Place]
    length: int


class Remove(NamedTuple):
    """Delete what is at these places, and log nothing. -> how many were there"""

    kind: Kind
    places: Sequence[Place]


class Clear(NamedTuple):
    """Drop all in `scope` that was stored before `before`, then log `change`.

    No backend sees it: `sweep.clear` does it in short steps.
    """

    scope: Scope
    change: str
    before: float = float("inf")

    @classmethod
    def by(cls, author: str, scope: Scope) -> "Clear":
        return cls(scope, f"{author}:{scope.pattern} *")


Addressed = Read | Claim | Renew | Fill | Release | Drop
Bulk = Scan | Peek | Remove
Operation = Addressed | Mark | ReadMark | Turn | Log | Changes | Bulk
Invalidation = Drop | Mark | Clear


def change_of(operation: Operation) -> str:
    """The line that it adds to the log, or "" if it adds none."""
    return getattr(operation, "change", "")


class Backend(Protocol):
    """One connection to a store, for one session (or for all, if its id is empty) on one loop."""

    poll_seconds: tuple[float, float]  # a waiter's first and longest pause between claims
    had_format_1: bool  # known once it is open

    async def open(self, create: bool = True) -> None:
        """Raise `StoreError` if the store is wrong. Any other error is a passing fault.

        Without `create`, the store is upgraded only if it is written to, and is never tidied.
        """

    async def run(self, operations: Sequence[Operation]) -> list[Any]:
        """The results of as many leading operations as could be done promptly."""

    def lacks_room(self, error: Exception) -> bool:
        """Whether `error` says that the store is full, and so can still be read."""

    async def listen(self, wake: Callable[[str | None], None]) -> None:
        """Call `wake(group)` as contested leases end, and `wake(None)` if any were missed."""

    async def prune(self) -> int:
        """Remove what has expired, and return the number of entries removed."""

    async def aclose(self) -> None: ...
