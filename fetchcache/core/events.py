"""What a session counts, and what it tells an `on_event` hook."""

import logging
from collections.abc import Callable, Hashable
from dataclasses import dataclass, fields
from typing import Literal, NamedTuple

from fetchcache.core.key import CacheKey
from fetchcache.keys.plain import Key
from fetchcache.keys.secrets import hash_escaped_parameters

log = logging.getLogger("fetchcache")

Kind = Literal[
    "hit", "join", "miss", "retry", "wait", "error", "eviction", "stale", "stub",
    "store_error", "store_full",
]  # fmt: skip

_RARE = (
    "errors", "retries", "waits", "evictions", "stale", "store_errors", "unstored",
    "claims", "stubs",
)  # fmt: skip


class Event(NamedTuple):
    """One thing that happened. `error` is only a class name: a message may hold a credential."""

    kind: Kind
    namespace: str
    key: Key
    size: int = 0
    seconds: float = 0.0
    tokens: int = 0
    error: str | None = None
    host: str | None = None  # of a wait, with its port unless that is the default


@dataclass(frozen=True, slots=True)
class Stats:
    """A snapshot of a session's counters."""

    hits: int = 0
    coalesced: int = 0
    misses: int = 0
    errors: int = 0
    retries: int = 0
    evictions: int = 0
    entries: int = 0
    bytes: int = 0
    bytes_saved: int = 0
    seconds_saved: float = 0.0
    claims: int = 0
    stubs: int = 0
    tokens_saved: int = 0
    stale: int = 0
    store_errors: int = 0
    unstored: int = 0
    waits: int = 0

    def __str__(self) -> str:
        shown = ["hits", "coalesced", "misses", *(name for name in _RARE if getattr(self, name))]
        counts = ", ".join(f"{getattr(self, name):,} {name.replace('_', ' ')}" for name in shown)
        tokens = f", {self.tokens_saved:,} tokens" if self.stubs else ""
        return (
            f"{counts}; saved {_readable(self.bytes_saved)}{tokens}"
            f" and {self.seconds_saved:,.1f} s of fetching"
        )


def _readable(size: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size} B"


class Meter:
    """The live counters behind `Stats`, and the hook."""

    def __init__(self, hook: Callable[[Event], object] | None) -> None:
        self.hook = hook
        self.hits = self.coalesced = self.misses = self.errors = self.retries = 0
        self.evictions = self.stale = self.store_errors = self.unstored = self.claims = 0
        self.waits = self.stubs = self.tokens_saved = self.bytes_saved = 0
        self.seconds_saved = 0.0
        self._hook_failed = False

    def snapshot(self, entries: int, size: int) -> Stats:
        counters = {f.name: getattr(self, f.name, 0) for f in fields(Stats)}
        return Stats(**counters | {"entries": entries, "bytes": size})

    def saved(self, calls: int, size: int, seconds: float) -> None:
        self.bytes_saved += calls * size
        self.seconds_saved += calls * seconds

    def count_miss(self, key: CacheKey) -> None:
        self.misses += 1
        if self.hook is not None:
            self.emit_for("miss", key)

    def count_retry(self, key: CacheKey, error: BaseException | None, wait: float) -> None:
        self.retries += 1
        self.emit_for("retry", key, seconds=wait, error=error)

    def count_error(self, key: CacheKey, kind: type[BaseException]) -> None:
        """For a failure that no flight raises: an error status, or a request sent on its own."""
        self.errors += 1
        self.emit_for("error", key, error=kind)

    def count_wait(self, host: str, seconds: float) -> None:
        self.waits += 1
        self._tell(Event("wait", "hosts", host, seconds=seconds, host=host))

    def emit_for(
        self,
        kind: Kind,
        key: CacheKey,
        size: int = 0,
        seconds: float = 0.0,
        error: BaseException | type[BaseException] | None = None,
    ) -> None:
        self.emit(kind, key.namespace, key.name, size, seconds, error=error)

    def emit(
        self,
        kind: Kind,
        namespace: Hashable,
        key: Key,
        size: int = 0,
        seconds: float = 0.0,
        tokens: int = 0,
        error: BaseException | type[BaseException] | None = None,
    ) -> None:
        if self.hook is None:
            return
        if isinstance(key, str):
            key = hash_escaped_parameters(key)
        cause = type(error) if isinstance(error, BaseException) else error
        name = None if cause is None else cause.__name__
        self._tell(Event(kind, str(namespace), key, size, seconds, tokens, name))

    def _tell(self, event: Event) -> None:
        try:
            if self.hook is not None:
                self.hook(event)
        except Exception as failure:
            if not self._hook_failed:
                self._hook_failed = True
                log.warning("on_event raised %s; calls go on", type(failure).__name__)
