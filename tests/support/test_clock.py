import sys
import time

import pytest

from fetchcache.support import clock


@pytest.mark.skipif(sys.platform != "linux", reason="Linux's clocks")
def test_lifetimes_run_on_the_clock_that_counts_sleep(monkeypatch):
    slept = {time.CLOCK_BOOTTIME: 8 * 3600.0}
    monkeypatch.setattr(time, "clock_gettime", lambda which: slept.get(which, 0.0))
    assert clock._counting_sleep()() == 8 * 3600


def test_stamps_keep_their_order_when_the_clock_stands_or_slips(monkeypatch):
    readings = iter([100.0, 100.0, 99.9, 101.0])
    monkeypatch.setattr(clock, "wall", lambda: next(readings))
    stamps = [clock.stamp() for _ in range(4)]
    assert stamps == sorted(set(stamps))
