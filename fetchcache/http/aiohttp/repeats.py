"""aiohttp repeats a call whose connection was dropped. After retries, that would double them."""

from contextvars import ContextVar

from aiohttp import ClientConnectorError, ClientOSError, ServerDisconnectedError

from fetchcache.core.retry import was_retried

_given_up: ContextVar[tuple[object, Exception] | None] = ContextVar(
    "fetchcache.repeat", default=None
)


def note_failure(call: object, error: Exception) -> None:
    is_dropped = isinstance(error, ClientOSError | ServerDisconnectedError)
    if is_dropped and not isinstance(error, ClientConnectorError) and was_retried(error):
        _given_up.set((call, error))


def refuse_repeat(call: object) -> None:
    if (given_up := _given_up.get()) is not None:
        _given_up.set(None)
        if given_up[0] is call:
            raise given_up[1]
