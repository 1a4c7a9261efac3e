import asyncio
import time
from email.utils import formatdate

import aiohttp
import pytest
import tenacity
from aiohttp import web

from fetchcache import cached_artifact, retrying
from tests.helpers import Gated, counting, settle, spawn

pytestmark = pytest.mark.usefixtures("session")


def recorded(policy):
    """Make `policy` list its waits in `.waits` and skip them."""

    async def sleep(seconds):
        policy.waits.append(seconds)

    policy.waits, policy.sleep = [], sleep
    return policy


def failing(*errors, retry):
    def result(name):
        attempt = fetch.calls.count(name) - 1
        if attempt < len(errors):
            raise errors[attempt]
        return "ok"

    fetch = counting(result, retry=retry)
    return fetch


def status(code, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return aiohttp.ClientResponseError(None, (), status=code, headers=headers)


@pytest.mark.parametrize(
    ("error", "retried"),
    [
        *((status(code), True) for code in (408, 429, 500, 502, 503, 504)),
        *((status(code), False) for code in (400, 401, 404, 501)),
        (ConnectionResetError(), True),
        (TimeoutError(), True),
        (aiohttp.ServerDisconnectedError(), True),
        (aiohttp.ClientPayloadError(), True),
        (aiohttp.ClientSSLError(None, OSError()), False),
        (FileNotFoundError(), False),
        (ValueError(), False),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_what_is_retried(error, retried):
    fetch = failing(error, retry=recorded(retrying()))
    (outcome,) = await asyncio.gather(fetch("a"), return_exceptions=True)
    assert outcome == ("ok" if retried else error)


async def test_backoff_grows_with_jitter_and_ends_in_the_original_error(session):
    policy, error = recorded(retrying(6, max_wait=1)), TimeoutError()
    fetch = failing(*[error] * 9, retry=policy)
    assert await asyncio.gather(fetch("a"), fetch("a"), return_exceptions=True) == [error] * 2
    for wait, ceiling in zip(policy.waits, (0.2, 0.4, 0.8, 1, 1), strict=True):
        assert ceiling / 2 <= wait <= ceiling
    assert len(set(policy.waits)) == 5
    assert (len(fetch.calls), session.stats.retries, session.stats.errors) == (6, 5, 1)


async def test_retry_after():
    policy = recorded(retrying(4))
    asks = ["7", formatdate(time.time() + 30, usegmt=True), "soon"]
    assert await failing(*(status(429, Retry_After=ask) for ask in asks), retry=policy)("a") == "ok"
    assert policy.waits[0] == 7
    assert 25 < policy.waits[1] <= 30
    assert policy.waits[2] < 1


async def test_retry_after_over_max_wait_gives_up_at_once():
    policy = recorded(retrying(max_wait=5))
    with pytest.raises(aiohttp.ClientResponseError):
        await failing(status(503, Retry_After="6"), retry=policy)("a")
    assert policy.waits == []


@pytest.mark.parametrize("on", [KeyError, (KeyError,), lambda error: "k" in error.args])
async def test_on(on):
    with pytest.raises(TimeoutError):
        await failing(KeyError("k"), TimeoutError(), retry=recorded(retrying(on=on)))("a")


async def test_flights_share_no_retry_state():
    fetch = failing(TimeoutError(), TimeoutError(), retry=recorded(retrying()))
    assert await asyncio.gather(*(fetch(str(n)) for n in range(50))) == ["ok"] * 50
    assert len(fetch.calls) == 150


async def test_any_tenacity_policy_keeps_its_hooks_and_the_original_error():
    slept = []
    policy = tenacity.AsyncRetrying(stop=tenacity.stop_after_attempt(2), before_sleep=slept.append)
    with pytest.raises(KeyError):
        await failing(ValueError(), KeyError(), retry=policy)("a")
    assert len(slept) == 1


async def test_a_fallback_for_a_failure_is_not_stored():
    policy = tenacity.AsyncRetrying(
        stop=tenacity.stop_after_attempt(1), retry_error_callback=lambda state: "fallback"
    )
    fetch = failing(OSError(), retry=policy)
    assert [await fetch("a"), await fetch("a")] == ["fallback", "ok"]


async def test_no_policy_retries_a_cancellation():
    gated = Gated(retry=tenacity.AsyncRetrying(retry=tenacity.retry_always))
    (await spawn(gated.fetch("a"))).cancel()
    await settle()
    assert len(gated.calls) == 1


async def test_against_a_real_server(aiohttp_client):
    statuses = [503, 429, 200]

    async def handle(request):
        return web.Response(status=statuses.pop(0), text="page")

    app = web.Application()
    app.router.add_get("/", handle)
    client = await aiohttp_client(app, raise_for_status=True)

    @cached_artifact(key=str, retry=retrying(max_wait=0.01))
    async def fetch(path):
        async with client.get(path) as response:
            return await response.text()

    assert await asyncio.gather(*map(fetch, "/" * 20)) == ["page"] * 20


@pytest.mark.parametrize("options", [{"attempts": 0}, {"max_wait": -1}, {"on": int}, {"on": 3}])
def test_bad_options(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        retrying(**options)


async def test_a_policy_sees_the_calls_own_arguments():
    states = []
    policy = tenacity.AsyncRetrying(stop=tenacity.stop_after_attempt(2), before_sleep=states.append)

    @cached_artifact(key=lambda name, fn: name, retry=policy)
    async def fetch(name, *, fn):
        raise OSError

    with pytest.raises(OSError):
        await fetch("a", fn=1)
    assert [(it.fn.__name__, it.args, it.kwargs) for it in states] == [("fetch", ("a",), {"fn": 1})]
