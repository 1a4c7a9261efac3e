"""One request's attempts: retries, and the pauses that a host asks for."""

from aiohttp import (
    ClientConnectionError,
    ClientHandlerType,
    ClientRequest,
    ClientResponse,
    ClientResponseError,
)
from tenacity import RetryError

from fetchcache.core.retry import TRANSIENT_STATUSES, retry_after, run_retrying
from fetchcache.hosts.pauses import Pauses
from fetchcache.http.aiohttp import compat
from fetchcache.http.aiohttp.live import AiohttpLive, Wire
from fetchcache.http.lookup import Lookup
from fetchcache.http.messages import SAFE_METHODS, Body

_IDEMPOTENT = SAFE_METHODS | {"PUT", "DELETE"}


class _TransientStatus(ClientResponseError):
    """Shows a retry policy a status. Callers get the response itself."""


class _TooLate(BaseException):
    """The client has closed, or the caller's time is up. No policy retries a BaseException."""


class Attempts:
    """Sends `request`, which is the caller's own or a copy of it, until its policy is content."""

    def __init__(
        self,
        lookup: Lookup,
        request: ClientRequest,
        handler: ClientHandlerType,
        settings: compat.Settings,
        shared: bool,
    ) -> None:
        self._lookup = lookup
        self._request = request
        self._handler = handler
        self._settings = settings
        self._wire = Wire(through_proxy=request.proxy is not None, keep_tail=shared)
        self._retry = lookup.config.retry if _is_repeatable(lookup) else None
        self._last: ClientResponse | None = None
        self._failure: Exception | None = None

    async def run(self) -> AiohttpLive:
        """The last response, even if the policy gave up on it."""
        try:
            if self._retry is None:
                await self._attempt()
            else:
                await run_retrying(self._retry, self._attempt, self._before_retry)
        except (_TransientStatus, RetryError, _TooLate):
            pass
        except BaseException:
            if self._last is not None:
                self._last.close()
            raise
        if self._last is None:
            assert self._failure is not None
            raise self._failure
        client, decompressed = self._request.session, self._settings.auto_decompress
        return AiohttpLive(self._last, client, self._wire, decompressed)

    async def _attempt(self) -> ClientResponse:
        request, client = self._request, self._request.session
        pauses, host = self._lookup.session.part(Pauses), (request.host, request.port)
        try:
            await pauses.sit_out(host)
            if client.closed:
                raise ClientConnectionError("Connector is closed.")
            with compat.on_connection(request, self._wire.connected):
                response = self._last = await self._handler(request)
        except Exception as error:
            self._failure = error
            if client.closed or compat.is_timed_out(request):
                raise _TooLate from None
            raise
        compat.deliver_cookies(response, client)
        if response.status in (429, 503):
            pauses.add(host, retry_after(response.headers.get("Retry-After")))
        if response.status in TRANSIENT_STATUSES and self._retry is not None:
            info, headers = response.request_info, response.headers
            raise _TransientStatus(info, (), status=response.status, headers=headers)
        return response

    def _before_retry(self, error: BaseException | None, wait: float) -> None:
        if self._last is not None:
            self._last.release()
            self._last = None
        if isinstance(error, _TransientStatus):
            error = ClientResponseError(self._request.request_info, ())
        self._lookup.cache.meter.count_retry(self._lookup.key, error, wait)


def _is_repeatable(lookup: Lookup) -> bool:
    request = lookup.request
    is_harmless = request.method in _IDEMPOTENT or request.is_read_only
    return is_harmless and request.body is not Body.STREAM and "Upgrade" not in request.headers
