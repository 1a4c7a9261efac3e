import asyncio
import gzip
import time
import tracemalloc
from zlib import crc32

import aiohttp
import pytest
from aiohttp import ClientTimeout, web

from fetchcache import Session, SessionClosedError
from tests.helpers import until
from tests.origin import outcome, text

MEBIBYTE = bytes(range(256)) * 4096
pytestmark = pytest.mark.usefixtures("session")


async def checksum(response):
    size = crc = 0
    async for piece in response.content.iter_any():
        size, crc = size + len(piece), crc32(piece, crc)
    return size, crc


async def test_first_bytes_reach_every_caller_as_they_arrive(origin, client):
    rest = asyncio.Event()
    origin.stream(b"first", rest, b"last")
    early = await origin.together(client.get(origin()), client.get(origin()))
    assert [await response.content.readexactly(5) for response in early] == [b"first"] * 2
    late = await client.get(origin())
    assert await late.content.readexactly(5) == b"first"
    early[0].close()
    rest.set()
    assert [await early[1].content.read(), await late.content.read()] == [b"last"] * 2
    assert (await text(client, origin()), origin.count()) == ("firstlast", 1)


async def test_event_streams_are_never_shared(origin, client):
    origin.stream(b"data: 1\n", asyncio.Event(), Content_Type="text/event-stream")
    for response in await origin.together(client.get(origin()), client.get(origin())):
        async with response:
            assert await response.content.readline() == b"data: 1\n"
    assert origin.count() == 2


@pytest.mark.parametrize("length", [{}, {"Content_Length": str(2**30)}])
async def test_a_gibibyte_streams_in_bounded_memory(origin, client, length):
    origin.stream(*[MEBIBYTE] * 1024, **length)
    tracemalloc.start()
    async with client.get(origin()) as response:
        size, _ = await checksum(response)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size == 2**30
    assert peak < 64 * 2**20


async def test_readers_of_an_oversized_body_do_not_hold_each_other_up(origin, connect):
    client = connect(max_body=2**21)
    origin.stream(*[MEBIBYTE] * 40)
    responses = await origin.together(*(client.get(origin()) for _ in range(3)))
    expected = (40 * 2**20, crc32(MEBIBYTE * 40))
    assert await asyncio.gather(*map(checksum, responses[1:])) == [expected] * 2
    assert origin.count() == 1
    assert await checksum(responses[0]) == expected  # left behind, so it asked again
    assert origin.count() == 2


async def test_a_body_that_changed_is_never_spliced(origin, connect):
    client = connect(max_body=2**21)
    origin.stream(*[MEBIBYTE] * 40)
    fast, slow = await origin.together(client.get(origin()), client.get(origin()))
    await checksum(fast)
    del origin.handlers["/"]
    origin.stream(b"changed", *[MEBIBYTE] * 40)
    with pytest.raises(aiohttp.ClientPayloadError, match="changed"):
        await checksum(slow)


@pytest.mark.parametrize(("size", "requests"), [(1000, 1), (1001, 3)])
@pytest.mark.parametrize("framing", ["length", "chunked", "gzip"])
async def test_max_body_counts_decoded_bytes(origin, connect, size, requests, framing):
    client, body = connect(max_body=1000), b"x" * size
    if framing == "chunked":
        origin.stream(body[:10], body[10:])
    elif framing == "gzip":
        origin.reply(body=gzip.compress(body), Content_Encoding="gzip")
    else:
        origin.reply(body=body)
    assert [await text(client, origin()) for _ in range(3)] == [body.decode()] * 3
    assert origin.count() == requests


@pytest.mark.parametrize("length", [{}, {"Content_Length": "100"}])
async def test_a_truncated_body_is_an_error_and_is_not_stored(origin, client, length):
    origin.stream(b"half", None, **length)
    errors = await origin.together(text(client, origin()), text(client, origin()))
    assert [type(error) for error in errors] == [aiohttp.ClientPayloadError] * 2
    del origin.handlers["/"]
    assert await text(client, origin()) == "2"


@pytest.mark.parametrize("how", ["timeout", "close"])
async def test_the_first_callers_end_in_mid_body_fails_nobody_else(origin, connect, how):
    leader, other, rest = connect(), connect(), asyncio.Event()
    origin.stream(b"first", rest, b"last")
    timeout = ClientTimeout(total=0.2 if how == "timeout" else None)
    first, second = await origin.together(
        leader.get(origin(), timeout=timeout), other.get(origin())
    )
    assert await second.content.readexactly(5) == b"first"
    if how == "close":
        await leader.close()
    with pytest.raises(TimeoutError if how == "timeout" else aiohttp.ClientError):
        await first.read()
    rest.set()
    assert await second.content.read() == b"last"
    assert await outcome(other, origin()) == "hit"


async def test_a_stalled_body_takes_no_newcomers(origin, client, now):
    origin.stream(b"first", asyncio.Event())
    async with client.get(origin()):
        del origin.handlers["/"]
        now.advance(301)
        assert await text(client, origin()) == "2"


async def test_an_endless_body_stops_when_its_readers_leave(origin, connect):
    client, sent = connect(max_body=2**21), []

    @origin.route()
    async def endless(request):
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(MEBIBYTE)
            sent.append(1)

    async with client.get(origin()) as response:
        await response.content.readexactly(3 * 2**20)
        await asyncio.sleep(0.1)
        assert len(sent) < 40
    await until(lambda: not client.connector._acquired)


async def test_closing_the_session_fails_a_reader_clearly(origin, client):
    origin.stream(b"first", asyncio.Event())
    async with Session():
        response = await client.get(origin())
    with pytest.raises(SessionClosedError):
        await response.read()


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("keep", "status"),
    [
        (lambda it: True, "stored"),
        (lambda it: False, "detail=keep"),
        (lambda it: 1 / 0, "detail=keep"),
    ],
)
async def test_keep_acts_the_same_on_whole_and_streamed_bodies(
    origin, connect, session, streamed, keep, status
):
    client, rest = connect(keep=keep), asyncio.Event()
    origin.stream(b"pa", rest, b"ge") if streamed else origin.reply(body=b"page")
    async with client.get(origin()) as response:
        early = response.headers["Cache-Status"]
        rest.set()
        assert await response.text() == "page"
        assert response.headers["Cache-Status"] == f"fetchcache; fwd=uri-miss; {status}"
    assert early.endswith("detail=pending" if streamed else status)
    assert session.stats.entries == (status == "stored")


async def test_a_response_that_is_not_kept_is_no_entry_and_says_why(origin, connect, session):
    client = connect(max_body=5)
    origin.reply("/a", Cache_Control="no-store"), origin.reply("/b", 403)
    origin.stream(b"long", b"er than five", path="/c")
    for _ in range(2):
        statuses = [await outcome(client, origin(path)) for path in ("/a", "/b", "/c")]
        assert statuses == [
            f"fwd=uri-miss; detail={it}" for it in ("no-store", "status", "max-body")
        ]
    assert (session.stats.entries, session.stats.bytes) == (0, 0)


async def test_downloads_keep_to_their_readers_pace_and_to_the_budget(origin, connect):
    budget, files = 16 * 2**20, 30
    client = connect(aiohttp.ClientSession(read_bufsize=2**14))

    async def file(request):
        response = web.StreamResponse(headers={"Content-Length": str(3 * 2**20)})
        await response.prepare(request)
        for start in range(0, 3 * 2**20, 2**16):
            await response.write(MEBIBYTE[start % 2**20 :][: 2**16])
        return response

    async def download(number):
        async with client.get(origin(f"/{number}")) as response:
            await everyone_has_started.wait()
            return await checksum(response)

    origin.handlers.update({f"/{number}": file for number in range(files)})
    everyone_has_started = asyncio.Barrier(files)
    async with Session(max_bytes=budget) as session:
        tracemalloc.start()
        results = await asyncio.gather(*map(download, range(files)))
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert (session.stats.entries > 0, session.cache.memory.reserved) == (True, 0)
    assert set(results) == {(3 * 2**20, crc32(MEBIBYTE * 3))}
    assert peak < 2 * budget + files * 2**20  # the second term is aiohttp's buffers, at both ends


async def test_a_body_left_unread_holds_nobody_up_and_can_still_be_read(
    origin, client, session, monkeypatch
):
    monkeypatch.setattr("fetchcache.http.body.UNREAD_SECONDS", 0.01)
    origin.stream(*[MEBIBYTE] * 8)
    async with client.get(origin()) as response:
        await until(lambda: not session.cache.flights.here().running)
        assert await checksum(response) == (8 * 2**20, crc32(MEBIBYTE * 8))
        assert response.headers["Cache-Status"].endswith("detail=unread")


async def test_a_response_that_is_released_early_does_not_claim_to_be_stored(origin, client):
    origin.stream(b"first", asyncio.Event())
    (response := await client.get(origin())).release()
    assert response.headers["Cache-Status"].endswith("detail=released")


async def test_with_no_ttl_a_request_after_the_headers_is_a_later_one(origin, connect):
    client, rest = connect(freshness=None), asyncio.Event()
    (
        origin.stream(b"a", rest, b"b"),
        origin.stream(b"a", rest, b"b", path="/fresh", Cache_Control="max-age=9"),
    )
    responses = [await client.get(origin(path)) for path in ("/", "/", "/fresh", "/fresh")]
    rest.set()
    assert [await response.text() for response in responses] == ["ab"] * 4
    assert (origin.count(), origin.count("/fresh")) == (2, 1)


async def test_one_no_store_reply_does_not_keep_a_streamed_page_out(origin, client):
    origin.reply(status=403, Cache_Control="no-store")
    await text(client, origin())
    del origin.handlers["/"]
    origin.stream(*[MEBIBYTE] * 2)
    statuses = [await outcome(client, origin()) for _ in range(3)]
    assert statuses == ["fwd=uri-miss; detail=unshared", "fwd=uri-miss; stored", "hit"]


async def test_hits_on_a_chunked_body_do_not_each_hold_a_copy(origin, client):
    origin.stream(*[MEBIBYTE[: 2**16]] * 128)
    await outcome(client, origin())
    tracemalloc.start()
    responses = [await client.get(origin()) for _ in range(10)]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    expected = (2**23, crc32(MEBIBYTE[: 2**16] * 128))
    assert [await checksum(response) for response in responses] == [expected] * 10
    assert (peak < 2**23, origin.count()) == (True, 1)


async def test_a_departed_callers_time_may_end_just_as_the_headers_come(origin, connect, session):
    async def busy_loop(request, handler):
        response = await handler(request)
        time.sleep(0.3)  # so that its timer is due in the turn that wakes the waiters
        await asyncio.sleep(0)
        return response

    client, rest = connect(inner=[busy_loop]), asyncio.Event()
    origin.stream(b"first ", rest, b"last")
    origin.gate.clear()
    first = asyncio.ensure_future(client.get(origin(), timeout=ClientTimeout(total=0.3)))
    second = asyncio.ensure_future(client.get(origin()))
    await until(lambda: session.stats.coalesced)
    first.cancel()
    origin.gate.set()
    async with await second as response:
        rest.set()
        assert await response.text() == "first last"


async def test_a_newcomer_that_leaves_at_once_fails_no_waiter(origin, connect):
    async def glance():
        await may_glance.wait()
        (await client.get(origin())).release()

    async def as_the_headers_come(request, handler):
        response = await handler(request)
        may_glance.set()
        return response

    client = connect(inner=[as_the_headers_come])
    may_glance, rest = asyncio.Event(), asyncio.Event()
    origin.stream(b"first ", rest, b"last")
    newcomer = asyncio.ensure_future(glance())
    async with client.get(origin()) as response:
        await newcomer
        rest.set()
        assert await response.text() == "first last"
