from redis import Redis

from fetchcache import Session
from tests.cli.running import cli


async def test_get_resumes_from_a_store_which_can_be_tidied(origin, store, job):
    args = ("get", origin("/a"), origin("/b"), "--store", store, "--ttl", 100, "--session")
    assert (await cli(*args, job)).column("cache") == ["miss"] * 2
    assert (await cli(*args, job)).column("cache") == ["hit"] * 2
    async with Session(job + "x", store=store, ttl=100) as other:
        await other.put("kept", 1), await other.put("expired", 1, ttl=0.001)
    mine = (store, "--session", job)
    assert (await cli("store", "stats", *mine)).column("entries") == [2]
    assert (await cli("store", "prune", store)).lines == [{"removed": int("sqlite" in store)}]
    assert (await cli("store", "clear", *mine)).lines == [{"removed": 2}]
    assert (await cli("store", "stats", *mine)).column("entries") == [0]
    assert (await cli("store", "stats", store, "--session", job + "x")).column("entries") == [1]
    await cli("store", "clear", store)
    assert (await cli("store", "stats", store)).column("entries") == [0]


async def test_store_touches_only_its_own(redis_url, sqlite_url, tmp_path):
    with Redis.from_url(redis_url) as admin:
        admin.mset({"mine": 1, "fetchcache:mine:too": 2})
        await cli("store", "clear", redis_url)
        assert admin.exists("mine", "fetchcache:mine:too") == 2
    done = await cli("store", "stats", sqlite_url)
    assert (done.code, "no store" in done.err, list(tmp_path.iterdir())) == (1, True, [])
