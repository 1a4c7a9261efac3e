"""The manual's recipes for servers, as it prints them, behind real sockets."""

import asyncio
import re

import aiohttp
import pytest
import uvicorn

from fetchcache import Session
from tests.helpers import ROOT, counting, until

MANUAL = (ROOT / "docs/caching.md").read_text()


@pytest.fixture
def recipes():
    section = MANUAL.split("\n## Servers\n")[1].split("\n## ")[0]
    scope = {"__name__": "manual", "Session": Session, "summary": counting(lambda url: [url])}
    exec("\n".join(re.findall(r"```python\n(.*?)```", section, re.DOTALL)), scope)
    return scope


async def check_that_requests_share(port, recipes):
    async def ask(url):
        async with aiohttp.request("GET", f"http://127.0.0.1:{port}/summary?url={url}") as response:
            return await response.json()

    assert await asyncio.gather(*map(ask, "aab")) == [["a"], ["a"], ["b"]]
    assert await ask("a") == ["a"]
    assert sorted(recipes["summary"].calls) == ["a", "b"]


async def test_fastapi(recipes):
    server = uvicorn.Server(uvicorn.Config(recipes["api"], "127.0.0.1", 0, log_config=None))
    serving = asyncio.create_task(server.serve())
    try:
        await until(lambda: server.started)
        await check_that_requests_share(server.servers[0].sockets[0].getsockname()[1], recipes)
    finally:
        server.should_exit = True
        await serving
    assert recipes["api"].state.session.cache.closed


async def test_aiohttp(recipes, aiohttp_server):
    server = await asyncio.create_task(aiohttp_server(recipes["app"]))
    await check_that_requests_share(server.port, recipes)
    await server.close()
    assert recipes["app"][recipes["SESSION"]].cache.closed


async def test_the_warning_points_to_them(caplog):
    await counting()("a")
    assert '"Servers" in docs/caching.md' in caplog.text
