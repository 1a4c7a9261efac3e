"""Stops crawlers and research agents from paying twice."""

from fetchcache.artifact import CachedFunction, cached_artifact
from fetchcache.dedup.decorator import DedupedFunction, deduped
from fetchcache.dedup.guard import Guard
from fetchcache.dedup.stub import Stub
from fetchcache.errors import (
    CycleError,
    DocumentError,
    FetchcacheError,
    FetchCancelledError,
    SessionClosedError,
    StoreError,
    UncopyableError,
    UnstorableError,
)
from fetchcache.events import Event, Stats
from fetchcache.keys.doi import doi_key
from fetchcache.keys.query import query_key
from fetchcache.keys.url import UrlRules, normalize_url, url_key
from fetchcache.retry import retrying
from fetchcache.session import Entry, Session

__all__ = [
    "CachedFunction",
    "CycleError",
    "DedupedFunction",
    "DocumentError",
    "Entry",
    "Event",
    "FetchCancelledError",
    "FetchcacheError",
    "Guard",
    "Session",
    "SessionClosedError",
    "Stats",
    "StoreError",
    "Stub",
    "UncopyableError",
    "UnstorableError",
    "UrlRules",
    "cached_artifact",
    "deduped",
    "doi_key",
    "normalize_url",
    "query_key",
    "retrying",
    "url_key",
]
