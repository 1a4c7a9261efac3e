"""A response that led, joined or was stored must behave as plain aiohttp's does."""

import asyncio
import copy
import gzip

import aiohttp
import pytest
from aiohttp import web
from multidict import CIMultiDict

from tests.helpers import until

BODY = b'{"name": "caf\xe9",\n "lines": [1,\n 2]}\n' + b" " * 70_000
HEADERS = [
    ("Content-Type", "application/json; charset=latin-1"),
    ("Link", '<next>; rel="next"'),
    ("Set-Cookie", "a=1; Path=/elsewhere"),
    ("Set-Cookie", "b=2; Path=/elsewhere"),
    ("Content-Disposition", 'attachment; filename="é.json"'),
    ("Date", "Fri, 01 Jan 2027 00:00:00 GMT"),
]


async def joined(iterator):
    return b"".join([piece async for piece in iterator])


async def attempt(read):
    try:
        return await read()
    except Exception as error:
        return type(error)


async def describe(response):
    headers = [item for item in response.headers.items() if item[0] not in ("Cache-Status", "Age")]
    raw = [item for item in response.raw_headers if item[0] not in (b"Cache-Status", b"Age")]
    await response.read()
    return (
        type(response), response.status, response.reason, response.version, response.method,
        response.ok, response.url, response.real_url, headers, raw, response.cookies,
        response.content_type, response.charset, response.content_length, response.get_encoding(),
        response.content_disposition, response.links["next"]["url"], response.request_info,
        [(hop.status, hop.url, hop.closed) for hop in response.history],
        response.closed, response.connection,
    )  # fmt: skip


async def by_chunks(response):
    chunks = [b""]
    async for data, ends in response.content.iter_chunks():
        chunks[-1] += data
        chunks += [b""] * ends
    return [chunk for chunk in chunks if chunk]


async def by_pieces(response):
    content = response.content
    return (
        await content.readexactly(3), await content.readuntil(b":"), await content.readline(),
        await content.read(), content.at_eof(), await content.readany(), content.read_nowait(),
    )  # fmt: skip


async def twice(response):
    return await response.read(), await response.text(), await response.content.read()


async def whole_then_asked(response):
    content = response.content
    return await content.read(), content.at_eof(), await content.readany(), content.exception()


async def asked_while_reading(response):
    reading = response.content.read()
    return await response.content.readline(), await reading


async def released_then_asked(response):
    response.release()
    content = response.content
    return type(content.exception()), await attempt(content.readany), await attempt(content.read)


async def after_release(response):
    response.release()
    return await attempt(response.read), response.closed


async def read_release_read(response):
    await response.read()
    response.release()
    return await attempt(response.read), await response.text()


async def raises(response):
    try:
        return response.raise_for_status()
    except aiohttp.ClientResponseError as error:
        return error.status, error.message, error.request_info.url


READERS = {
    "describe": describe,
    "json": lambda response: response.json(),
    "iter_any": lambda response: joined(response.content.iter_any()),
    "iter_chunked": lambda response: joined(response.content.iter_chunked(1000)),
    "lines": lambda response: joined(response.content),
    "too much": lambda response: attempt(lambda: response.content.readexactly(10**6)),
    "chunks": by_chunks,
    "pieces": by_pieces,
    "twice": twice,
    "whole, then asked": whole_then_asked,
    "asked while reading": asked_while_reading,
    "released, then asked": released_then_asked,
    "after release": after_release,
    "read, release, read": read_release_read,
    "raise_for_status": raises,
}


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
@pytest.mark.parametrize("framing", ["whole", "chunked", "gzip"])
@pytest.mark.parametrize("status", [200, 404])
async def test_every_way_of_reading(origin, client, reader, framing, status):
    origin.reply("/old", 301, Location="/dir/page#top")

    @origin.route("/dir/page")
    async def page(request):
        headers = CIMultiDict(HEADERS)
        if framing == "gzip":
            headers["Content-Encoding"] = "gzip"
        if framing != "chunked":
            body = gzip.compress(BODY, mtime=0) if framing == "gzip" else BODY
            return web.Response(status=status, body=body, headers=headers)
        response = web.StreamResponse(status=status, headers=headers)
        await response.prepare(request)
        for piece in (BODY[:5], BODY[5:30], BODY[30:]):
            await asyncio.sleep(0.002)
            await response.write(piece)
        return response

    async def read(client, reader=reader):
        async with client.get(origin("/old")) as response:
            return await reader(response), response.headers.get("Cache-Status")

    async with aiohttp.ClientSession() as plain:
        expected, _ = await read(plain)
    led, joiner, _ = await origin.together(read(client), read(client), read(client, twice))
    assert led == (expected, "fetchcache; fwd=uri-miss; stored")
    assert joiner == (expected, "fetchcache; fwd=uri-miss; collapsed")
    assert await read(client) == (expected, "fetchcache; hit")
    assert (origin.count("/old"), origin.count("/dir/page")) == (2, 2)


async def test_head_empty_bodies_and_unfollowed_redirects(origin, client):
    origin.reply("/empty", 204, b"")
    origin.reply("/old", 301, b"moved", Location="/new")
    for _ in range(2):
        async with client.head(origin()) as head, client.get(origin("/empty")) as empty:
            assert (await head.read(), head.content_length, await empty.read()) == (b"", 1, b"")
        async with client.get(origin("/old"), allow_redirects=False) as moved:
            assert (moved.status, await moved.read(), moved.history) == (301, b"moved", ())
    assert len(origin.requests) == 3
    async with client.get(origin()) as response:
        assert await response.text() == "2"


async def test_custom_response_class_traces_and_upstream_status(origin, connect):
    class Custom(aiohttp.ClientResponse): ...

    async def on_chunk(client, context, params):
        chunks.append(params.chunk)

    chunks, trace = [], aiohttp.TraceConfig()
    trace.on_response_chunk_received.append(on_chunk)
    origin.reply(Cache_Status="cdn; hit")
    client = connect(aiohttp.ClientSession(response_class=Custom, trace_configs=[trace]))
    for _ in range(2):
        response = await client.get(origin())
        assert (type(response), await response.read()) == (Custom, b"1")
    assert response.headers["Cache-Status"] == "cdn; hit, fetchcache; hit"
    assert chunks == [b"1", b"1"]


async def test_a_reader_that_reads_nothing_leaks_no_connection(origin, client):
    origin.stream(b"start", asyncio.Event())
    async with client.get(origin()), client.get(origin()):
        assert len(client.connector._acquired) == 1
    await until(lambda: not client.connector._acquired)


async def test_a_copy_of_a_hits_stream_reads_each_byte_once(origin, client, session):
    origin.reply(body=b"kelp")
    async with client.get(origin()) as response:
        await response.read()
    async with client.get(origin()) as response:
        content = copy.copy(response.content)
        assert (await content.read(2), await content.read()) == (b"ke", b"lp")
    assert origin.count() == 1
