import asyncio
import gc
import os
import time

import aiohttp
import pytest
from hypothesis import HealthCheck, settings

from fetchcache import Session, retrying
from fetchcache.http import wrap
from fetchcache.support import clock
from tests import servers
from tests.helpers import check_invariants, needs_redis, until
from tests.origin import Origin

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--eager", action="store_true", help="use asyncio's eager task factory (3.12+)"
    )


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
async def loop_errors(request):
    """Fails the test if the loop logs anything, such as an exception that was never retrieved."""
    logged, loop = [], asyncio.get_running_loop()
    if request.config.getoption("--eager"):
        loop.set_task_factory(asyncio.eager_task_factory)
    loop.set_exception_handler(lambda loop, context: logged.append(context))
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


@pytest.fixture
async def origin(aiohttp_raw_server):
    origin = await Origin().start(aiohttp_raw_server)
    yield origin
    origin.gate.set()


@pytest.fixture
async def connect(loop_errors):
    """Makes wrapped clients that reuse a page for 600 s, and end with no connection in use."""
    clients = []

    def connect(client=None, **options):
        client = client or aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True))
        defaults = {"retry": retrying(max_wait=0.01), "freshness": "session"}
        clients.append(wrap(client, **defaults | options))
        return client

    yield connect
    try:
        await until(lambda: not any(c.connector and c.connector._acquired for c in clients), 2)
    finally:
        for client in clients:
            await client.close()


@pytest.fixture
async def client(connect):
    return connect()


@pytest.fixture(scope="session")
def redis_url():
    needs_redis()
    with servers.redis() as (port, _):
        yield f"redis://127.0.0.1:{port}"


@pytest.fixture(scope="session")
def cluster_url():
    needs_redis()
    with servers.redis_cluster() as port:
        yield f"redis+cluster://127.0.0.1:{port}"


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/store.db"


@pytest.fixture(params=["sqlite", "redis", "cluster"])
def store(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def job():
    """A session id that no other test uses."""
    return os.urandom(8).hex()
