"""An aiohttp that lacks a private name is one clear error, never a wrong or an idle cache."""

import os
import re
import shutil
import ssl
import sys
from pathlib import Path

import aiohttp
import pytest

from fetchcache import Session
from tests.helpers import python
from tests.origin import outcome

NAMES = [
    "_ssl", "_resolver", "_local_addr_infos", "_resolve_host", "_middlewares", "_timer", "_traces",
    "_cancelled", "_parser", "_headers", "_raw_headers", "_cookies", "_raw_cookie_headers",
    "_closed", "_connection", "_response_eof", "_size", "TimerNoop", "build_client_middlewares",
    "_buffer", "_real_url", "next_h", "real_timeout",
]  # fmt: skip
PROGRAM = """
import asyncio, aiohttp, fetchcache, fetchcache.http

async def main():
    server = await asyncio.start_server(lambda reader, writer: writer.close(), "127.0.0.1", 0)
    async with server, aiohttp.ClientSession() as client:
        for _ in range(2):
            try:
                url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
                await fetchcache.http.wrap(client, ttl=60).get(url)
            except fetchcache.FetchcacheError as error:
                print(error)

asyncio.run(main())
"""


@pytest.mark.parametrize("name", NAMES)
def test_an_aiohttp_without(name, tmp_path):
    copy = shutil.copytree(Path(aiohttp.__file__).parent, tmp_path / "aiohttp")
    for path in copy.glob("*.py"):
        renamed, count = re.subn(rf"\b{name}\b", f"{name}_renamed", path.read_text())
        if count:
            path.write_text(renamed)
    first, second = python(
        "-c", PROGRAM, env=os.environ | {"PYTHONPATH": str(tmp_path)}
    ).splitlines()
    assert f"aiohttp {aiohttp.__version__}" in first
    assert second == first


async def test_a_connector_that_cannot_be_read_is_private_and_its_own(origin, connect, sqlite_url):
    class Unreadable(aiohttp.TCPConnector):
        def __getattribute__(self, name):
            if name == "_ssl" and "fetchcache" in sys._getframe(1).f_globals["__name__"]:
                raise AttributeError(name)
            return super().__getattribute__(name)

    async with Session("job", store=sqlite_url, ttl=60):
        await outcome(connect(), origin())
        for _ in range(2):
            connector = Unreadable(ssl=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
            client = connect(aiohttp.ClientSession(connector=connector))
            statuses = [await outcome(client, origin()) for _ in range(2)]
            assert statuses == ["fwd=uri-miss; detail=route", "hit"]
