"""Retries, on tenacity, which is imported only once a policy is made."""

from __future__ import annotations

import inspect
import random
import socket
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from fetchcache.support import clock, options

if TYPE_CHECKING:
    from tenacity import AsyncRetrying, RetryCallState

RetryOn = type[BaseException] | tuple[type[BaseException], ...] | Callable[[BaseException], bool]

TRANSIENT_STATUSES = frozenset({408, 429, 500, 502, 503, 504})
_FIRST_WAIT = 0.2
# aiohttp's and httpx's classes, by name, so that neither is imported.
_TRANSIENT_NAMES = frozenset({
    "ClientConnectionError", "ClientPayloadError",
    "NetworkError", "TimeoutException", "RemoteProtocolError",
})  # fmt: skip
_PERMANENT_NAMES = frozenset({"ClientSSLError", "ServerFingerprintMismatch"})

# These policies act only on errors, so a first attempt that succeeds can skip tenacity.
_error_only: WeakSet[AsyncRetrying] = WeakSet()


class Fallback:
    """What a policy's `retry_error_callback` gave in place of an error. It is never stored."""

    def __init__(self, value: Any) -> None:
        self.value = value


def retrying(
    attempts: int = 3, *, max_wait: clock.Duration = 60, on: RetryOn | None = None
) -> AsyncRetrying:
    """A policy of `attempts` tries in all, with exponential backoff and jitter.

    It retries connection errors, timeouts and statuses 408, 429, 500, 502, 503 and 504, or else
    what `on` names: exception classes or a predicate. It waits as long as `Retry-After` asks,
    and gives up at once if that is over `max_wait`.
    """
    import tenacity

    options.whole_number("attempts", attempts, least=1)
    limit = clock.seconds("max_wait", max_wait, zero=True)

    def asked(state: RetryCallState) -> float:
        return retry_after(_header(state.outcome and state.outcome.exception())) or 0.0

    def wait(state: RetryCallState) -> float:
        ceiling = min(limit, _FIRST_WAIT * 2.0 ** min(state.attempt_number - 1, 30))
        return max(asked(state), random.uniform(ceiling / 2, ceiling))

    policy = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception(_predicate(on)),
        stop=lambda state: state.attempt_number >= attempts or asked(state) > limit,
        wait=wait,
        reraise=True,
    )
    _error_only.add(policy)
    return policy


def _predicate(on: RetryOn | None) -> Callable[[BaseException], bool]:
    if on is None:
        return is_transient
    if not isinstance(on, type | tuple):
        options.plain_functions(on=on)
        return on
    kinds = on if isinstance(on, tuple) else (on,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise TypeError("on must be exception classes, or a function of the exception")
    return lambda error: isinstance(error, kinds)


def is_transient(error: BaseException) -> bool:
    for holder in (error, getattr(error, "response", None)):
        for name in ("status", "status_code"):
            if isinstance(status := getattr(holder, name, None), int):
                return status in TRANSIENT_STATUSES
    names = {kind.__name__ for kind in type(error).__mro__}
    if names & _PERMANENT_NAMES:
        return False
    return isinstance(error, ConnectionError | TimeoutError | socket.gaierror) or bool(
        names & _TRANSIENT_NAMES
    )


def _header(error: object) -> str | None:
    for holder in (error, getattr(error, "response", None)):
        if headers := getattr(holder, "headers", None):
            return str(headers.get("Retry-After") or headers.get("retry-after") or "")
    return None


def retry_after(header: str | None) -> float | None:
    """The seconds that a `Retry-After` header asks for, or None if it can't be read."""
    if not header:
        return None
    if header.strip().replace(".", "", 1).isdecimal():
        return float(header)
    date = clock.http_date(header)
    return None if date is None else max(0.0, date - clock.wall())


def checked_policy(policy: AsyncRetrying | None) -> AsyncRetrying | None:
    if policy is not None:
        from tenacity import AsyncRetrying

        if not isinstance(policy, AsyncRetrying):
            raise TypeError(
                f"retry must be retrying() or a tenacity.AsyncRetrying, not {type(policy).__name__}"
            )
    return policy


async def run_retrying(
    policy: AsyncRetrying,
    attempt: Callable[[], Awaitable[Any]],
    on_retry: Callable[[BaseException | None, float], None],
) -> Any:
    """Run `attempt` under a private copy of `policy`. The last error is raised as it was."""
    failed: list[Exception] = []
    if policy in _error_only:
        try:
            return await attempt()
        except Exception as error:
            failed.append(error)

    async def next_attempt() -> Any:
        if failed:
            raise failed.pop()
        return await attempt()

    async def before_sleep(state: RetryCallState) -> None:
        on_retry(_failure(state), state.upcoming_sleep)
        if policy.before_sleep is not None:
            await _resolved(policy.before_sleep(state))

    async def give_up(state: RetryCallState) -> Fallback:
        _failure(state)
        assert policy.retry_error_callback is not None
        return Fallback(await _resolved(policy.retry_error_callback(state)))

    private = policy.copy(
        before_sleep=before_sleep,
        reraise=True,
        retry_error_callback=policy.retry_error_callback and give_up,
    )
    return await private(next_attempt)


def _failure(state: RetryCallState) -> BaseException | None:
    error = state.outcome.exception() if state.outcome else None
    if error is not None and not isinstance(error, Exception):
        raise error  # no policy gets to retry a cancellation
    return error


async def _resolved(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result
