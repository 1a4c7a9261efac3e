"""Which session, if any, records a tool call."""

import os
from functools import lru_cache

from fetchcache.core.singleflight import current_flight
from fetchcache.session import Session, current


def recording_session() -> Session | None:
    """The session that records this call, or None if the call must not be deduplicated."""
    session = current()
    if session is None and (name := os.environ.get("FETCHCACHE_SESSION_ID")):
        settings = os.environ.get("FETCHCACHE_STATE_DIR"), os.environ.get("FETCHCACHE_DEDUP_WINDOW")
        session = _session_from_environment(name, settings)
    # Inside a fetcher or another tool, output goes to that code, and the agent never sees it.
    inside = current_flight.get()
    if inside is None or session is None:
        return session
    return (
        None if session.cache.flights.runs(inside) or session.tool_flights.runs(inside) else session
    )


@lru_cache(maxsize=8)
def _session_from_environment(name: str, settings: object) -> Session:
    return Session(name, journal=True)
