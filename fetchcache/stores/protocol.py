"""What a store must do. Each operation is atomic; a batch of them runs in order.

Every name that reaches a store is a hash, and every token is 32 hex digits.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

FORMAT = 1
LEASE_SECONDS = 8.0
OPEN_SECONDS = 1.5  # how long a failed lease stays open: longer than any waiter's poll
CHANGES_KEPT = 10_000
CHANGES_SECONDS = 3600.0
EVERYTHING = "*"  # in the log of changes, in place of a group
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


class Found(NamedTuple):
    """A value that is there."""

    data: bytes
    life: float  # seconds until the store drops it


class Granted(NamedTuple):
    """The lease is the caller's."""

    token: str  # the caller's own, or that of an open lease, which all its waiters share


class Busy(NamedTuple):
    """Another holds the lease. Its note lists the leases that it waits on."""

    token: str
    note: str


class Read(NamedTuple):
    """-> Found | None"""

    address: Address


class Claim(NamedTuple):
    """-> Found | Granted | Busy, or None to ask again.

    A value whose tag is `reject` counts as absent. `ANY_VALUE` also takes a lease that is held.
    """

    address: Address
    token: str
    reject: str = ""


class Renew(NamedTuple):
    """Extend the lease and set its note, if `token` still holds it. -> bool"""

    address: Address
    token: str
    note: str = ""


class Fill(NamedTuple):
    """Write the value and end the lease, only if `token` still holds it. -> bool"""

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


class Clear(NamedTuple):
    """Drop everything of this session, then log `change`."""

    change: str


class Changes(NamedTuple):
    """-> (a new cursor, the changes since `cursor`, or None if some of them are lost)"""

    cursor: str | None


Operation = Read | Claim | Renew | Fill | Release | Drop | Clear | Changes


class Usage(NamedTuple):
    """What a store holds."""

    sessions: int
    entries: int
    bytes: int
    leases: int


class Backend(Protocol):
    """One connection to a store, for one session on one event loop."""

    poll_seconds: tuple[float, float]  # a waiter's first and longest pause between claims

    async def open(self, create: bool = True) -> None:
        """Raise `StoreError` if the store is wrong. Any other error is a passing fault."""

    async def run(self, operations: Sequence[Operation]) -> list[Any]:
        """The results of as many leading operations as could be done promptly."""

    async def listen(self, wake: Callable[[str | None], None]) -> None:
        """Call `wake(group)` as contested leases end, and `wake(None)` if any were missed."""

    async def usage(self) -> Usage:
        """Of this session or, if its id is empty, of all. So too for `Clear`."""

    async def prune(self) -> int:
        """Remove what has expired, and return the number of entries removed."""

    async def aclose(self) -> None: ...
