import asyncio
import time
from itertools import pairwise

import pytest
from aiohttp import TraceConfig, web

from tests import servers

needs_nginx = pytest.mark.skipif(not servers.NGINX, reason="nginx is not installed")


async def status(client, url, **options):
    async with client.get(url, **options) as response:
        await response.read()
        return response.status


async def statuses(client, urls, **options):
    calls = (status(client, url, **options) for url in urls)
    return await asyncio.gather(*calls, return_exceptions=True)


def pages(origin, count, path="/"):
    return [origin(f"{path}?n={number}") for number in range(count)]


def order(origin):
    return [int(it.query["n"]) for it in origin.requests if "n" in it.query]


def script(origin, *replies, path="/"):
    """Answers with each status, or (status, headers), in turn, and then with 200."""
    left = list(replies)

    @origin.route(path)
    async def answer(request):
        reply = left.pop(0) if left else 200
        code, headers = reply if isinstance(reply, tuple) else (reply, {})
        return web.Response(status=code, headers=headers, text=f"status {code}")


def written(client):
    """The list of times at which `client` writes its requests."""

    async def note(*_):
        times.append(time.monotonic())

    times, trace = [], TraceConfig()
    trace.on_request_headers_sent.append(note)
    trace.freeze()
    client.trace_configs.append(trace)
    return times


def gaps(times):
    return [later - earlier for earlier, later in pairwise(times)]
