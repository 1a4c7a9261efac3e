"""Brotli, Zstandard and deflate bodies that were cut before they were framed.

aiohttp decodes the first two only if their packages are installed. With none, these tests see what
it then does, so CI also runs them with `FETCHCACHE_TEST_CODINGS`, which insists on the packages.
"""

import asyncio
import os
import zlib
from contextlib import asynccontextmanager

import aiohttp
import cramjam  # which aiohttp doesn't look for
import pytest
from aiohttp import compression_utils

from tests.helpers import ROOT, python

pytestmark = pytest.mark.usefixtures("session")

PAGE = b"".join(b"row %d\n" % number for number in range(40_000))
DECODED = {"deflate"}
DECODED |= {"br"} if compression_utils.HAS_BROTLI else set()
DECODED |= {"zstd"} if getattr(compression_utils, "HAS_ZSTD", False) else set()
KEPT, REFUSED = ["fwd=uri-miss; stored", "hit"], ["fwd=uri-miss; detail=not-whole"] * 2
SKIPPABLE_FRAME = b"\x50\x2a\x4d\x18\x03\x00\x00\x00abc"


def packed(coding, page=PAGE):
    if coding == "bare deflate":
        return zlib.compress(page, wbits=-zlib.MAX_WBITS)
    if coding == "br":
        return bytes(cramjam.brotli.compress(page, level=4))
    return zlib.compress(page) if coding == "deflate" else bytes(cramjam.zstd.compress(page))


def message(coding, body, framing="length"):
    head = f"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Encoding: {coding.split()[-1]}\r\n"
    if framing == "length":
        return head.encode() + b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
    if framing == "close":
        return head.encode() + b"\r\n" + body
    chunks = [b"%x\r\n%s\r\n" % (len(it), it) for it in (body[:-2], body[-2:], b"")]
    return head.encode() + b"Transfer-Encoding: chunked\r\n\r\n" + b"".join(chunks)


@asynccontextmanager
async def serving(*packets):
    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        for packet in packets:
            writer.write(packet)
            await asyncio.sleep(0.005 if len(packets) > 1 else 0)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"


async def fetched(client, url, **options):
    """The body or the kind of error, and what Cache-Status says."""
    try:
        async with client.get(url, **options) as response:
            body = await response.read()
    except aiohttp.ClientError as error:
        return type(error), None
    return body, response.headers.get("Cache-Status", "").removeprefix("fetchcache; ")


async def check(client, packets, statuses, **options):
    """Two calls get what plain aiohttp does, which is returned. An error has no status."""
    async with serving(*packets) as url, aiohttp.ClientSession() as plain:
        expected, _ = await fetched(plain, url, **options)
        results = [await fetched(client, url, **options) for _ in range(2)]
    assert [body == expected for body, _ in results] == [True, True]
    assert [it for _, it in results] == (statuses if isinstance(expected, bytes) else [None] * 2)
    return expected


def test_aiohttp_decodes_the_codings_that_this_run_is_for():
    assert set(os.environ.get("FETCHCACHE_TEST_CODINGS", "deflate").split()) <= DECODED


@pytest.mark.parametrize("framing", ["length", "chunked"])
@pytest.mark.parametrize("coding", ["br", "zstd", "deflate", "bare deflate"])
class TestEachCoding:
    async def test_a_whole_body_is_kept(self, client, coding, framing):
        body = await check(client, [message(coding, packed(coding), framing)], KEPT)
        assert body == PAGE or coding in {"br", "zstd"} - DECODED

    @pytest.mark.parametrize("end", [3, 9000, -1])
    async def test_a_cut_body_is_not_kept(self, client, session, coding, framing, end):
        await check(client, [message(coding, packed(coding)[:end], framing)], REFUSED)
        assert session.stats.entries == 0

    @pytest.mark.parametrize("end", [None, 9000, -1])
    async def test_a_body_that_nobody_decodes(self, client, coding, framing, end):
        body, can_tell = packed(coding)[:end], coding != "br" or coding in DECODED
        statuses = KEPT if end is None and can_tell else REFUSED
        packets = [message(coding, body, framing)]
        assert await check(client, packets, statuses, auto_decompress=False) == body


@pytest.mark.parametrize("framing", ["length", "chunked"])
async def test_a_gzip_header_alone_is_not_taken_for_an_empty_page(client, framing):
    header = b"\x1f\x8b\x08" + bytes(7)  # with no time and no system, as Java writes it
    assert await check(client, [message("gzip", header, framing)], REFUSED) == b""
    empty = header + b"\x03\x00" + bytes(8)
    assert await check(client, [message("gzip", empty, framing)], KEPT) == b""


@pytest.mark.parametrize("coding", ["br", "zstd"])
@pytest.mark.parametrize("end", [None, -1])
class TestHoweverItArrives:
    @pytest.mark.parametrize("offset", [-9, -4, -3, -2, -1, 0, 1, 5, 8, 5000])
    async def test_in_two_packets(self, client, coding, end, offset):
        wire = message(coding, packed(coding)[:end])
        at = wire.index(b"\r\n\r\n") + 4 + offset
        await check(client, [wire[:at], wire[at:]], REFUSED if end else KEPT)

    async def test_after_early_hints(self, client, coding, end):
        hints = b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n"
        wire = hints + message(coding, packed(coding)[:end])
        await check(client, [wire], REFUSED if end else KEPT)

    async def test_with_bare_line_feeds(self, client, coding, end):
        wire = message(coding, packed(coding)[:end]).replace(b"\r\n", b"\n", 5)
        await check(client, [wire], REFUSED if end else KEPT)

    async def test_with_a_blank_line_that_only_a_lenient_parser_sees(self, client, coding, end):
        wire = message(coding, packed(coding)[:end]).replace(b"\r\n\r\n", b"\r\n\r\r\n", 1)
        async with serving(wire) as url, aiohttp.ClientSession() as plain:
            expected, _ = await fetched(plain, url)
            results = [await fetched(client, url) for _ in range(2)]
        assert [body == expected for body, _ in results] == [True, True]
        assert not end or results[1][1] != "hit"

    async def test_until_the_connection_closes(self, client, coding, end):
        packets = [message(coding, packed(coding)[:end], "close")]
        await check(client, packets, REFUSED if end else KEPT)

    async def test_faster_than_it_is_read(self, client, coding, end):
        packets = [message(coding, packed(coding, PAGE * 8)[:end])]
        await check(client, packets, REFUSED if end else KEPT, read_bufsize=4096)


@pytest.mark.parametrize("coding", ["br", "zstd", "deflate"])
async def test_an_empty_page_is_kept(client, coding):
    await check(client, [message(coding, packed(coding, b""))], KEPT)


@pytest.mark.parametrize("coding", ["br", "zstd", "deflate"])
async def test_a_wrong_label_or_no_body_is_judged_by_its_length(client, coding):
    await check(client, [message(coding, b"")], KEPT)
    can_tell = coding != "br" or coding in DECODED
    packets = [message(coding, b"\xff" * 64)]
    await check(client, packets, KEPT if can_tell else REFUSED, auto_decompress=False)


@pytest.mark.parametrize("coding", ["br", "zstd"])
async def test_a_whole_stream_that_its_caller_is_never_given_is_not_kept(client, coding):
    await check(client, [message(coding, packed(coding), "close")], REFUSED, read_until_eof=False)


async def test_zstandard_is_whole_only_at_the_end_of_a_frame(client):
    checked = bytes.fromhex("28b52ffd 2402 110000 6869 fa3826ea")  # "hi", and its checksum
    frames = [packed("zstd", b"kelp " * 9), SKIPPABLE_FRAME, packed("zstd", b"a" * 2**18), checked]
    body, ends = b"".join(frames), {len(b"".join(frames[:count])) for count in range(1, 5)}
    for end in range(1, len(body) + 1):
        statuses = KEPT if end in ends else REFUSED
        await check(client, [message("zstd", body[:end])], statuses, auto_decompress=False)


@pytest.mark.parametrize("end", [None, -1])
async def test_zstandard_that_arrives_a_byte_at_a_time(client, end):
    body = packed("zstd", b"kelp " * 9)[:end]
    packets = [message("zstd", body).removesuffix(body), *(bytes([it]) for it in body)]
    await check(client, packets, REFUSED if end else KEPT)


async def test_a_later_zstandard_frame_that_is_cut_is_not_kept(client):
    await check(client, [message("zstd", packed("zstd") + packed("zstd")[:9000])], REFUSED)


@pytest.mark.parametrize("coding", ["br", "deflate"])
async def test_a_body_too_large_to_check_is_not_kept(client, coding):
    packets = [message(coding, packed(coding, bytes(80 * 2**20)))]
    await check(client, packets, REFUSED, auto_decompress=False)


async def test_zstandard_of_too_many_blocks_to_check_is_not_kept(client):
    frame = b"\x28\xb5\x2f\xfd\x00\x00" + b"\x00\x00\x00" * 200_000 + b"\x01\x00\x00"
    await check(client, [message("zstd", frame)], REFUSED, auto_decompress=False)


def test_aiohttps_parser_in_pure_python():
    tests = f"{__file__}::TestHoweverItArrives"
    environment = os.environ | {"AIOHTTP_NO_EXTENSIONS": "1"}
    assert " passed" in python("-m", "pytest", "-q", tests, env=environment, cwd=ROOT)
