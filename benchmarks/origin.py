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
        return web.Response(body=body, content_type="text/plain")

    server = web.Server(handle)
    await asyncio.get_running_loop().create_server(server, "127.0.0.1", port, backlog=4096)
    await asyncio.sleep(3600)  # so that it stops by itself


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
