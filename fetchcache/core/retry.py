"""Retries, on tenacity, which is imported only once a policy is made."""

from __future__ import annotations

import inspect
import random
import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from fetchcache.core.transient import causes, is_transient
from fetchcache.errors import WaitTooLongError
from fetchcache.support import clock, options

if TYPE_CHECKING:
    from tenacity import AsyncRetrying, RetryCallState

RetryOn = type[BaseException] | tuple[type[BaseException], ...] | Callable[[BaseException], bool]

_FIRST_WAIT = 0.2
_RETRIED_STATUS = re.compile(r"fetchcache;[^,]*; attempts=\d+[^,]*\Z")  # in Cache-Status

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

    It retries connection errors, timeouts and statuses 408, 429, 500, 502 to 504 and 520 to 524,
    or else what `on` names: exception classes or a predicate. It waits as long as `Retry-After`
    asks, and gives up at once if that is over `max_wait`. It never retries what a wrapped client
    already has.
    """
    import tenacity

    options.whole_number("attempts", attempts, least=1)
    limit = clock.seconds("max_wait", max_wait, zero=True)

    def asked(state: RetryCallState) -> float:
        error = state.outcome and state.outcome.exception()
        if isinstance(error, WaitTooLongError):
            return error.seconds
        return retry_after(_header(error, "Retry-After")) or 0.0

    def wait(state: RetryCallState) -> float:
        ceiling = min(limit, _FIRST_WAIT * 2.0 ** min(state.attempt_number - 1, 30))
        return max(asked(state), random.uniform(ceiling / 2, ceiling))

    is_wanted = _predicate(on)
    policy = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception(lambda it: is_wanted(it) and not was_retried(it)),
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


def mark_retried(error: BaseException) -> None:
    vars(error)["fetchcache_retried"] = True


def was_retried(error: BaseException) -> bool:
    """By a wrapped client, which marks its errors, and says so in a response's Cache-Status."""
    return any(
        "fetchcache_retried" in vars(it) or _RETRIED_STATUS.search(_header(it, "Cache-Status"))
        for it in causes(error)
    )


def _header(error: object, name: str) -> str:
    for holder in (error, getattr(error, "response", None)):
        if hasattr(headers := getattr(holder, "headers", None), "get") and headers:
            return str(headers.get(name) or headers.get(name.lower()) or "")
    return ""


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
    attempt: partial[Any],
    on_retry: Callable[[BaseException | None, float], None],
    as_error: Callable[[Any], Exception | None] | None = None,
) -> Any:
    """Run `attempt` under a private copy of `policy`. The last error is raised as it was.

    A result that the policy lets pass is shown to it again as `as_error(result)`, if that is one.
    """
    failed: list[Exception] = []
    if policy in _error_only:
        try:
            result = await attempt()
            if as_error is None or (failure := as_error(result)) is None:
                return result
            failed.append(failure)
        except Exception as error:
            failed.append(error)

    async def next_attempt() -> Any:
        if failed:
            raise failed.pop()
        return await attempt()

    return await _private_copy(policy, attempt, on_retry, as_error)(next_attempt)


def _private_copy(
    policy: AsyncRetrying,
    attempt: partial[Any],
    on_retry: Callable[[BaseException | None, float], None],
    as_error: Callable[[Any], Exception | None] | None,
) -> AsyncRetrying:
    async def before(state: RetryCallState) -> None:
        function: Any = attempt.func
        state.fn, state.args, state.kwargs = function, attempt.args, attempt.keywords
        await _resolved(policy.before(state))

    async def retry(state: RetryCallState) -> bool:
        assert state.outcome is not None
        has_failed = _failure(state) is not None
        wanted = bool(await _resolved(policy.retry(state)))
        if wanted or has_failed or not (error := as_error and as_error(state.outcome.result())):
            return wanted
        state.set_exception((type(error), error, None))
        return bool(await _resolved(policy.retry(state)))

    async def before_sleep(state: RetryCallState) -> None:
        on_retry(_failure(state), state.upcoming_sleep)
        if policy.before_sleep is not None:
            await _resolved(policy.before_sleep(state))

    async def give_up(state: RetryCallState) -> Fallback:
        assert policy.retry_error_callback is not None
        return Fallback(await _resolved(policy.retry_error_callback(state)))

    return policy.copy(
        before=before,
        retry=retry,
        before_sleep=before_sleep,
        reraise=True,
        retry_error_callback=policy.retry_error_callback and give_up,
    )


def _failure(state: RetryCallState) -> BaseException | None:
    error = state.outcome.exception() if state.outcome else None
    if error is not None and not isinstance(error, Exception):
        raise error  # no policy gets to retry a cancellation
    return error


async def _resolved(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result
