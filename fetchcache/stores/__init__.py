"""The second tier: SQLite or Redis, under one lease protocol."""

from collections.abc import Callable

from fetchcache.errors import missing_extra
from fetchcache.stores.protocol import Backend
from fetchcache.support import options


def backend_factory(url: str) -> Callable[[str], Backend]:
    """Check a store's URL. The result takes a hashed session id and makes a connection."""
    scheme = options.text("store", url).partition("://")[0].lower()
    if scheme not in ("sqlite", "redis", "rediss", "redis+cluster", "rediss+cluster"):
        raise ValueError(
            "store must start with sqlite:///, redis://, rediss:// or redis+cluster://"
        )
    try:
        import msgspec  # noqa: F401

        from fetchcache.stores import envelope  # noqa: F401

        if scheme == "sqlite":
            from fetchcache.stores.sqlite import factory
        else:
            from fetchcache.stores.redis import factory
    except ImportError as error:
        raise missing_extra("sqlite" if scheme == "sqlite" else "redis") from error
    return factory(url)
