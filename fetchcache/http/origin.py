"""Sending to the origin: retries, and the pauses that a host asks for."""

import asyncio
from weakref import WeakKeyDictionary

from aiohttp import ClientConnectionError, ClientRequest, ClientResponse, ClientResponseError
from tenacity import RetryError

from fetchcache.core.cache import Cache
from fetchcache.core.retry import TRANSIENT_STATUSES, Fallback, retry_after, run_retrying
from fetchcache.http import internals, policy
from fetchcache.http.visit import Visit
from fetchcache.support import clock

_LONGEST_PAUSE = 60.0
_MAX_PAUSED_HOSTS = 10_000

_pauses: WeakKeyDictionary[Cache, dict[tuple[str, int | None], float]] = WeakKeyDictionary()


class _TransientStatus(ClientResponseError):
    """Shows a retry policy a status. Callers get the response itself."""


class _TooLate(BaseException):
    """The client has closed, or the caller's time is up. No policy retries a BaseException."""


async def send(visit: Visit, request: ClientRequest) -> ClientResponse:
    """The live response to `request`, which is the visit's own or a copy of it."""
    retry = visit.config.retry if policy.is_repeatable(request) else None
    last: ClientResponse | None = None
    failure: Exception | None = None

    async def attempt() -> ClientResponse:
        nonlocal last, failure
        try:
            if _pauses:
                await _sit_out_pause(visit.cache, request)
            if visit.client.closed:
                raise ClientConnectionError("Connector is closed.")
            last = await visit.handler(request)
        except Exception as error:
            failure = error
            if visit.client.closed or internals.is_timed_out(request):
                raise _TooLate from None
            raise
        internals.deliver_cookies(last, visit.client)
        if last.status in TRANSIENT_STATUSES:
            _note_pause(visit.cache, request, last)
            if retry is not None:
                info, headers = last.request_info, last.headers
                raise _TransientStatus(info, (), status=last.status, headers=headers)
        return last

    def on_retry(error: BaseException | None, wait: float) -> None:
        nonlocal last
        if last is not None:
            last.release()
            last = None
        cause = ClientResponseError(request.request_info, ())
        shown = cause if isinstance(error, _TransientStatus) else error
        visit.cache.count_retry(visit.namespace, visit.key, shown, wait)

    try:
        result = await (attempt() if retry is None else run_retrying(retry, attempt, on_retry))
        if not isinstance(result, Fallback):
            return result
    except (_TransientStatus, RetryError, _TooLate):
        pass
    except BaseException:
        if last is not None:
            last.close()
        raise
    if last is None:
        assert failure is not None
        raise failure
    return last


async def _sit_out_pause(cache: Cache, request: ClientRequest) -> None:
    hosts = _pauses.get(cache, {})
    while (left := hosts.get((request.host, request.port), 0.0) - clock.monotonic()) > 0:
        await asyncio.sleep(min(left, 1.0))


def _note_pause(cache: Cache, request: ClientRequest, response: ClientResponse) -> None:
    asked = retry_after(response.headers.get("Retry-After"))
    if not asked or response.status not in (429, 503):
        return
    hosts, host, now = (
        _pauses.setdefault(cache, {}),
        (request.host, request.port),
        clock.monotonic(),
    )
    hosts[host] = max(hosts.pop(host, 0.0), now + min(asked, _LONGEST_PAUSE))
    # In order of insertion, so each pause is swept out within the longest pause of its end.
    while hosts[oldest := next(iter(hosts))] <= now or len(hosts) > _MAX_PAUSED_HOSTS:
        del hosts[oldest]
        if not hosts:
            break
