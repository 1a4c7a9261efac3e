"""Is a record fresh, for this caller? Memory, stores, functions and HTTP all ask here."""

from dataclasses import dataclass
from enum import Enum
from math import inf

from fetchcache.core.record import Record


@dataclass(frozen=True, slots=True)
class Limits:
    """What one caller will take, in seconds. They narrow a record's lifetime, whoever wrote it."""

    ttl: float = inf
    stale_while_revalidate: float = 0.0
    stale_if_error: float = 0.0
    # The directives of an HTTP request (RFC 9111, section 5.2.1).
    max_age: float = inf
    min_fresh: float = -inf
    max_stale: float = -inf
    any_age: bool = False  # an offline session takes whatever there is


NO_LIMITS = Limits()
ANY_AGE = Limits(any_age=True)


class Verdict(Enum):
    """What a caller may do with a record."""

    FRESH = "use it"
    TOLERATED = "it is stale, and the caller asked for it all the same"
    REVALIDATE = "use it, and fetch a new one in the background"
    FALLBACK = "use it only if a fetch fails"
    EXPIRED = "don't use it"


FRESH, TOLERATED, REVALIDATE, FALLBACK, EXPIRED = Verdict


def judge(record: Record, limits: Limits, now: float) -> Verdict:
    left = seconds_left(record, limits, now)
    if left < limits.min_fresh or now - record.born + record.initial_age > limits.max_age:
        return EXPIRED
    if left > 0:
        return FRESH
    if limits.any_age:
        return TOLERATED
    if not record.may_be_stale:
        return EXPIRED
    if -left <= limits.max_stale:
        return TOLERATED
    if -left < limits.stale_while_revalidate:
        return REVALIDATE
    return FALLBACK if -left < limits.stale_if_error else EXPIRED


def seconds_left(record: Record, limits: Limits, now: float) -> float:
    """How much longer it is fresh for this caller. Below 0, how long it has been stale."""
    left, expires = limits.ttl - (now - record.born), record.expires
    return left if expires is None or left < expires - now else expires - now  # `min` is slow
