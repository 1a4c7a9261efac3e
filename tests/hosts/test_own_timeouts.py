"""A caller that shares a request gets only the errors that its own timeout earns."""

import asyncio
import random

import pytest
from aiohttp import ClientTimeout, web

from fetchcache.http import HostPausedError, Politeness
from tests.helpers import spawn, until
from tests.hosts.helpers import script, status
from tests.origin import text

pytestmark = pytest.mark.usefixtures("gate")
SHORT = ClientTimeout(total=20)
PAUSE = (429, {"Retry-After": "100"})


def waiting(gate):
    return sum(len(host.waiting) for host in gate.hosts.values())


async def together(*calls):
    return await asyncio.gather(*calls, return_exceptions=True)


async def test_a_chunked_body_that_comes_after_the_first_callers_timeout(
    origin, connect, session, monkeypatch
):
    async def once_it_is_all_here(request, handler):
        response = await handler(request)
        await until(response.content.is_eof)
        return response

    # A request that began late, as after a pause, outlives its caller by as much.
    monkeypatch.setattr("fetchcache.http.loader.OriginLoader._abandon", lambda *_: None)
    client = connect(inner=[once_it_is_all_here])
    origin.stream(b"page")
    origin.gate.clear()
    hasty = asyncio.ensure_future(text(client, origin(), timeout=ClientTimeout(total=0.1)))
    patient = asyncio.ensure_future(text(client, origin()))
    with pytest.raises(TimeoutError):
        await hasty
    origin.gate.set()
    assert (await patient, origin.count()) == ("page", 1)


async def test_another_clients_rate_fails_no_joiner(origin, connect):
    slow, free = connect(politeness=Politeness(rate=0.001)), connect()
    await status(slow, origin("/other"))
    refused, served = await together(status(slow, origin(), timeout=SHORT), status(free, origin()))
    assert (type(refused), served, origin.count()) == (HostPausedError, 200, 1)


async def test_another_tokens_pause_fails_no_joiner(origin, connect):
    client = connect(ignore_headers=["X-Api-Key"], retry=None)
    script(origin, (429, {"Retry-After": "1000"}), path="/busy")
    await status(client, origin("/busy"), headers={"X-Api-Key": "ann"})
    ann, bob = await together(
        *(status(client, origin(), headers={"X-Api-Key": who}) for who in ("ann", "bob"))
    )
    assert (type(ann), bob, origin.count()) == (HostPausedError, 200, 1)


async def test_a_joiner_that_wakes_late_is_not_charged_the_pause_twice(origin, connect, now):
    async def busy_loop(request, handler):
        try:
            return await handler(request)
        except HostPausedError:
            now.advance(100)
            raise

    client = connect(inner=[busy_loop], retry=None)
    script(origin, PAUSE, path="/busy")
    origin.gate.clear()
    busy = await spawn(status(client, origin("/busy")))
    origin.gate.set()
    await busy
    patient = status(client, origin(), timeout=ClientTimeout(total=150))
    refused, served = await together(status(client, origin(), timeout=SHORT), patient)
    assert (type(refused), served) == (HostPausedError, 200)


async def test_those_who_cannot_wait_either_do_not_take_turns_to_fail(origin, connect, session):
    client = connect(politeness=Politeness(rate=0.001))
    await status(client, origin("/other"))
    outcomes = await together(*(status(client, origin(), timeout=SHORT) for _ in range(50)))
    assert {type(it) for it in outcomes} == {HostPausedError}
    assert session.stats.misses == 2


async def test_a_patient_latecomer_takes_over_a_body_that_is_asked_for_again(
    origin, connect, gate, now
):
    leader, other, rest = connect(), connect(retry=None), asyncio.Event()
    origin.stream(b"first ", rest, b"last")
    script(origin, (429, {"Retry-After": "10"}), path="/busy")
    await leader.get(origin())
    async with other.get(origin(), timeout=SHORT):
        await status(other, origin("/busy"))
        await leader.close()
        await until(lambda: waiting(gate))
        async with other.get(origin()) as patient:
            (turn,) = next(iter(gate.hosts.values())).waiting
            gate.answered(turn, *PAUSE)
            await until(lambda: turn not in next(iter(gate.hosts.values())).waiting)
            now.advance(100)
            rest.set()
            assert await patient.text() == "first last"


async def test_a_later_caller_has_its_own_time_for_robots_txt(origin, connect, now):
    @origin.route("/robots.txt")
    async def moved(request):
        await is_paused.wait()
        return web.Response(status=302, headers={"Location": "/rules.txt"})

    client, is_paused = connect(politeness=Politeness(robots="me")), asyncio.Event()
    script(origin, (429, {"Retry-After": "0.5"}), path="/busy")
    early = await spawn(status(client, origin("/a"), timeout=SHORT))
    await origin.saw(1, "/robots.txt")
    now.advance(19.9)
    late = await spawn(status(client, origin("/b"), timeout=SHORT))
    await status(connect(retry=None), origin("/busy"))
    is_paused.set()
    refused, served = await together(early, late)
    assert (type(refused), served) == (HostPausedError, 200)


@pytest.mark.parametrize("seed", range(4))
async def test_patient_callers_among_hasty_ones_never_fail(origin, connect, seed):
    rng, refusals = random.Random(seed), [429, 503, 429]

    async def answer(request):
        await asyncio.sleep(rng.random() * 0.08)
        if refusals and rng.random() < 0.3:
            return web.Response(status=refusals.pop(), headers={"Retry-After": "0.2"})
        response = web.Response(text="page")
        response.enable_chunked_encoding()
        return response

    async def call(total, delay, path):
        await asyncio.sleep(delay)
        return await status(client, origin(path), timeout=ClientTimeout(total=total))

    client, paths = connect(), [f"/{number}" for number in range(12)]
    origin.handlers.update(dict.fromkeys(paths, answer))
    totals = [rng.choice([0.03, 0.05, 0.1, 0.25, 120]) for _ in range(300)]
    outcomes = await together(*(call(it, rng.random() / 2, rng.choice(paths)) for it in totals))
    patient = {it for it, total in zip(outcomes, totals, strict=True) if total == 120}
    assert 200 in patient
    assert patient <= {200, 429, 503}
