"""What every store must do. Each operation goes through a real batcher."""

import asyncio
import time
from functools import partial

import pytest

from fetchcache.stores import backend_factory, protocol, sweep
from fetchcache.stores.batcher import Batcher
from fetchcache.stores.health import Health
from fetchcache.stores.labels import EVERYTHING
from fetchcache.stores.protocol import (
    ANY_VALUE,
    Address,
    Busy,
    Changes,
    Claim,
    Clear,
    Drop,
    Fill,
    Filled,
    Gap,
    Granted,
    Kind,
    Log,
    Mark,
    Peek,
    Place,
    Read,
    ReadMark,
    Release,
    Remove,
    Renew,
    Scan,
    Turn,
)
from fetchcache.support.hashing import digest

ANN, BOB, CAT = (letter * 32 for letter in "abc")


def value(token, body=b"body"):
    return b"\1" + token.encode() + body


@pytest.fixture(params=["", "1" * 32], ids=["alone", "in a group"])
def at(request, job):
    return Address(digest(job), request.param)


@pytest.fixture(params=["sqlite", "redis", "cluster", "valkey", "tls"])
def store_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
async def batcher(store_url, job):
    faults = []
    batcher = Batcher(partial(backend_factory(store_url), digest(job)), Health(faults.append, len))
    yield batcher
    batcher.close_soon()
    await batcher.task
    assert faults == []


async def usage(batcher):
    return await sweep.usage(lambda operations: asyncio.gather(*map(batcher.ask, operations)))


async def filled(batcher, at, token=ANN, life=100):
    await batcher.ask(Claim(at, token, ANY_VALUE))
    assert await batcher.ask(Fill(at, token, value(token), life)) is Filled.WRITTEN


async def test_claim_gives_a_lease_then_busy_then_the_value(batcher, at):
    assert await batcher.ask(Read(at)) is None
    assert await batcher.ask(Claim(at, ANN)) == await batcher.ask(Claim(at, ANN)) == Granted(ANN)
    assert await batcher.ask(Renew(at, ANN, "note"))
    assert await batcher.ask(Claim(at, BOB)) == Busy(ANN, "note")
    assert not await batcher.ask(Renew(at, BOB))
    assert await batcher.ask(Fill(at, BOB, value(BOB), 100)) is Filled.VOID
    assert await batcher.ask(Fill(at, ANN, value(ANN), 100)) is Filled.WRITTEN
    for found in (await batcher.ask(Claim(at, BOB)), await batcher.ask(Read(at))):
        assert found.data == value(ANN)
        assert 95 < found.life <= 100


async def test_one_batch_runs_in_order(batcher, at):
    batch = [Claim(at, ANN), Claim(at, BOB), Release(at, ANN, False), Claim(at, CAT), Changes(None)]
    results = await asyncio.gather(*map(batcher.ask, batch))
    assert results[:4] == [Granted(ANN), Busy(ANN, ""), None, Granted(CAT)]


async def test_a_rejected_value_stays_while_it_is_replaced(batcher, at):
    await filled(batcher, at)
    assert await batcher.ask(Claim(at, BOB, ANN)) == Granted(BOB)
    assert (await batcher.ask(Claim(at, CAT))).data == value(ANN)
    assert await batcher.ask(Claim(at, CAT, ANY_VALUE)) == Granted(CAT)
    assert await batcher.ask(Fill(at, BOB, value(BOB), 100)) is Filled.VOID


async def test_an_open_lease_is_shared_by_those_who_waited(batcher, at):
    await batcher.ask(Claim(at, CAT)), await batcher.ask(Release(at, CAT, True))
    assert await batcher.ask(Claim(at, ANN)) == Granted(ANN)  # nobody waited, so it closed
    await batcher.ask(Claim(at, BOB)), await batcher.ask(Release(at, ANN, True))
    assert [await batcher.ask(Claim(at, token)) for token in (BOB, CAT)] == [Granted(ANN)] * 2
    fills = [await batcher.ask(Fill(at, ANN, value(ANN), 100)) for _ in range(2)]
    assert fills == [Filled.WRITTEN, Filled.VOID]


@pytest.mark.parametrize("how", ["member", "group", "clear"])
async def test_dropping_voids_the_value_and_the_lease(batcher, at, how):
    sibling, unrelated = Address(at.group, "2" * 32), Address(digest(at.group), "")
    for address in (at, sibling, unrelated):
        await filled(batcher, address)
    await batcher.ask(Claim(at, BOB, ANN))
    cursor, _ = await batcher.ask(Changes(None))
    target = at if how == "member" else Address(at.group, "")
    await batcher.ask(Clear(EVERYTHING, "change") if how == "clear" else Drop(target, "change"))
    assert await batcher.ask(Fill(at, BOB, value(BOB), 100)) is Filled.VOID
    left = [await batcher.ask(Read(address)) is not None for address in (at, sibling, unrelated)]
    assert left == [False, how == "member" and bool(at.member), how != "clear"]
    cursor, changes = await batcher.ask(Changes(cursor))
    assert (changes, (await batcher.ask(Changes(cursor)))[1]) == (["change"], [])


async def test_values_expire(batcher, at):
    await filled(batcher, at, life=0.01)
    await asyncio.sleep(0.03)
    assert await batcher.ask(Claim(at, BOB)) == Granted(BOB)
    assert await usage(batcher) == (0, 0, 0, 1)


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr(protocol, "LEASE_SECONDS", 0.01)


@pytest.mark.parametrize("meanwhile", ["nothing", "a takeover", "a drop", "a clear"])
async def test_a_lease_that_merely_lapsed_can_be_filled(short_leases, batcher, at, meanwhile):
    await batcher.ask(Claim(at, ANN))
    await asyncio.sleep(0.03)
    assert (await usage(batcher)).leases == 0
    if meanwhile == "a takeover":
        assert await batcher.ask(Claim(at, BOB)) == Granted(BOB)
        await batcher.ask(Release(at, BOB, False))
    elif meanwhile == "a drop":
        await batcher.ask(Drop(Address(at.group, ""), "change"))
    elif meanwhile == "a clear":
        await batcher.ask(Clear(EVERYTHING, "change"))
    expected = Filled.WRITTEN if meanwhile == "nothing" else Filled.VOID
    assert await batcher.ask(Fill(at, ANN, value(ANN), 100)) is expected


async def test_a_mark_keeps_its_greatest_moment_and_life_and_is_no_entry(batcher):
    cursor, _ = await batcher.ask(Changes(None))
    assert await batcher.ask(ReadMark(ANN)) is None
    moment = 1_800_000_000.123_456_7
    for mark in (Mark(ANN, 0.0, 100), Mark(ANN, moment, 0.01, "new"), Mark(ANN, 5.0, 0.01, "old")):
        await batcher.ask(mark)
    await batcher.ask(Mark(BOB, moment, 0.01))
    await asyncio.sleep(0.03)
    await batcher.backend.prune()
    kept, expired = await batcher.ask(ReadMark(ANN)), await batcher.ask(ReadMark(BOB))
    assert (kept.moment, 0.02 < kept.age < 60, expired) == (moment, True, None)
    assert (await batcher.ask(Changes(cursor)))[1] == ["new", "old"]
    assert await usage(batcher) == (0, 0, 0, 0)
    await batcher.ask(Clear(EVERYTHING, "change"))
    assert await batcher.ask(ReadMark(ANN)) is None


async def test_turns_are_spaced_and_a_pause_books_none(batcher):
    async def turn(*arguments):
        return (await batcher.ask(Turn(*arguments)))[:2]

    assert await turn(ANN, 0, 0) == (0, 0)
    turns = await asyncio.gather(*(batcher.ask(Turn(ANN, 100.5, 0)) for _ in range(3)))
    first = turns[0][2]
    assert first == pytest.approx(time.time(), abs=60)
    booked = [now + wait - first for wait, _, now in turns]
    assert booked == pytest.approx([0, 100.5, 201], abs=0.001)
    assert await turn(BOB, 100, 0) == await turn(ANN, 0, 0) == (0, 0)
    assert await turn(ANN, 0, 500) == pytest.approx((0, 500), abs=0.001)
    for interval, pause in [(0, 1), (100, 0), (0, 0)]:
        wait, paused = await turn(ANN, interval, pause)
        assert (wait, 450 < paused <= 500) == (0, True)
    await turn(CAT, 100, 0.01)
    await asyncio.sleep(0.03)
    assert await turn(CAT, 100, 0) == (0, 0)
    assert await usage(batcher) == (0, 0, 0, 0)


async def test_the_log_gives_its_lines_in_order_or_says_that_it_overran(batcher):
    start, _ = await batcher.ask(Changes(None))
    await asyncio.gather(*map(batcher.ask, [Log("a 1"), Log("b"), Log("c")]))
    cursor, lines = await batcher.ask(Changes(start))
    assert (lines, await batcher.ask(Changes(cursor))) == (["a 1", "b", "c"], (cursor, []))
    future = "99999999999999-0" if "-" in cursor.split()[0] else "99999 1.0"
    assert await batcher.ask(Changes(future)) == (cursor, Gap.GONE)


async def test_values_are_scanned_peeked_at_and_removed_in_bulk(batcher, at, job):
    await filled(batcher, at)
    place, absent = Place(digest(job), *at), Place(digest(job), CAT, "")
    cursor, places = await batcher.ask(Scan(Kind.VALUES, None))
    while cursor is not None:
        cursor, more = await batcher.ask(Scan(Kind.VALUES, cursor))
        places += more
    assert places == [place]
    glimpse, nothing = await batcher.ask(Peek(Kind.VALUES, [place, absent], 3))
    assert (glimpse[:2], 95 < glimpse.life <= 100, nothing) == ((b"\1aa", 37), True, None)
    assert await batcher.ask(Remove(Kind.VALUES, [place, absent])) == 1
    assert await batcher.ask(Read(at)) is None
