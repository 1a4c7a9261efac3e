"""What the HTTP rules need from a client library."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

from fetchcache.http.messages import Response

if TYPE_CHECKING:
    from fetchcache.http.answers import Answer
    from fetchcache.http.lookup import Lookup


class LiveResponse(Protocol):
    """A response on its connection, whose body has yet to be read."""

    @property
    def head(self) -> Response:
        """Its status and headers, with no body."""

    @property
    def has_arrived(self) -> bool:
        """Whether all of the body is there to be read with no wait."""

    @property
    def buffered(self) -> int:
        """The decoded bytes of the body that are waiting to be read."""

    def peek(self) -> bytes:
        """The body that has arrived, which is still there to be read afterwards."""

    def share(self) -> None:
        """Free the reading of the body from its first caller's timeout."""

    async def read_piece(self) -> tuple[bytes, bool, bool]:
        """The next bytes, whether they end a chunk, and whether they end the body."""

    async def read_up_to(self, size: int) -> bytes: ...

    def is_whole(self, body: bytes) -> bool:
        """Whether the body that was read is known to be all of it."""

    def release(self) -> None: ...

    def close(self) -> None: ...


class Transport(Protocol):
    """One caller's client, ready to send that caller's request."""

    deadline: float  # when the caller's total timeout ends, by `clock.monotonic`

    @property
    def closed(self) -> bool: ...

    @property
    def timed_out(self) -> bool: ...

    @property
    def total_timeout(self) -> float | None: ...

    def socket_timeouts(self) -> str:
        """The timeouts that act on the socket. Only callers that agree on them can share one."""

    def client_id(self) -> str:
        """A name for the client and any that share its jar, in this process."""

    def jar(self) -> str:
        """A name for the client's cookie jar in this process, or "" if it keeps no cookies."""

    def cookie(self, name: str, path: str) -> str | None:
        """The value that the jar would now send to `path` on this request's host."""

    async def send(
        self, lookup: Lookup, shared: bool, conditions: Mapping[str, str] | None = None
    ) -> LiveResponse:
        """Send the request, with retries, and put the response's cookies in the jar.

        A `shared` one is sent for all who wait, so its caller's timeout doesn't end it.
        """

    def too_long_for(self, joiner: Lookup) -> Exception | None:
        """The error for one who shares this request, and can't sit out its wait at the gate."""

    def hold(self, answer: Answer) -> None:
        """Make a body that is arriving this caller's, and let it run on to free its connection."""

    def preview(self, lookup: Lookup, response: Response, cache_status: str) -> Any:
        """The client library's own response for a whole one, to show to `keep`."""

    def payload_error(self, message: str) -> Exception:
        """The client library's error for a body that can't be completed."""


class BodyReader(Protocol):
    """One caller's end of a body that several may be reading."""

    paused: bool  # it has as much unread as it wants
    lag: int  # what it has been fed since then

    @property
    def lookup(self) -> Lookup: ...

    def move_to(self, body: Any) -> None:
        """Read from another `SharedBody` from now on."""

    def feed(self, data: bytes, ends_chunk: bool) -> None: ...

    def relabel(self) -> None:
        """Bring its `Cache-Status` up to date, now that the body's fate is known."""

    def finish(self) -> None: ...

    def fail(self, error: BaseException) -> None: ...
