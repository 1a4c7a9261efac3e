from contextlib import AsyncExitStack

import pytest

from fetchcache import Session
from fetchcache.stores import changes, health, sqlite
from tests import servers
from tests.helpers import needs_redis


@pytest.fixture(scope="session")
def valkey_url():
    if not servers.VALKEY:
        pytest.skip("put valkey-server on the PATH, or its path in FETCHCACHE_TEST_VALKEY")
    with servers.redis(program=servers.VALKEY) as (port, _):
        yield f"redis://127.0.0.1:{port}"


@pytest.fixture(scope="session")
def tls_url():
    needs_redis()
    with servers.redis_over_tls() as url:
        yield url


@pytest.fixture
def impatient(monkeypatch):
    """Gives up on a locked file, tries a faulty store again and checks the log, all sooner."""
    monkeypatch.setattr(sqlite, "LOCK_WAIT", 0.2)
    monkeypatch.setattr(health, "BACKOFF", (0.05, 0.1))
    monkeypatch.setattr(changes, "CHECK_SECONDS", 0.05)


@pytest.fixture
async def worker(store, job, loop_errors):
    """Makes sessions with one id, which stand in for workers. None may meet a fault."""
    async with AsyncExitStack() as stack:

        def worker(id=job, **options):
            session = Session(id, store=store, **{"ttl": 100} | options)
            stack.push_async_callback(session.aclose)
            stack.callback(lambda: None if session.stats.store_errors == 0 else pytest.fail())
            return session

        yield worker
