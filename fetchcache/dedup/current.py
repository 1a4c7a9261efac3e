"""Where a tool call is recorded, if anywhere."""

import os
from functools import lru_cache

from fetchcache.dedup.calls import CallHistory
from fetchcache.session import Session, current_or_closed


def recording() -> tuple[Session, CallHistory] | None:
    """The session and its history, or None if this call must not be deduplicated."""
    session = current_or_closed()
    if session is None or session.cache.closed:
        if not (name := os.environ.get("FETCHCACHE_SESSION_ID")):
            return None
        settings = os.environ.get("FETCHCACHE_STATE_DIR"), os.environ.get("FETCHCACHE_DEDUP_WINDOW")
        session = _session_from_environment(name, settings)
    history = session.conversations.of_reader(session.cache.flights)
    return None if history is None else (session, history)


@lru_cache(maxsize=8)
def _session_from_environment(name: str, settings: object) -> Session:
    return Session(name, journal=True)
