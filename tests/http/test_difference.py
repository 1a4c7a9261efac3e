"""Seeded sequences against a real Django site get the same answers wrapped as plain."""

import random
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp
import pytest

from fetchcache import Session
from fetchcache.http import wrap
from tests import servers


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    port = servers.free_port()
    script = Path(__file__).with_name("django_site.py")
    command = [sys.executable, "-P", script, port, tmp_path_factory.mktemp("django")]
    with servers.serving(command, port, stderr=subprocess.DEVNULL):
        yield f"http://127.0.0.1:{port}"


def steps(seed):
    rng = random.Random(seed)
    for _ in range(120):
        item = f"items/{rng.choice('ab')}"
        reads = ["me", "me", "items", item, item, "search?page=2", "job", "form"]
        writes = [
            ("POST", "login", {"user": rng.choice(["ann", "bob"])}),
            ("POST", "logout", None),
            ("POST", "search", {"query": rng.choice(["kelp", "reef"])}),
            ("POST", "items", {"name": rng.choice("ab")}),
            ("PUT", item, rng.choice(["one", "two", "lost"])),
            ("DELETE", item, None),
            ("CLEAR", "", None),
        ]
        yield rng.choice(writes) if rng.random() < 0.25 else ("GET", rng.choice(reads), None)


async def play(client, base, seed):
    answers = []

    async def ask(method, path, data=None):
        token = {it.key: it.value for it in client.cookie_jar}.get("csrftoken", "")
        headers = {} if method == "GET" else {"X-CSRFToken": token}
        async with client.request(method, f"{base}/{path}", data=data, headers=headers) as got:
            text = "" if got.status == 403 else await got.text()
            answers.append(
                (method, path, got.status, text, sorted(c.key for c in client.cookie_jar))
            )

    await ask("GET", "form")
    for method, path, data in steps(seed):
        if method == "CLEAR":  # the program drops its cookies, and starts again
            client.cookie_jar.clear()
            await ask("GET", "form")
            await ask("POST", "login", {"user": "ann"})
        else:
            await ask(method, path, data)
    return answers


def polled(url):
    return 0 if url.name == "job" else 600


OPTIONS = {
    "defaults": {},
    "ttl": {"ttl": polled},
    "ttl and identity": {"ttl": polled, "identity": "tester"},
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("stored", [False, True], ids=["memory", "store"])
@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
async def test_wrapped_gets_what_plain_does(site, job, sqlite_url, options, stored, seed):
    def new_client():
        return aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True))

    async with new_client() as client:
        expected = await play(client, f"{site}/plain-{job}", seed)
    async with AsyncExitStack() as stack:
        # With no memory, every hit has to come from the store.
        store = {"store": sqlite_url, "ttl": 600, "max_bytes": 0} if stored else {}
        session = await stack.enter_async_context(Session(job, **store))
        by_origin = {"freshness": "http"} if stored and not options else {}
        client = await stack.enter_async_context(wrap(new_client(), **options, **by_origin))
        assert await play(client, f"{site}/wrapped-{job}", seed) == expected
    assert {answer[3] for answer in expected} >= {"ann", "done", "no such item"}
    if "identity" in options or (options and not stored):
        assert session.stats.hits > 5
