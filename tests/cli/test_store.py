import pytest
from click.testing import CliRunner
from redis import Redis

from fetchcache import Session
from fetchcache.cli import main
from tests.cli.running import cli
from tests.origin import text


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


async def test_ls_and_clear_take_a_host_or_a_namespace(origin, connect, store, job, now):
    here, there = str(origin("/a")), str(origin("/a")).replace("127.0.0.1", "localhost")
    async with Session(job, store=store, ttl=100) as session:
        client = connect()
        await text(client, here), await text(client, there)
        await session.put("a", "four", namespace="\x1b[0m")
        mine = (store, "--session", job)
        everything = await cli("store", "ls", *mine)
        assert {(it["namespace"], it["url"], it["size"]) for it in everything.lines} == {
            ("http", here, 1),
            ("http", there, 1),
            ("\x1b[0m", None, 4),
        }
        assert (await cli("store", "ls", *mine, "--host", "localhost")).column("url") == [there]
        assert (await cli("store", "clear", store, "--host", "LOCALHOST")).lines[0]["removed"] >= 1
        cleared = await cli("store", "clear", *mine, "--namespace", "\x1b[0m")
        assert cleared.lines == [{"removed": 1}]
        now.advance(2.1)
        assert [item.url async for item in session.entries()] == [here]


@pytest.mark.parametrize(
    "words", [("stats", "--host", "a.org"), ("clear", "--host", ""), ("ls", "--host", "http://a")]
)
def test_a_bad_scope_is_a_usage_error(sqlite_url, words):
    done = CliRunner().invoke(main, ["store", words[0], sqlite_url, *words[1:]])
    assert (done.exit_code, "host" in done.stderr) == (2, True)
