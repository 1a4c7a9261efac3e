from math import inf

import pytest

from fetchcache.core.freshness import Limits, Verdict, judge
from fetchcache.core.key import CacheKey
from fetchcache.core.record import Record


@pytest.mark.parametrize(
    ("lifetime", "age", "limits", "verdict"),
    [
        (None, 1e9, Limits(), "FRESH"),
        (None, 10, Limits(ttl=10), "EXPIRED"),
        (10, 9, Limits(ttl=100), "FRESH"),
        (10, 10, Limits(ttl=100), "EXPIRED"),
        (100, 11, Limits(ttl=10, stale_while_revalidate=5, stale_if_error=20), "REVALIDATE"),
        (100, 15, Limits(ttl=10, stale_while_revalidate=5, stale_if_error=20), "FALLBACK"),
        (100, 30, Limits(ttl=10, stale_while_revalidate=5, stale_if_error=20), "EXPIRED"),
        (100, 11, Limits(max_age=10), "EXPIRED"),
        (100, 95, Limits(min_fresh=10), "EXPIRED"),
        (10, 15, Limits(max_stale=5), "TOLERATED"),
        (10, 16, Limits(max_stale=5), "EXPIRED"),
        (10, 1e9, Limits(max_stale=inf), "TOLERATED"),
        (10, 1e9, Limits(any_age=True), "TOLERATED"),
    ],
)
def test_verdicts(lifetime, age, limits, verdict):
    record = Record(CacheKey("n", "k"), "value", None, 0)
    record.born, record.expires = 0.0, lifetime
    assert judge(record, limits, age) is Verdict[verdict]
