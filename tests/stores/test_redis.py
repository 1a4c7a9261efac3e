"""Redis as it is deployed."""

import asyncio
import os
import re

import pytest
from redis import Redis

from fetchcache import Session, StoreError, cached_artifact
from fetchcache.stores import protocol
from tests import servers
from tests.cli.running import cli
from tests.helpers import ROOT, Gated, counting, needs_redis, until
from tests.origin import outcome, text
from tests.stores.helpers import changing, listed, start, stored
from tests.stores.proxy import ShardedProxy, proxy_to

pytestmark = pytest.mark.usefixtures("impatient", "loop_errors")


@pytest.fixture
def admin():
    """A client of a Redis that this test has to itself."""
    needs_redis()
    with servers.redis() as (port, _), Redis("127.0.0.1", port) as admin:
        admin.port, admin.url = port, f"redis://127.0.0.1:{port}"
        yield admin


def as_user(admin, rules):
    admin.execute_command("ACL", "SETUSER", "crawler", "on", ">secret", *rules.split())
    return f"redis://crawler:secret@127.0.0.1:{admin.port}"


def demote(admin):
    admin.execute_command("REPLICAOF", "127.0.0.1", admin.port)  # of itself: it never syncs


async def test_a_failover_behind_one_address_is_followed(admin, now):
    fetch = counting(namespace="n")
    with servers.redis() as (promoted, _):
        async with proxy_to(admin.port) as proxy:
            async with Session("job", store=proxy.url, ttl=100) as session:
                await fetch("before")
                demote(admin)
                proxy.target = promoted
                assert await fetch("during") == "during"
                await until(lambda: not session.cache.tier.health.backoff)
                await fetch("after")
            assert session.stats.store_errors == 1
        assert await stored(f"redis://127.0.0.1:{promoted}", "after") == "after"


async def test_a_connection_that_the_server_dropped_is_no_fault(admin):
    async with Session("job", store=admin.url, ttl=100) as session:
        admin.client_kill_filter(_type="normal", skipme=True)
        admin.script_flush()
        await counting(namespace="n")("a")
    assert (session.stats.store_errors, await stored(admin.url, "a")) == (0, "a")


async def test_a_user_with_no_channels_still_fetches_each_key_once(admin):
    url, gated = as_user(admin, "~fetchcache:* resetchannels +@all"), Gated(namespace="n")
    names = [str(number) for number in range(20)]

    async def fetch_all():
        return await asyncio.gather(*map(gated.fetch, names))

    async with (
        Session("job", store=url, ttl=100) as holder,
        Session("job", store=url, ttl=100) as waiter,
    ):
        holding = start(holder, fetch_all())
        await until(lambda: len(gated.calls) == 20)
        waiting = start(waiter, fetch_all())
        await until(lambda: len(waiter.cache.tier.batcher().wakers) == 20)
        for name, call in zip(names, gated.calls, strict=True):
            call.set_result(name)
        assert await holding == await waiting == names
    assert (len(gated.calls), holder.stats.store_errors, waiter.stats.store_errors) == (20, 0, 0)
    assert admin.info("commandstats")["cmdstat_subscribe"]["rejected_calls"] == 1


async def test_the_acl_in_the_manual_is_enough(admin, connect, origin):
    manual = (ROOT / "docs/stores.md").read_text()
    url = as_user(admin, re.search(r"ACL SETUSER crawler on >\S+ ([^`]+)", manual)[1])
    origin.reply("/missing", status=404)
    gated = Gated(namespace="n")
    async with (
        Session("job", store=url, ttl=100) as waiter,
        Session("job", store=f"{url}/0", ttl=100) as session,
    ):
        holding = asyncio.create_task(gated.fetch("a"))
        await until(lambda: gated.calls)
        waiting = start(waiter, gated.fetch("a"))
        await until(lambda: admin.pubsub_channels())
        await gated.finish("value")
        assert await holding == await waiting == "value"
        await text(connect(), origin("/missing")), await text(connect(), origin())
        assert await outcome(connect(session=waiter), origin("/missing")) == "hit"
        await text(connect(), origin(), "PUT")
        assert (await session.cache.tier.turn("host", 1, 0))[:2] == (0, 0)
        assert await listed(session) == [("n", None)]
        await session.clear(host="127.0.0.1"), await session.clear()
    denied = {entry["object"].partition("|")[0] for entry in admin.acl_log()}
    assert (session.stats.store_errors, waiter.stats.store_errors) == (0, 0)
    assert denied <= {"client"}  # with which redis-py offers its name, and goes on without


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ("~* +@all -@scripting", "run scripts"),
        ("~* +@all -@write", "run scripts"),
        ("~other:* +@all", r"fetchcache:\*"),
        (None, "replica"),
    ],
)
async def test_a_user_who_cannot_write_and_a_replica_fail_at_open(admin, rules, cause):
    if rules is None:
        await stored(admin.url, "marks the store as ours")
        demote(admin)
    with pytest.raises(StoreError, match=cause) as caught:
        await stored(as_user(admin, rules) if rules else admin.url, "a")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("scripts", ["refused", "misrouted"])
async def test_a_sharded_proxy_fails_at_open(admin, scripts):
    with servers.redis() as (other, _):
        async with proxy_to(admin.port, ShardedProxy) as proxy:
            proxy.other_shard = other if scripts == "misrouted" else None
            with pytest.raises(StoreError, match="sharded"):
                await stored(proxy.url, "a")
    assert admin.dbsize() == 0


@pytest.mark.parametrize("query", ["decode_responses=True", "protocol=3&decode_responses=1"])
@pytest.mark.parametrize("kind", ["redis", "cluster"])
async def test_a_url_that_other_clients_share(request, job, kind, query):
    url = f"{request.getfixturevalue(f'{kind}_url')}?{query}&client_name=crawler"
    async with Session(job, store=url, ttl=100) as session:
        await session.put("a", b"\xff", namespace="n")
    assert await stored(url, "a", job) == b"\xff"


async def test_a_burst_of_fills_to_a_distant_server_starves_no_renewal(admin, monkeypatch):
    monkeypatch.setattr(protocol, "LEASE_SECONDS", 0.4)
    body, sent = os.urandom(1_100_000), []

    @cached_artifact(key=str, namespace="n")
    async def page(number) -> bytes:
        return body

    async with proxy_to(admin.port) as proxy, Session("job", store=proxy.url, ttl=100) as session:
        proxy.delay = 0.01
        proxy.on_request = lambda data: sent.extend(re.findall(rb"(renew|fill) ", data))
        await asyncio.gather(*map(page, range(20)))
        stats = session.stats
    assert (len(admin.keys("*:v:*")), stats.entries, stats.store_errors) == (20, 20, 0)
    assert b"fill" in sent[sent.index(b"renew") :]  # renewals passed the fills that were queued


async def test_a_full_redis_can_be_cleared(admin):
    async with Session("job", store=admin.url, ttl=100) as session:
        for number in range(30):
            await session.put(str(number), os.urandom(100_000))
        admin.config_set("maxmemory", admin.info()["used_memory"] - 1_000_000)
        await changing()("refused")
        with pytest.raises(StoreError):
            await session.clear()
        await until(lambda: not session.cache.tier.health.backoff)
    assert admin.keys("*:v:*") == []


async def test_the_command_clears_a_full_redis(admin):
    async with Session("job", store=admin.url, ttl=100) as session:
        for number in range(30):
            await session.put(str(number), os.urandom(100_000))
    admin.config_set("maxmemory", admin.info()["used_memory"] - 1_000_000)
    assert (await cli("store", "clear", admin.url)).lines == [{"removed": 30}]


@pytest.mark.parametrize("then", ["nothing", "another page is stored"])
async def test_a_response_whose_mark_was_evicted_is_a_miss(admin, connect, origin, then):
    for path in ("/a", "/b"):
        origin.reply(path, status=404)

    async def ask(path):
        async with Session("job", store=admin.url, ttl=100):
            return await outcome(connect(), origin(path))

    assert [await ask("/a"), await ask("/a")] == ["fwd=uri-miss; stored", "hit"]
    ((value,), (mark,)) = admin.keys("*:v:*"), admin.keys("*:m:")
    assert admin.pttl(value) < admin.pttl(mark) < 200_000
    admin.delete(mark)
    if then != "nothing":
        admin.pexpire(value, 90_000)  # as if ten seconds had passed
        await ask("/b")
    assert await ask("/a") != "hit"


async def test_clearing_leaves_no_key_behind(admin, connect, origin):
    origin.reply("/missing", status=404)
    async with Session("job", store=admin.url, ttl=100) as session:
        for path in ("/a", "/missing", "/b"):
            await text(connect(), origin(path))
        await text(connect(), origin("/b"), "PUT")
        await session.clear()
    assert sorted(key.split(b":")[-1] for key in admin.keys("*")) == [b"format", b"log"]


@pytest.mark.parametrize("log", ["is there", "has expired"])
async def test_a_full_redis_still_answers_with_what_it_has(admin, connect, origin, log):
    fetch, names = changing(), [str(number) for number in range(40)]
    async with Session("job", store=admin.url, ttl=100):
        await asyncio.gather(*map(fetch, names), text(connect(), origin()))
    if log == "has expired":
        admin.delete(*admin.keys("*:log"))
    admin.config_set("maxmemory", 1)
    fetch.calls.clear()
    async with Session("job", store=admin.url, offline=True) as session:
        assert (await fetch("1"), len(await listed(session))) == ("old", 41)
    async with Session("job", store=admin.url, ttl=100) as session:
        await asyncio.gather(fetch("new"), *map(fetch, names[:20]))
        await fetch("newer")
        while session.stats.store_errors < 6:  # its attempts to write fall among these reads
            session.cache.forget_tables()
            await asyncio.gather(*map(fetch, names[20:-1]))
        assert (fetch.calls, await outcome(connect(), origin())) == (["new", "newer"], "hit")
        fetch.truth[names[-1]] = "new"
        with pytest.raises(StoreError):
            await fetch.invalidate(names[-1])
        assert await fetch(names[-1]) == "new"
        admin.config_set("maxmemory", 0)
        await until(lambda: not session.cache.tier.health.backoff)
        await fetch("after")
    assert await stored(admin.url, "after") == "old"
