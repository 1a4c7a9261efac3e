"""One request's attempts: each runs the inner middlewares, and passes the host gate."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from functools import partial
from typing import TYPE_CHECKING

from aiohttp import ClientRequest, ClientResponse, ClientResponseError
from tenacity import RetryError

from fetchcache.core.retry import mark_retried, run_retrying
from fetchcache.core.transient import TRANSIENT_STATUSES
from fetchcache.errors import WaitTooLongError
from fetchcache.hosts.gate import Gate, RetryNotEarned
from fetchcache.http.aiohttp import compat
from fetchcache.http.aiohttp.gated import Passage
from fetchcache.http.aiohttp.live import AiohttpLive
from fetchcache.http.aiohttp.wire import Wire
from fetchcache.http.lookup import Lookup
from fetchcache.http.messages import SAFE_METHODS, STREAM
from fetchcache.http.tokens import credentials_in
from fetchcache.support import clock

if TYPE_CHECKING:
    from fetchcache.http.aiohttp.transport import AiohttpTransport

_IDEMPOTENT = SAFE_METHODS | {"PUT", "DELETE"}
_BODY_SECONDS = 0.1  # how long the body of a failed response gets to arrive


class _TransientStatus(ClientResponseError):
    """Shows a status to a policy that looks at errors. Callers get the response itself."""


class _Stop(BaseException):
    """The last outcome stands. No policy retries a BaseException."""


class Attempts:
    """Sends `request`, which is the caller's own or a copy of it, until its policy is content."""

    _sent = 0
    _host = ""
    _is_signed_unseen = False
    # The last outcome. A response is kept while its retry waits, as that may never be sent.
    _last: ClientResponse | None = None
    _failure: Exception | None = None
    _retry_due: tuple[BaseException | None, float] | None = None

    def __init__(
        self, lookup: Lookup, transport: AiohttpTransport, request: ClientRequest, shared: bool
    ) -> None:
        self._lookup = lookup
        self._transport = transport
        self._request = request
        self._shared = shared
        self._wire = Wire(through_proxy=request.proxy is not None, keep_tail=shared)
        self._retry = lookup.config.retry if _is_repeatable(lookup) else None
        self._keyed = credentials_in(request.url, request.headers) if lookup.config.inner else None

    async def run(self) -> AiohttpLive:
        """The last response, even if the policy gave up on it."""
        try:
            if self._retry is None:
                await self._attempt(self._request)
            else:
                attempt = partial(self._attempt, self._request)
                await run_retrying(self._retry, attempt, self._before_retry, _as_error)
        except (_TransientStatus, RetryError, _Stop):
            pass
        except BaseException as error:
            if self._last is not None:
                self._last.close()
            if isinstance(error, Exception):
                self._note_error(error)
            raise
        if self._last is None:
            assert self._failure is not None
            self._note_error(self._failure)
            raise self._failure
        return self._live(self._last)

    async def _attempt(self, request: ClientRequest) -> ClientResponse:
        if self._last is not None:
            self._drop_unfinished(self._last)
        self._sent += 1
        inner = self._lookup.config.inner
        try:
            response = await (compat.chain(self._send, inner) if inner else self._send)(request)
        except (RetryNotEarned, WaitTooLongError) as error:
            self._sent -= 1
            if isinstance(error, WaitTooLongError) and self._last is None:
                self._failure = error
            raise _Stop from None
        except Exception as error:
            self._replace_outcome(None, error)
            if self._transport.closed or compat.is_timed_out(request):
                raise _Stop from None
            raise
        self._replace_outcome(response, None)
        compat.deliver_cookies(response, request.session)
        return response

    def _send(self, request: ClientRequest) -> Awaitable[ClientResponse]:
        """Behind the inner middlewares, so that the gate sees each request as it is sent."""
        if self._keyed is not None:
            self._is_signed_unseen |= credentials_in(request.url, request.headers) != self._keyed
            if request.proxy is not None:
                self._wire = Wire(through_proxy=True, keep_tail=self._shared)
        passage = Passage(request, self._transport, self._lookup)
        if self._sent > 1:
            passage.attempt = self._sent
            passage.is_optional = self._last is not None or self._failure is not None
        self._host = passage.host
        return passage.send(self._wire)

    def _replace_outcome(self, response: ClientResponse | None, failure: Exception | None) -> None:
        if self._retry_due is not None:  # counted only now that it has been made
            self._lookup.cache.meter.count_retry(self._lookup.key, *self._retry_due)
            self._retry_due = None
        if self._last is not None:
            self._last.release()
        self._last, self._failure = response, failure

    def _before_retry(self, error: BaseException | None, wait: float) -> None:
        last = self._last
        if self._is_host_failing():
            raise _Stop
        time_left = self._transport.deadline - clock.monotonic()
        if last is not None and wait > min(time_left, self._lookup.config.longest_pause):
            raise _Stop
        self._transport.hold_up()
        if last is not None and last.connection is not None:
            asyncio.get_running_loop().call_later(_BODY_SECONDS, self._drop_unfinished, last)
        if isinstance(error, _TransientStatus):
            error = ClientResponseError(self._request.request_info, ())
        self._retry_due = error, wait

    def _drop_unfinished(self, response: ClientResponse) -> None:
        """A long or slow body must not hold a connection while its retry waits."""
        is_pending = self._retry_due is not None and response is self._last
        if is_pending and response.connection is not None:
            response.release()
            self._last = None

    def _is_host_failing(self) -> bool:
        return self._lookup.session.part(Gate).is_failing(self._host)

    def _has_retried(self) -> bool:
        return self._sent > 1 or (self._retry is not None and self._is_host_failing())

    def _note_error(self, error: Exception) -> None:
        if self._has_retried():
            mark_retried(error)
        if not self._shared:  # a flight counts its own
            self._lookup.cache.meter.count_error(self._lookup.key, type(error))

    def _live(self, response: ClientResponse) -> AiohttpLive:
        self._retry_due = None
        self._transport.is_on_the_wire = True
        decompressed = self._transport.settings.auto_decompress
        live = AiohttpLive(response, self._request.session, self._wire, decompressed)
        live.head.is_signed_unseen = self._is_signed_unseen
        if response.status in TRANSIENT_STATUSES:
            live.head.attempts = self._sent if self._has_retried() else 0
            self._lookup.cache.meter.count_error(self._lookup.key, ClientResponseError)
        return live


def _as_error(response: ClientResponse) -> Exception | None:
    if response.status not in TRANSIENT_STATUSES:
        return None
    info, headers = response.request_info, response.headers
    return _TransientStatus(info, (), status=response.status, headers=headers)


def _is_repeatable(lookup: Lookup) -> bool:
    request = lookup.request
    is_harmless = request.method in _IDEMPOTENT or request.is_read_only
    return is_harmless and request.body is not STREAM and "Upgrade" not in request.headers
