"""During a run of hits a plain read goes first, with no flight and no lease."""

import asyncio
import os
from random import Random

import pytest

from fetchcache.stores.tier import READ_AFTER_HITS
from tests.helpers import check_invariants, counting
from tests.origin import outcome, text
from tests.stores.helpers import always_read_ahead, changing, start


async def test_a_run_of_hits_reads_plainly_and_still_fetches_each_miss_once(worker):
    fetch, names = counting(namespace="n"), [str(number) for number in range(READ_AFTER_HITS + 2)]
    writer, readers = worker(), [worker(), worker()]
    await writer.put("stale", "old", namespace="n", ttl=1000)
    for session in (writer, *readers, late := worker()):
        for name in names:
            await start(session, fetch(name))
    assert await asyncio.gather(*(start(it, fetch("new")) for it in readers * 3)) == ["new"] * 6
    assert await start(late, counting(namespace="n", ttl=1e-6)("stale")) == "stale"
    assert (fetch.calls, late.cache.tier.expects_hits) == ([*names, "new"], False)


@pytest.mark.parametrize("how", ["invalidate", "refresh", "put", "clear", "nothing"])
async def test_a_plain_read_never_outlives_a_change_that_came_meanwhile(worker, now, how):
    fetch, writer, reader = changing(), worker(), worker()
    for session in (writer, reader):
        for number in range(READ_AFTER_HITS):
            await start(session, fetch(str(number)))
    await start(writer, fetch("a"))
    fetch.truth["a"] = "new"
    change = {
        "invalidate": lambda: fetch.invalidate("a"),
        "refresh": lambda: fetch.refresh("a"),
        "put": lambda: reader.put("a", "new", namespace="n"),
        "clear": reader.clear,
        "nothing": lambda: asyncio.sleep(0),
    }[how]
    await reader.cache.catch_up()
    reading = start(reader, fetch("a"))
    await asyncio.sleep(0)
    assert not reader.cache.flights.here().running
    await asyncio.gather(reading, start(reader, change()))
    if how == "nothing":  # and it hears of other workers' changes as any other entry does
        await start(writer, fetch.invalidate("a"))
        now.advance(2.1)
    assert await start(reader, fetch("a")) == "new"
    check_invariants(reader)


@pytest.mark.parametrize("seed", range(3))
async def test_no_call_gets_a_value_older_than_its_workers_last_finished_change(worker, seed):
    session, random, names = worker(max_bytes=6000), Random(seed), "abcdefgh"
    fetch, finished = changing(), dict.fromkeys(names, 0)
    fetch.truth = dict(finished)
    if seed:
        always_read_ahead(session)
    else:
        session.cache.tier.note_claim = lambda was_hit: None

    async def change(name):
        for version in range(1, 20):
            fetch.truth[name] = version
            await random.choice([
                lambda: fetch.invalidate(name),
                lambda: fetch.refresh(name),
                lambda: session.put(name, fetch.truth[name], namespace="n"),
                lambda: session.clear(namespace="n") if name == "a" else fetch.invalidate(name),
            ])()  # fmt: skip
            finished[name] = version

    async def read():
        while not changes.done():
            least = finished[name := random.choice(names)]
            assert await fetch(name) >= least
            await asyncio.sleep(0)

    with session.use():
        changes = asyncio.gather(*map(change, names))
        await asyncio.gather(changes, *(read() for _ in range(8)))
    check_invariants(session)


async def test_small_large_and_missing_values_in_any_order(worker):
    random, writer, reader = Random(1), worker(), worker()
    values = {str(n): os.urandom(random.choice([0, 10, 10, 10, 50_000])) for n in range(60)}
    for name, value in values.items():
        await writer.put(name, value, namespace="n", ttl=50)
    always_read_ahead(reader)
    fetch, names = counting(lambda name: b"new", namespace="n"), [*values, "x", "y", "z"]
    random.shuffle(names)
    for at in range(0, len(names), 3):
        found = await asyncio.gather(*(start(reader, fetch(it)) for it in names[at : at + 3]))
        assert found == [values.get(it, b"new") for it in names[at : at + 3]]
    assert sorted(fetch.calls) == ["x", "y", "z"]
    for name in values:
        expires = reader.cache.tables["n"][name].expires - writer.cache.tables["n"][name].expires
        assert expires <= 0.01


async def test_a_resumed_crawl_gets_its_own_pages_with_no_flight(worker, origin, connect):
    paths = [f"/{number}" for number in range(READ_AFTER_HITS + 5)]
    origin.reply(paths[-1], Vary="Referer")
    first, resumed = connect(session=worker()), connect(session=(session := worker()))
    for path in paths:
        await text(first, origin(path))
    for path in paths[:-2]:
        assert await outcome(resumed, origin(path)) == "hit"
    session.cache.tier.lease = None  # which a flight would call
    assert await outcome(resumed, origin(paths[-2])) == "hit"
    del session.cache.tier.lease
    assert await text(resumed, origin(paths[-1]), headers={"Referer": "/other"}) == "2"
    assert await text(resumed, origin(paths[0]), headers={"Authorization": "ann"}) == "2"
    assert (session.stats.hits, len(origin.requests)) == (len(paths) - 1, len(paths) + 2)


@pytest.mark.parametrize("how", ["PUT", "a write with its token", "invalidate_url", "elsewhere"])
async def test_a_plain_read_of_a_response_never_outlives_a_write(worker, origin, connect, now, how):
    writer, reader, token = worker(), worker(), {"headers": {"Authorization": "ann"}}
    theirs, ours = (connect(session=it, identity="ann") for it in (writer, reader))
    await text(ours, origin("/login"), "POST", **token)
    await text(theirs, origin(), **token)
    origin.reply(body=b"new")
    always_read_ahead(reader)
    await reader.cache.catch_up()
    change = {
        "PUT": lambda: text(ours, origin(), "PUT"),
        "a write with its token": lambda: text(ours, origin("/other"), "POST", **token),
        "invalidate_url": lambda: reader.invalidate_url(origin()),
        "elsewhere": lambda: writer.invalidate_url(origin()),
    }[how]
    await asyncio.gather(text(ours, origin(), **token), change())
    if how == "elsewhere":
        now.advance(2.1)
    assert await text(ours, origin(), **token) == "new"
    check_invariants(reader)


async def test_large_values_are_read_a_few_at_a_time(worker):
    writer, reader, names = worker(), worker(max_bytes=0), [str(number) for number in range(40)]
    for name in names:
        await writer.put(name, os.urandom(600_000), namespace="n")
    fetch, sizes = counting(namespace="n"), []
    await reader.cache.catch_up()
    backend = reader.cache.tier.batcher().backend
    run = backend.run
    backend.run = lambda operations: sizes.append(len(operations)) or run(operations)
    await asyncio.gather(*(start(reader, fetch(name)) for name in names))
    assert (fetch.calls, max(sizes) <= 5) == ([], True)
