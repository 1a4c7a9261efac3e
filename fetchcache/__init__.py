"""Stops crawlers and research agents from paying twice."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fetchcache.core.events import Event, Stats
    from fetchcache.core.retry import retrying
    from fetchcache.dedup.decorator import DedupedFunction, deduped
    from fetchcache.dedup.guard import Guard
    from fetchcache.dedup.history import dedupe_history, restore_history
    from fetchcache.dedup.stub import Stub
    from fetchcache.errors import (
        CycleError,
        DocumentError,
        FetchcacheError,
        FetchCancelledError,
        OfflineError,
        SessionClosedError,
        StoreError,
        UncopyableError,
        UnstorableError,
    )
    from fetchcache.functions.artifact import CachedFunction, cached_artifact
    from fetchcache.functions.batch import CachedBatch, cached_batch
    from fetchcache.keys.doi import doi_key
    from fetchcache.keys.query import query_key
    from fetchcache.keys.url import UrlRules, normalize_url, url_key
    from fetchcache.session import Entry, Session
    from fetchcache.stores.listing import EntryInfo

__all__ = [
    "CachedBatch",
    "CachedFunction",
    "CycleError",
    "DedupedFunction",
    "DocumentError",
    "Entry",
    "EntryInfo",
    "Event",
    "FetchCancelledError",
    "FetchcacheError",
    "Guard",
    "OfflineError",
    "Session",
    "SessionClosedError",
    "Stats",
    "StoreError",
    "Stub",
    "UncopyableError",
    "UnstorableError",
    "UrlRules",
    "cached_artifact",
    "cached_batch",
    "dedupe_history",
    "deduped",
    "doi_key",
    "normalize_url",
    "query_key",
    "restore_history",
    "retrying",
    "url_key",
]

# Searched in order, lightest first. Names load at first use because `fetchcache run` starts
# once for each command, and has no need of asyncio.
_HOMES = (
    "errors", "keys.url", "keys.doi", "keys.query", "core.events", "dedup.stub", "dedup.history",
    "core.retry", "session", "functions.artifact", "functions.batch", "dedup.guard",
    "dedup.decorator",
)  # fmt: skip

if not TYPE_CHECKING:  # or a misspelled name would pass the type checker

    def __getattr__(name: str) -> object:
        for home in _HOMES if name in __all__ else ():
            if found := getattr(import_module(f"{__name__}.{home}"), name, None):
                return globals().setdefault(name, found)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
