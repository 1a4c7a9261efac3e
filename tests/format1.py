"""The program behind the format-1 samples: one entry of every kind.

A function's stored name is its module and its own name, so this file must stay where it is.
The samples are what `python -m tests.format1` wrote into tests/data with fetchcache 0.1.0.
"""

import asyncio
import base64
import json
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from aiohttp import web
from click.testing import CliRunner
from redis import Redis

from fetchcache import Session, cached_artifact, doi_key, url_key
from fetchcache.cli import main as command
from fetchcache.documents import fetch_document
from fetchcache.http import wrap
from tests import servers

DATA = Path(__file__).parent / "data"
PORT = 18765
SITE = f"http://127.0.0.1:{PORT}"
TTL = 300_000_000
# aiohttp's own values for these depend on its version and on what else is installed.
HEADERS = {"User-Agent": "sample", "Accept-Encoding": "identity"}
SENTENCE = "Kelp grows by half a metre a day in the cold water off the northern reef."

ran = []


@dataclass(frozen=True)
class Paper:
    title: str
    pages: tuple[int, int]


@cached_artifact(key=url_key, claims=len)
async def own_namespace(url) -> list[str]:
    ran.append(url)
    return ["one", "two"]


@cached_artifact(key=lambda doi, open: (doi_key(doi), open), namespace="papers")
async def named_namespace(doi, open=True) -> Paper:
    ran.append(doi)
    return Paper("Kelp", (3, 9))


async def page(client, path):
    async with client.get(SITE + path) as response:
        hops = [hop.status for hop in response.history]
        return *hops, response.status, await response.text()


async def read_everything(store):
    async with Session("sample", store=store, ttl=TTL) as session:
        put = await session.get(("note", 1.0), namespace="notes")
        found = {
            "own": await own_namespace("https://example.org/a"),
            "named": await named_namespace("10.5555/Kelp"),
            "put": put and (put.value, put.claims),
        }
        async with wrap(aiohttp.ClientSession(headers=HEADERS), retry=None) as client:
            for path in ("/page", "/moved", "/missing", "/chunked"):
                found[path] = await page(client, path)
        async with wrap(aiohttp.ClientSession(headers=HEADERS), freshness="http") as client:
            found["by the origin"] = await page(client, "/fresh")
        async with aiohttp.ClientSession(headers=HEADERS) as client:
            found["document"] = await fetch_document(client, "10.5555/kelp", resolver=SITE)
        return found, session.stats


def run_get(store):
    words = ["get", f"{SITE}/found", f"{SITE}/page", "--text", "-H", "Accept-Encoding: identity"]
    words += ["--store", store, "--session", "sample", "--ttl", str(TTL)]
    return list(map(json.loads, CliRunner().invoke(command, words).stdout.splitlines()))


async def _answer(request):
    if request.path in ("/moved", "/found", "/10.5555/kelp"):
        status, target = (301, "/page") if request.path == "/moved" else (302, "/article")
        return web.Response(status=status, headers={"Location": target})
    if request.path == "/article":
        html = f"<html><title>Kelp</title><body><article><p>{SENTENCE}</p></article></body></html>"
        return web.Response(text=html, content_type="text/html")
    if request.path == "/chunked":
        response = web.StreamResponse()
        await response.prepare(request)
        for piece in (b"in ", b"pieces"):
            await response.write(piece)
        return response
    status = 404 if request.path == "/missing" else 200
    headers = {"Cache-Control": f"max-age={TTL}"}
    return web.Response(status=status, text=request.path[1:], headers=headers)


async def _write_samples():
    runner = web.ServerRunner(web.Server(_answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", PORT).start()
    with servers.redis() as (port, _), Redis("127.0.0.1", port) as admin:
        for store in (f"sqlite:///{DATA}/every-kind-v1.db", f"redis://127.0.0.1:{port}"):
            async with Session("sample", store=store, ttl=TTL) as session:
                await session.put(("note", 1.0), {"a": (1, b"2")}, namespace="notes", claims=3)
            await read_everything(store)
            await asyncio.to_thread(run_get, store)
        with (DATA / "every-kind-v1.redis.jsonl").open("w") as dump:
            for key in sorted(admin.keys()):  # as the arguments of RESTORE
                payload = base64.b64encode(admin.dump(key)).decode()
                print(json.dumps([key.decode(), max(0, admin.pttl(key)), payload]), file=dump)
    await runner.cleanup()


if __name__ == "__main__":
    from tests import format1  # under its own name, which is part of what is stored

    asyncio.run(format1._write_samples())
