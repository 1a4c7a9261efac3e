"""A real HTTP server on loopback whose answers each test scripts."""

import asyncio
from collections import Counter

from aiohttp import web

from tests.helpers import until


class Origin:
    """A path with no handler answers with its own count of requests: "1", "2"..."""

    def __init__(self):
        self.requests = []
        self.handlers = {}
        self._counts = Counter()
        self.gate = asyncio.Event()  # clear it to hold every response back
        self.gate.set()

    async def start(self, aiohttp_raw_server):
        self.server = await aiohttp_raw_server(self._handle)
        self.base = f"http://127.0.0.1:{self.server.port}"
        return self

    def __call__(self, path="/"):
        return self.base + path

    def count(self, path="/"):
        return self._counts[path]

    async def saw(self, count, path="/"):
        await until(lambda: self.count(path) >= count)

    def reply(self, path="/", status=200, body=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}

        async def handle(request):
            content = str(self.count(path)).encode() if body is None else body
            return web.Response(status=status, body=content, headers=headers)

        self.handlers[path] = handle

    def route(self, path="/"):
        return lambda handler: self.handlers.setdefault(path, handler)

    def stream(self, *pieces, path="/", **headers):
        """Sends bytes, waits for events, and drops the connection at None."""

        @self.route(path)
        async def handle(request):
            response = web.StreamResponse(
                headers={name.replace("_", "-"): value for name, value in headers.items()}
            )
            await response.prepare(request)
            for piece in pieces:
                if piece is None:
                    request.transport.close()
                elif isinstance(piece, bytes):
                    await response.write(piece)
                else:
                    await piece.wait()
            return response

    async def _handle(self, request):
        self.requests.append(request)
        self._counts[request.path] += 1
        number = self.count(request.path)
        await self.gate.wait()
        if request.path in self.handlers:
            return await self.handlers[request.path](request)
        return web.Response(text=str(number))

    async def together(self, *calls):
        """Run `calls` so that all have started before any is answered."""
        self.gate.clear()
        before = len(self.requests)
        running = asyncio.gather(*calls, return_exceptions=True)
        await until(lambda: len(self.requests) > before or running.done())
        self.gate.set()
        return await running


async def text(client, url, method="GET", **options):
    async with client.request(method, url, **options) as response:
        return await response.text()


async def outcome(client, url, **options):
    """What Cache-Status says of a GET."""
    async with client.get(url, **options) as response:
        await response.read()
        return response.headers["Cache-Status"].removeprefix("fetchcache; ")
