"""The pauses that a host asks for."""

import asyncio
import time
from datetime import UTC, datetime
from email.utils import formatdate

import aiohttp
import pytest
from aiohttp import ClientTimeout
from multidict import CIMultiDict

from fetchcache import Session, cached_artifact, retrying
from fetchcache.hosts.gate import MAX_HOSTS
from fetchcache.hosts.line import Turn
from fetchcache.hosts.signals import pause_asked
from fetchcache.http import HostPausedError, Politeness
from fetchcache.http.aiohttp.middleware import split_middlewares
from tests.helpers import spawn, until
from tests.hosts.helpers import order, pages, script, status, statuses
from tests.origin import Origin, text

pytestmark = pytest.mark.usefixtures("gate")
SHORT = ClientTimeout(total=20)
PAUSE = (429, {"Retry-After": "100"})


def waiting(gate):
    return sum(len(host.waiting) for host in gate.hosts.values())


def quota(reset, remaining="0", prefix="X-RateLimit"):
    return {f"{prefix}-Remaining": remaining, f"{prefix}-Reset": str(reset)}


@pytest.mark.parametrize(
    ("code", "headers", "seconds"),
    [
        (403, lambda now: {"retry-after": "30"}, 30),
        (503, lambda now: {"Retry-After": formatdate(now + 30, usegmt=True)}, 30),
        (429, lambda now: {"Retry-After": "9" * 400}, 3600),
        (429, lambda now: {"Retry-After": "-5"}, 0),
        (202, lambda now: {"Retry-After": "30"}, 0),
        (403, lambda now: {}, 0),
        (200, lambda now: quota(30), 30),
        (403, lambda now: quota(int(now + 30)), 30),
        (200, lambda now: quota(int((now + 30) * 1000), prefix="x-rate-limit"), 30),
        (200, lambda now: quota(30, "0.0", "RateLimit"), 30),
        (200, lambda now: quota(datetime.fromtimestamp(now + 30, UTC).isoformat()), 30),
        (200, lambda now: quota(int(now - 470)) | {"Date": formatdate(now - 500, usegmt=True)}, 30),
        (429, lambda now: quota(300) | {"Retry-After": "30"}, 30),
        (200, lambda now: quota(30, "1"), 0),
        (200, lambda now: quota(int(now - 30)), 0),
        (200, lambda now: quota("nan"), 0),
        (200, lambda now: {"X-RateLimit-Remaining": "0"}, 0),
    ],
)
def test_what_asks_for_a_pause(code, headers, seconds):
    asked = pause_asked(code, CIMultiDict(headers(time.time())))
    assert asked == pytest.approx(seconds, abs=1.5 if seconds else 0)


@pytest.mark.parametrize("reply", [PAUSE, (403, PAUSE[1]), (200, quota(100))])
async def test_a_pause_holds_those_that_wait_for_a_connection(origin, connect, gate, now, reply):
    connector = aiohttp.TCPConnector(limit=1)
    client = connect(aiohttp.ClientSession(connector=connector), retry=None)
    script(origin, reply)
    calls = await spawn(statuses(client, pages(origin, 41)))
    await until(lambda: waiting(gate) == 40)
    assert (origin.count(), connector._acquired) == (1, set())
    now.advance(100)
    assert await calls == [reply[0]] + [200] * 40
    assert sorted(order(origin)) == list(range(41))
    assert len({id(request.protocol) for request in origin.requests}) == 1


async def test_a_caller_that_cannot_wait_gets_the_429_or_the_pause(origin, connect):
    client = connect(retry=retrying(max_wait=600))
    script(origin, PAUSE)
    async with client.get(origin(), timeout=SHORT) as response:
        assert (response.status, await response.text()) == (429, "status 429")
    with pytest.raises(HostPausedError, match=r"127\.0\.0\.1:\d+ asked for a pause") as caught:
        await status(client, origin(), timeout=SHORT)
    assert isinstance(caught.value, aiohttp.ClientError) and isinstance(caught.value, TimeoutError)
    assert 90 < caught.value.seconds <= 100
    assert origin.count() == 1


async def test_a_client_with_no_timeout_can_limit_the_pauses_it_sits_out(origin, connect):
    client = connect(aiohttp.ClientSession(timeout=ClientTimeout()), retry=retrying(max_wait=600))
    split_middlewares(client)[0].caching.config.longest_pause = 30
    script(origin, PAUSE)
    async with asyncio.timeout(20):
        assert await status(client, origin()) == 429
        with pytest.raises(HostPausedError):
            await status(client, origin())


async def test_waiters_learn_of_a_longer_pause_at_once(origin, connect, gate):
    connector = aiohttp.TCPConnector(limit=1)
    client = connect(aiohttp.ClientSession(connector=connector))
    script(origin, (429, {"Retry-After": "0.1"}), PAUSE)
    outcomes = await statuses(client, pages(origin, 10), timeout=SHORT)
    assert outcomes[:2] == [429, 429]
    assert {type(it) for it in outcomes[2:]} == {HostPausedError}


async def test_each_caller_of_one_url_is_judged_by_its_own_timeout(origin, client, gate, now):
    script(origin, PAUSE, path="/busy")
    await status(client, origin("/busy"))
    hasty, patient = (
        asyncio.create_task(status(client, origin(), **it)) for it in ({"timeout": SHORT}, {})
    )
    with pytest.raises(HostPausedError):
        await hasty
    await until(lambda: waiting(gate) == 1)
    async with asyncio.timeout(10):
        with pytest.raises(HostPausedError):
            await status(client, origin(), timeout=SHORT)
    now.advance(100)
    assert (await patient, origin.count()) == (200, 1)


@pytest.mark.parametrize("met_by", ["its own request", "another request"])
async def test_a_joiner_learns_of_a_pause_that_begins_later(origin, connect, session, now, met_by):
    policy, may_retry = retrying(max_wait=600), asyncio.Event()
    policy.sleep = lambda seconds: may_retry.wait()
    client = connect(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=1)), retry=policy)
    origin.gate.clear()
    path = "/" if met_by == "its own request" else "/busy"
    script(origin, PAUSE, path=path)
    first = await spawn(status(client, origin(path)))
    patient = await spawn(status(client, origin()))
    hasty = await spawn(status(client, origin(), timeout=SHORT))
    await until(lambda: session.stats.coalesced)
    origin.gate.set()
    with pytest.raises(HostPausedError, match="asked for a pause"):
        await hasty
    now.advance(100)
    may_retry.set()
    assert (await first, await patient, len(origin.requests)) == (200, 200, 2 + (path != "/"))


@pytest.mark.parametrize("joins", ["at once", "later"])
@pytest.mark.parametrize("kept", ["nothing", "a stale page", "a fallback"])
async def test_a_joiner_learns_of_a_distant_turn(origin, connect, gate, now, joins, kept):
    grace = 999 if kept == "a fallback" else None
    client = connect(politeness=Politeness(rate=0.01), ttl=1, stale_if_error=grace)
    await text(client, origin("/other" if kept == "nothing" else "/"))
    now.advance(2)
    ahead = await spawn(text(client, origin("/ahead")))
    patient = asyncio.create_task(text(client, origin()))
    if joins == "later":
        await until(lambda: waiting(gate) == 2)
    hasty = asyncio.create_task(text(client, origin(), timeout=SHORT))
    if grace:
        assert await hasty == "1"
    else:
        with pytest.raises(HostPausedError, match="the next turn"):
            await hasty
    for call in ahead, patient:
        now.advance(100)
        await call
    assert len(origin.requests) == 3


async def test_the_most_patient_reader_takes_over_a_body(origin, connect, gate, now):
    leader, other, rest = connect(), connect(), asyncio.Event()
    origin.stream(b"first ", rest, b"last")
    await leader.get(origin())
    async with other.get(origin(), timeout=SHORT), other.get(origin()) as patient:
        script(origin, PAUSE, path="/busy")
        await status(other, origin("/busy"))
        await leader.close()
        await until(lambda: waiting(gate) or patient.content.exception())
        now.advance(100)
        rest.set()
        assert await patient.text() == "first last"


async def test_a_fetchers_own_policy_sits_out_the_pause(origin, client, now):
    async def sleep(seconds):
        now.advance(seconds)

    policy = retrying(max_wait=600)
    policy.sleep = sleep

    @cached_artifact(key=str, retry=policy)
    async def fetch(url):
        return await status(client, url, timeout=SHORT)

    script(origin, PAUSE, path="/busy")
    await status(client, origin("/busy"))
    assert await fetch(origin()) == 200


@pytest.mark.parametrize(
    "carrying",
    [
        lambda token: {"headers": {"Authorization": f"Bearer {token}"}},
        lambda token: {"headers": {"X-Api-Key": token}},
        lambda token: {"params": {"api_key": token}},
        lambda token: {"headers": {"Authorization": f"AWS4 Credential={token}, Sig={time.time()}"}},
    ],
)
async def test_one_tokens_limit_does_not_pause_anothers(origin, client, session, carrying):
    script(origin, PAUSE)
    assert await status(client, origin(), **carrying("ann")) == 429
    with pytest.raises(HostPausedError):
        await status(client, origin("/more"), timeout=SHORT, **carrying("ann"))
    assert await statuses(client, pages(origin, 9), **carrying("bob")) == [200] * 9
    assert (await status(client, origin()), session.stats.waits) == (200, 0)


async def test_a_503_pauses_every_token_and_no_other_host(origin, client, aiohttp_raw_server):
    other = await Origin().start(aiohttp_raw_server)
    script(origin, (503, PAUSE[1]))
    await status(client, origin(), headers={"Authorization": "Bearer ann"})
    with pytest.raises(HostPausedError):
        await status(client, origin(), timeout=SHORT)
    assert await status(client, other()) == 200


async def test_a_wait_is_an_event(origin, connect, now):
    events = []
    client = connect(session=Session(on_event=events.append))
    script(origin, PAUSE)
    await status(client, origin())
    call = await spawn(status(client, origin()))
    now.advance(100)
    await call
    (wait,) = [event for event in events if event.kind == "wait"]
    assert wait.host == origin.base.removeprefix("http://")
    assert wait.seconds >= 100


async def test_closing_the_client_ends_the_wait(origin, client):
    script(origin, PAUSE)
    await status(client, origin())
    calls = await spawn(statuses(client, pages(origin, 5)))
    await client.close()
    assert {type(error) for error in await calls} == {aiohttp.ClientConnectionError}


async def test_the_table_is_bounded_and_keeps_pauses_longest(gate):
    gate.answered(Turn("paused"), *PAUSE)
    for number in range(3 * MAX_HOSTS):
        gate.failed(Turn(f"dead{number}"))
    assert gate.pause_left(Turn("paused")) > 0
    for number in range(2 * MAX_HOSTS):
        gate.answered(Turn(f"paused{number}"), *PAUSE)
    assert len(gate.hosts) <= MAX_HOSTS
