"""An origin whose pages change, in its own process: python -m benchmarks.soak.origin PORT PORT.

Each page says whom it is for, its version and a serial number. The second port is rate-limited.
"""

import asyncio
import itertools
import random
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress

from aiohttp import web

from tests import servers

RATE = 200


@contextmanager
def running():
    """Yields the base URLs of the site, and of the same behind a rate limit."""
    ports = servers.free_port(), servers.free_port()
    with servers.serving([sys.executable, "-m", "benchmarks.soak.origin", *ports], ports[1]):
        yield [f"http://127.0.0.1:{port}" for port in ports]


class Site:
    def __init__(self):
        self.rng, self.serials = random.Random(1), itertools.count()
        self.versions, self.logins = Counter(), {}
        self.tokens, self.filled_at = RATE / 10, time.monotonic()

    def page(self, name, user):
        return f"{name} {user} {self.versions[name]} {next(self.serials)} ".ljust(2000, "-")

    async def limited(self, request):
        now = time.monotonic()
        self.tokens = min(RATE / 10, self.tokens + (now - self.filled_at) * RATE)
        self.filled_at = now
        if self.tokens < 1:
            return web.Response(status=429)
        self.tokens -= 1
        return await self.handle(request)

    async def handle(self, request):
        name, user, roll = request.path[1:], request.headers.get("Authorization"), self.rng.random()
        if roll < 0.03:
            return web.Response(status=500)
        if name == "batch":
            return web.json_response({it: self.page(it, user) for it in request.query.getall("id")})
        if name == "login":
            self.logins[request.cookies["sid"]] = request.query["user"]
        elif request.method == "PUT":
            self.versions[name] += 1
        body = self.page(name, self.logins.get(request.cookies.get("sid"), user)).encode()
        if roll > 0.13:
            return web.Response(body=body, content_type="text/plain")
        response = web.StreamResponse(headers={"Content-Type": "text/plain"})
        with suppress(ConnectionError):  # the client gave up, as it is meant to
            if roll > 0.04:
                await response.prepare(request)
                await response.write(body[:100])
                await asyncio.sleep(0.01)
            if request.transport is not None and roll < 0.05:
                request.transport.abort()  # after a write has taken effect, too
            elif request.transport is not None:
                await response.write(body[100:])
        return response


async def serve(ports):
    site, loop = Site(), asyncio.get_running_loop()
    for handler, port in zip((site.handle, site.limited), ports, strict=True):
        await loop.create_server(web.Server(handler), "127.0.0.1", port, backlog=4096)
    await asyncio.sleep(3600)  # so that it stops by itself


if __name__ == "__main__":
    asyncio.run(serve(map(int, sys.argv[1:])))
