"""What `retrying()` makes of the errors that real client libraries raise."""

import asyncio
import socket
import ssl
from contextlib import asynccontextmanager

import aiohttp
import curl_cffi
import httpx
import pytest
import trustme
from aiohttp_socks import ProxyConnector

from fetchcache import cached_artifact, retrying
from tests import servers

pytestmark = pytest.mark.usefixtures("session")


async def with_aiohttp(url, **options):
    timeout = aiohttp.ClientTimeout(total=0.2 if url.endswith("hang") else 20)
    async with aiohttp.ClientSession(timeout=timeout, raise_for_status=True, **options) as client:
        await (await client.get(url)).read()


async def with_httpx(url):
    timeout, context = 0.2 if url.endswith("hang") else 20, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    async with httpx.AsyncClient(timeout=timeout, verify=context, trust_env=False) as client:
        (await client.get(url)).raise_for_status()


async def with_curl(url):
    async with curl_cffi.AsyncSession(timeout=0.2 if url.endswith("hang") else 20) as client:
        (await client.get(url)).raise_for_status()


async def is_retried(get, url):
    calls = []

    @cached_artifact(key=str, retry=retrying(2, max_wait=0))
    async def fetch(url):
        calls.append(url)
        await get(url)

    (error,) = await asyncio.gather(fetch(url), return_exceptions=True)
    assert isinstance(error, Exception)
    return len(calls) == 2


@asynccontextmanager
async def replying(*replies, hang=False, **options):
    """A server that answers each read with the next reply, and then closes."""

    async def serve(reader, writer):
        try:
            for reply in replies:
                await reader.read(65536)
                writer.write(reply)
            if hang:
                await reader.read()
        except OSError:
            pass
        finally:
            writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0, **options) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


def head(status, length=0):
    return f"HTTP/1.1 {status} X\r\nContent-Length: {length}\r\n\r\n".encode()


EVERY_CLIENT = pytest.mark.parametrize("get", [with_aiohttp, with_httpx, with_curl])


@EVERY_CLIENT
@pytest.mark.parametrize(
    ("reply", "retried"),
    [(head(503), True), (head(522), True), (head(404), False), (head(200, 9), True), (b"", True)],
)
async def test_replies(get, reply, retried):
    async with replying(reply) as address:
        assert await is_retried(get, f"http://{address}/") == retried


@EVERY_CLIENT
async def test_a_closed_port_and_a_timeout(get):
    assert await is_retried(get, f"http://127.0.0.1:{servers.free_port()}/")
    async with replying(hang=True) as address:
        assert await is_retried(get, f"http://{address}/hang")


@EVERY_CLIENT
async def test_a_bad_certificate(get):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    async with replying(head(200), ssl=context) as address:
        assert not await is_retried(get, f"https://{address}/")


@pytest.mark.parametrize("library", ["aiohttp", "httpx"])
@pytest.mark.parametrize(
    ("code", "retried"), [(socket.EAI_NONAME, False), (socket.EAI_AGAIN, True)]
)
async def test_a_name_that_does_not_resolve(monkeypatch, library, code, retried):
    def refuse(*_, **__):
        raise socket.gaierror(code, "from the test")

    async def threaded(url):
        await with_aiohttp(url, connector=aiohttp.TCPConnector(resolver=aiohttp.ThreadedResolver()))

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    get = threaded if library == "aiohttp" else with_httpx
    assert await is_retried(get, "http://site.invalid/") == retried


async def test_a_name_that_curl_cannot_resolve():
    async def refuse(url):  # its resolver is in C, and can't be replaced
        code = curl_cffi.CurlECode.COULDNT_RESOLVE_HOST
        raise curl_cffi.requests.exceptions.DNSError("from the test", code)

    assert not await is_retried(refuse, "")


def through_socks(address, timeout=20):
    async def get(url):
        connector = ProxyConnector.from_url(f"socks5://{address}")
        async with aiohttp.ClientSession(connector=connector) as client:
            await client.get(url, timeout=aiohttp.ClientTimeout(sock_connect=timeout))

    return get


@pytest.mark.parametrize(
    ("replies", "retried"),
    [
        ([b"\5\0", b"\5\5\0\1" + bytes(6)], True),  # the host refused the proxy
        ([b"\5\0", b"\5\2\0\1" + bytes(6)], False),  # the proxy's rules forbid it
        ([b"\5\xff"], False),  # it wants a password
        ([b""], True),
    ],
)
async def test_a_socks_proxys_replies(replies, retried):
    async with replying(*replies) as address:
        assert await is_retried(through_socks(address), "http://127.0.0.1:1/") == retried


async def test_a_socks_proxy_that_is_down_or_hangs():
    closed = f"127.0.0.1:{servers.free_port()}"
    assert await is_retried(through_socks(closed), f"http://{closed}/")
    async with replying(hang=True) as address:
        assert await is_retried(through_socks(address, 0.1), f"http://{closed}/")
