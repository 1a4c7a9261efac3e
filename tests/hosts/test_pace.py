"""Finding a limit: against a model of nginx's limiter in simulated time, and against nginx."""

import math
import random

import aiohttp
import pytest

from fetchcache import retrying
from fetchcache.hosts.pace import DoubtingPace, Pace
from tests.hosts.helpers import needs_nginx, pages, script, status, statuses
from tests.hosts.limited import limited_nginx


def crawl(pace, count, limit=math.inf, burst=0, faults=0.0, now=0.0):
    """The refusals and the seconds that `count` successes take."""
    rng, excess, served_at, refusals, started = random.Random(0), 0.0, -1e9, 0, now
    while count:
        now += max(1 / pace.rate, 0.0002)
        sent, level = pace.sent(), max(0.0, excess - limit * (now - served_at) + 1)
        if level <= burst:
            excess, served_at = level, now
        if level <= burst and rng.random() >= faults:
            pace.succeeded(sent, now)
            count -= 1
        else:
            pace.refused(sent, now)
            refusals += 1
    return refusals, now - started


@pytest.mark.parametrize("kind", [Pace, DoubtingPace])
@pytest.mark.parametrize("burst", [0, 5])
@pytest.mark.parametrize("limit", [0.5, 2, 10, 25, 60, 200])
def test_it_stays_near_a_limit_with_few_refusals(kind, limit, burst):
    refusals, seconds = crawl(kind(), 1000, limit, burst)
    assert refusals <= 60
    assert seconds <= 1.3 * 1000 / limit


@pytest.mark.parametrize("limit", [1.9, 1.95, 2.05])
def test_a_short_crawl_of_a_slow_host_recovers_from_a_low_guess(limit):
    refusals, seconds = crawl(Pace(), 100, limit)
    assert refusals <= 10
    assert seconds <= 1.3 * 100 / limit


@pytest.mark.parametrize("kind", [Pace, DoubtingPace])
def test_it_follows_a_limit_down_and_up_and_away(kind):
    pace = kind()
    _, now = crawl(pace, 500, 100)
    refusals, seconds = crawl(pace, 500, 10, now=now)
    assert refusals <= 50
    assert seconds <= 1.3 * 50
    crawl(pace, 500, now=now + seconds)
    assert pace.rate == math.inf


def test_a_burst_of_refusals_makes_one_cut():
    one, many = Pace(), Pace()
    sent = one.sent()
    one.refused(sent, 0)
    for _ in range(100):
        many.refused(sent, 0)
    assert many.rate == one.rate < math.inf


@pytest.mark.parametrize("faults", [0.01, 0.05, 0.2])
def test_503s_at_random_do_not_slow_it_to_a_crawl(faults):
    assert crawl(DoubtingPace(), 2000, faults=faults)[1] < 20


async def test_a_host_that_never_pushed_back_is_not_slowed(origin, client, gate, session):
    origin.reply("/gone", 404)
    assert await statuses(client, pages(origin, 100)) == [200] * 100
    assert await status(client, origin("/gone")) == 404
    assert (gate.hosts, session.stats.waits) == ({}, 0)


async def test_a_pace_is_forgotten_once_its_host_has_been_left_alone(origin, connect, gate, now):
    client = connect(retry=None)
    script(origin, 429)
    await status(client, origin())
    (host,) = gate.hosts.values()
    assert host.lanes[""].pace.rate < math.inf
    now.advance(601)
    assert (await status(client, origin()), host.lanes) == (200, {})


@needs_nginx
@pytest.mark.parametrize("refusal", [429, 503])
async def test_every_page_gets_through_nginx(connect, gate, refusal):
    client = connect(
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=8)), retry=retrying()
    )
    with limited_nginx(50, burst=3, status=refusal) as site:
        assert await statuses(client, [f"{site.base}/{n}" for n in range(100)]) == [200] * 100
        assert 0 < len(site.times(served=False)) <= 30
