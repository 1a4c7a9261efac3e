"""A misbehaving origin, run in its own process: python -m benchmarks.origin PORT."""

import asyncio
import random
import sys
from contextlib import contextmanager

from aiohttp import web

from tests import servers


@contextmanager
def running():
    port = servers.free_port()
    with servers.serving([sys.executable, "-m", "benchmarks.origin", port], port):
        yield f"http://127.0.0.1:{port}"


def page(path, user):
    """What the origin says to `user` at `path`."""
    return f"{path} for {user}.".ljust(2000, "-")


async def serve(port):
    rng, requests = random.Random(1), 0

    async def handle(request):
        nonlocal requests
        if request.path == "/count":
            counted, requests = requests, 0
            return web.json_response(counted)
        requests += 1
        roll = rng.random()
        if request.path.startswith("/slow"):
            await asyncio.sleep(0.05)
        if roll < 0.05 and "steady" not in request.path:
            return web.Response(status=503)
        user = request.headers.get("Authorization") or request.cookies.get("user")
        body = page(request.path, user).encode()
        if not request.path.startswith("/chaos") or roll > 0.15:
            return web.Response(body=body, content_type="text/plain")
        response = web.StreamResponse(headers={"Content-Type": "text/plain"})
        if roll > 0.06:
            await response.prepare(request)
            await response.write(body[:100])
            await asyncio.sleep(0.01)
        if request.transport is not None and roll < 0.07:
            request.transport.abort()
        elif request.transport is not None:
            await response.write(body[100:])
        return response

    async def quietly(request):
        try:
            return await handle(request)
        except ConnectionError:  # the client gave up, as it is meant to
            return web.Response()

    server = web.Server(quietly)
    await asyncio.get_running_loop().create_server(server, "127.0.0.1", port, backlog=4096)
    await asyncio.sleep(3600)  # so that it stops by itself


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
