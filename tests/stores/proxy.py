"""A TCP proxy on loopback: one address in front of whichever server is the primary."""

import asyncio
import socket
from contextlib import asynccontextmanager, closing, suppress

import hiredis


class Proxy:
    """`on_request` sees each piece that a client sends, and `delay` holds it up."""

    def __init__(self, port):
        self.target = port
        self.delay = 0.0
        self.on_request = lambda data: None
        self.tasks = set()

    async def serve(self, reader, writer):
        self.tasks.add(asyncio.current_task())
        with suppress(OSError, asyncio.CancelledError):
            try:
                their_reader, their_writer = await asyncio.open_connection("127.0.0.1", self.target)
                await asyncio.gather(
                    self.pipe(reader, their_writer, True), self.pipe(their_reader, writer, False)
                )
            finally:
                writer.close()

    async def pipe(self, reader, writer, is_request):
        try:
            while data := await reader.read(1 << 20):
                if is_request:
                    self.on_request(data)
                    await asyncio.sleep(self.delay)
                writer.write(data)
        finally:
            writer.close()


class ShardedProxy(Proxy):
    """Answers all but scripts, which it refuses or sends to the server of their first key."""

    other_shard = None

    async def serve(self, reader, writer):
        self.tasks.add(asyncio.current_task())
        requests = hiredis.Reader()
        with suppress(OSError, asyncio.CancelledError), closing(writer):
            while data := await reader.read(1 << 20):
                requests.feed(data)
                while request := requests.gets():
                    writer.write(self.answer(request))

    def answer(self, request):
        is_script = request[0].startswith(b"EVAL")
        if is_script and self.other_shard is None:
            return b"-CROSSSLOT Keys in request don't hash to the same slot\r\n"
        port = self.other_shard if is_script else self.target
        with socket.create_connection(("127.0.0.1", port)) as server:
            server.sendall(hiredis.pack_command(tuple(request)))
            return server.recv(1 << 16)


@asynccontextmanager
async def proxy_to(port, kind=Proxy):
    proxy = kind(port)
    server = await asyncio.start_server(proxy.serve, "127.0.0.1", 0, limit=1 << 21)
    proxy.url = f"redis://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    try:
        yield proxy
    finally:
        server.close()
        for task in proxy.tasks:
            task.cancel()
        await asyncio.gather(*proxy.tasks, return_exceptions=True)
