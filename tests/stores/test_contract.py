"""What every store must do. Each operation goes through a real batcher."""

import asyncio

import pytest

from fetchcache.stores import backend_factory
from fetchcache.stores.batcher import Batcher, Health
from fetchcache.stores.protocol import (
    ANY_VALUE,
    Address,
    Busy,
    Changes,
    Claim,
    Clear,
    Drop,
    Fill,
    Granted,
    Read,
    Release,
    Renew,
)
from fetchcache.support.hashing import digest

ANN, BOB, CAT = (letter * 32 for letter in "abc")


def value(token, body=b"body"):
    return b"\1" + token.encode() + body


@pytest.fixture(params=["", "1" * 32], ids=["alone", "in a group"])
def at(request, job):
    return Address(digest(job), request.param)


@pytest.fixture
async def batcher(store, job):
    faults = []
    batcher = Batcher(
        lambda: backend_factory(store)(digest(job)), Health(faults.append), Clear("*")
    )
    yield batcher
    batcher.close_soon()
    await batcher.task
    assert faults == []


async def filled(batcher, at, token=ANN, life=100):
    await batcher.ask(Claim(at, token, ANY_VALUE))
    assert await batcher.ask(Fill(at, token, value(token), life))


async def test_claim_gives_a_lease_then_busy_then_the_value(batcher, at):
    assert await batcher.ask(Read(at)) is None
    assert await batcher.ask(Claim(at, ANN)) == await batcher.ask(Claim(at, ANN)) == Granted(ANN)
    assert await batcher.ask(Renew(at, ANN, "note"))
    assert await batcher.ask(Claim(at, BOB)) == Busy(ANN, "note")
    assert not await batcher.ask(Renew(at, BOB))
    assert not await batcher.ask(Fill(at, BOB, value(BOB), 100))
    assert await batcher.ask(Fill(at, ANN, value(ANN), 100))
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
    assert not await batcher.ask(Fill(at, BOB, value(BOB), 100))


async def test_an_open_lease_is_shared_by_those_who_waited(batcher, at):
    await batcher.ask(Claim(at, CAT)), await batcher.ask(Release(at, CAT, True))
    assert await batcher.ask(Claim(at, ANN)) == Granted(ANN)  # nobody waited, so it closed
    await batcher.ask(Claim(at, BOB)), await batcher.ask(Release(at, ANN, True))
    assert [await batcher.ask(Claim(at, token)) for token in (BOB, CAT)] == [Granted(ANN)] * 2
    assert [await batcher.ask(Fill(at, ANN, value(ANN), 100)) for _ in range(2)] == [True, False]


@pytest.mark.parametrize("how", ["member", "group", "clear"])
async def test_dropping_voids_the_value_and_the_lease(batcher, at, how):
    sibling, unrelated = Address(at.group, "2" * 32), Address(digest(at.group), "")
    for address in (at, sibling, unrelated):
        await filled(batcher, address)
    await batcher.ask(Claim(at, BOB, ANN))
    cursor, _ = await batcher.ask(Changes(None))
    target = at if how == "member" else Address(at.group, "")
    await batcher.ask(Clear("change") if how == "clear" else Drop(target, "change"))
    assert not await batcher.ask(Fill(at, BOB, value(BOB), 100))
    left = [await batcher.ask(Read(address)) is not None for address in (at, sibling, unrelated)]
    assert left == [False, how == "member" and bool(at.member), how != "clear"]
    cursor, changes = await batcher.ask(Changes(cursor))
    assert (changes, (await batcher.ask(Changes(cursor)))[1]) == (["change"], [])


async def test_values_expire(batcher, at):
    await filled(batcher, at, life=0.01)
    await asyncio.sleep(0.03)
    assert await batcher.ask(Claim(at, BOB)) == Granted(BOB)
    assert await batcher.backend.usage() == (0, 0, 0, 1)
