import asyncio
import gc
import os
import time

import pytest
from hypothesis import HealthCheck, settings

from fetchcache import Session, clock
from tests.helpers import check_invariants

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("FETCHCACHE_TEST_NO_SKIPS"):
        report.outcome = "failed"
    return report


@pytest.fixture(autouse=True)
def private_environment(monkeypatch, tmp_path):
    for name in ("SESSION_ID", "DEDUP_WINDOW", "FOOTER"):
        monkeypatch.delenv(f"FETCHCACHE_{name}", raising=False)
    monkeypatch.setenv("FETCHCACHE_STATE_DIR", str(tmp_path / "state"))


class FakeClock:
    """The real clocks plus an offset, so that servers' dates still make sense."""

    offset = 0.0

    def advance(self, seconds):
        self.offset += seconds


@pytest.fixture
def now(monkeypatch):
    fake = FakeClock()
    monkeypatch.setattr(clock, "monotonic", lambda: time.monotonic() + fake.offset)
    monkeypatch.setattr(clock, "wall", lambda: time.time() + fake.offset)
    return fake


@pytest.fixture
async def loop_errors():
    """Fails the test if the loop logs anything, such as an exception that was never retrieved."""
    logged = []
    asyncio.get_running_loop().set_exception_handler(lambda loop, context: logged.append(context))
    yield
    gc.collect(1)
    assert logged == []


@pytest.fixture
async def session(loop_errors):
    """A current session that must end with no flight left and an exact byte count."""
    async with Session() as session:
        yield session
        for _ in range(20):
            await asyncio.sleep(0)
        check_invariants(session, idle=True)
