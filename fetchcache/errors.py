"""The errors that a caller may want to catch."""


class FetchcacheError(Exception):
    """The base of every error that fetchcache raises itself."""


class CycleError(FetchcacheError):
    """A call waits on itself, with the same function and arguments."""


class SessionClosedError(FetchcacheError):
    """The session closed under a waiting call, or was used after it closed."""


class FetchCancelledError(FetchcacheError):
    """The fetch was cancelled from inside or by a third party. The caller was not."""


class UncopyableError(FetchcacheError, TypeError):
    """A value is mutable and can't be copied, so callers couldn't be kept apart."""


class UnstorableError(FetchcacheError, TypeError):
    """A function or its value can't go through a store and come back the same."""


class StoreError(FetchcacheError):
    """A store can't be opened, or didn't confirm an invalidation."""


class OfflineError(FetchcacheError):
    """An offline session has nothing stored for a call, and never fetches."""


class WaitTooLongError(FetchcacheError, TimeoutError):
    """A request's turn at its host won't come within its timeout. `seconds` is the wait."""

    seconds = 0.0


class DocumentError(FetchcacheError):
    """A body is of an unsupported type, corrupt or too large."""


def missing_extra(extra: str) -> ImportError:
    return ImportError(
        f"this needs fetchcache's {extra!r} extra: pip install 'fetchcache[{extra}]'"
        f" (in a clone: pip install '.[{extra}]')"
    )
