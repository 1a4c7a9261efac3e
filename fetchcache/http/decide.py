"""What to do with a request, given what is known. It changes nothing and does no I/O."""

from enum import Enum
from typing import NamedTuple

from fetchcache.core.protocols import LOADED, Outcome
from fetchcache.http.lookup import Lookup
from fetchcache.http.records import ResponseRecord
from fetchcache.http.sharing import CALLER


class Step(Enum):
    """The next thing to do for a request."""

    SERVE = "answer with the record"
    LOAD = "ask the cache, which answers from memory, a flight, a store or the origin"
    RELOAD = "ask the origin through the cache, whatever is kept or under way"
    NARROW = "move to a key beside this one, and look again"
    BYPASS = "send the request for this caller alone"


SERVE, LOAD, RELOAD, NARROW, BYPASS = Step


class UnderWay(NamedTuple):
    """A flight for the key that this request would have to wait on."""

    timeouts: str  # on its socket
    is_outdated: bool  # it has stalled, or it was sent before a write to its origin ended


class Known(NamedTuple):
    """What there is for a request's key. `outcome` is None until the cache has been asked."""

    record: ResponseRecord | None
    outcome: Outcome | None = None
    lost_cookie: bool = False  # the record set a cookie that this jar no longer has
    goes_alone: bool = False  # the last response for this key couldn't be shared
    under_way: UnderWay | None = None
    overtaken: bool = False  # a write dropped the record while it was on its way


def decide(lookup: Lookup, known: Known) -> tuple[Step, tuple[str, ...]]:
    """The step and, for `NARROW`, what to narrow the key by."""
    record, outcome, lost_cookie, goes_alone, under_way, overtaken = known
    if outcome is LOADED:
        return SERVE, ()
    if record is not None:
        if record.sharing.audience is CALLER:
            return BYPASS, ()
        if (vary := record.value.vary) and not lookup.fits(vary):
            return NARROW, tuple(vary)
        if lost_cookie or (overtaken and record.arriving is not None):
            return RELOAD, ()
        if outcome is not None and not overtaken:
            return SERVE, ()
    if goes_alone:
        return BYPASS, ()
    if lookup.refresh or (under_way is not None and under_way.is_outdated):
        return RELOAD, ()
    if under_way is not None and under_way.timeouts != lookup.vary_value("timeouts"):
        return NARROW, ("timeouts",)
    return LOAD, ()
