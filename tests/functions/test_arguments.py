"""A flight, and a refresh in the background, on arguments that their owners change or close."""

import asyncio
import contextvars
import functools
from dataclasses import dataclass
from datetime import date

import aiohttp
import httpx
import pytest
from multidict import CIMultiDict

from fetchcache import Session, cached_artifact, cached_batch, retrying, url_key
from fetchcache.functions import clients
from tests.helpers import settle, spawn, until

pytestmark = pytest.mark.usefixtures("session")


@dataclass(frozen=True)
class Options:
    content: object


@dataclass
class Query:
    page: int


class Connection:
    """Closes with no `closed` attribute."""

    def __init__(self):
        self.is_open, self.requests = True, 0

    def close(self):
        self.is_open = False


class Recorder:
    """A cached function of `(name, extra)` whose calls wait for `gate`."""

    def __init__(self, key=lambda name, extra: name, **options):
        self.extras, self.gate = [], asyncio.Event()

        @cached_artifact(key=key, **options)
        async def fetch(name, extra):
            self.extras.append(extra)
            await self.gate.wait()
            return repr(extra)

        self.fetch = fetch

    async def finish(self):
        self.gate.set()
        await settle()
        self.gate.clear()


class SlowSite:
    """Sends half of a page with no length, and the rest once `gate` is set."""

    requests = 0

    async def serve(self, reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        self.requests += 1
        writer.write(b"HTTP/1.0 200 OK\r\n\r\nfirst half, ")
        await self.gate.wait()
        writer.write(b"second half")
        writer.close()


REVALIDATING = {"ttl": 10, "stale_while_revalidate": 100}
PAGE = "first half, second half"


@pytest.fixture
async def site():
    site = SlowSite()
    site.gate = asyncio.Event()
    async with await asyncio.start_server(site.serve, "127.0.0.1", 0) as server:
        site.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
        yield site
        site.gate.set()


async def read(client, url):
    async with client.get(url, raise_for_status=True) as response:
        return await response.text()


def reader(**options):
    return cached_artifact(key=lambda client, url: url_key(url), **options)(read)


@pytest.mark.parametrize("passed", ["directly", "as self", "in a closure", "in a partial"])
@pytest.mark.parametrize("stored", [False, True])
async def test_a_waiter_takes_over_from_a_caller_that_closes_its_client(
    site, passed, stored, sqlite_url
):
    shared = cached_artifact(key=lambda *args: args[-1], namespace="pages", retry=retrying())

    class Scraper:
        def __init__(self, client):
            self.client = client

        @shared
        async def fetch(self, url):
            return await read(self.client, url)

    def enclosing(client):
        async def fetch(url):
            return await read(client, url)

        return shared(fetch)

    direct = shared(read)
    bind = {
        "directly": lambda client: functools.partial(direct, client),
        "as self": lambda client: Scraper(client).fetch,
        "in a closure": enclosing,
        "in a partial": lambda client: shared(functools.partial(read, client)),
    }[passed]

    async def request():
        async with aiohttp.ClientSession() as client:
            return await bind(client)(site.url)

    async with Session("job", store=sqlite_url if stored else None, ttl=60):
        first = asyncio.create_task(request())
        await until(lambda: site.requests)
        second = await spawn(request())
        first.cancel()
        await until(lambda: site.requests == 2)
        site.gate.set()
        assert (await second, await request(), site.requests) == (PAGE, PAGE, 2)


async def test_with_one_client_a_cancelled_first_caller_costs_no_fetch(site):
    fetch = reader()
    async with aiohttp.ClientSession() as client:
        first, second = [await spawn(fetch(client, site.url)) for _ in range(2)]
        await until(lambda: site.requests)
        first.cancel()
        await settle()
        site.gate.set()
        assert (await second, site.requests) == (PAGE, 1)


async def test_a_page_read_through_a_client_that_its_leaver_closed_is_not_kept(site):
    fetch = reader()
    async with aiohttp.ClientSession() as client:
        first, second = [await spawn(fetch(client, site.url)) for _ in range(2)]
        await until(lambda: site.requests)
        await asyncio.sleep(0.05)
        first.cancel()
        await settle()
    await asyncio.gather(asyncio.wait_for(second, 0.5), return_exceptions=True)
    assert await fetch.entry(client, site.url) is None


@pytest.mark.parametrize(
    ("make", "fetches"),
    [
        (lambda n: n, 1),
        (lambda n: (str(n), frozenset({n}), date(2020, 1, n)), 1),
        (lambda n: Options((n,)), 1),
        (lambda n: len, 1),
        (lambda n: [], 2),
        (lambda n: ({},), 2),
        (lambda n: Options([]), 2),
        (lambda n: Query(1), 2),
        (lambda n: lambda: n, 2),
        (lambda n: [].append, 2),
    ],
)
async def test_a_flight_outlives_its_caller_only_on_immutable_arguments(make, fetches):
    recorder, extras = Recorder(), [make(1), make(2)]
    first, second = [await spawn(recorder.fetch("a", extra=extra)) for extra in extras]
    first.cancel()
    await settle()
    await recorder.finish()
    assert list(map(id, recorder.extras)) == list(map(id, extras[:fetches]))
    assert await second == repr(extras[fetches - 1])


async def test_a_flight_ends_with_the_last_waiter_that_passed_its_object():
    recorder, ours, theirs = Recorder(), Query(1), Query(2)
    callers = [await spawn(recorder.fetch("a", it)) for it in (ours, ours, theirs, ours)]
    for leaver, fetches in [(0, 1), (3, 1), (1, 2)]:
        callers[leaver].cancel()
        await settle()
        assert len(recorder.extras) == fetches
    await recorder.finish()
    assert await callers[2] == repr(theirs)


async def test_callers_cancelled_together_start_no_other_fetch():
    recorder = Recorder()
    callers = await spawn(asyncio.gather(*(recorder.fetch("a", []) for _ in range(500))))
    callers.cancel()
    with pytest.raises(asyncio.CancelledError):
        await callers
    await settle()
    assert len(recorder.extras) == 1


@pytest.mark.parametrize("stored", [False, True])
async def test_a_dict_that_is_reused_for_each_call_gives_each_its_own_page(stored, sqlite_url):
    params = {}

    @cached_artifact(key=lambda params: params, namespace="pages")
    async def fetch(params):
        page = params["page"]
        await asyncio.sleep(0)
        return page

    async def get(page):
        params["page"] = page
        return await fetch(params)

    async with Session("job", store=sqlite_url if stored else None, ttl=60):
        assert await asyncio.gather(*map(get, range(5))) == [0, 1, 2, 3, 4]
        assert [await fetch({"page": page}) for page in range(5)] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("make", "key", "change"),
    [
        (lambda: [1], lambda name, extra: extra, lambda it: it.append(2)),
        (lambda: Query(1), lambda name, extra: (extra.page,), lambda it: setattr(it, "page", 2)),
        (lambda: [1] * 5_000, lambda name, extra: (len(extra),), lambda it: it.append(2)),
    ],
)
async def test_a_change_in_mid_fetch_reaches_no_other_caller(make, key, change, caplog):
    recorder, changing = Recorder(key), make()
    first, second = [await spawn(recorder.fetch("a", it)) for it in (changing, make())]
    change(changing)
    await recorder.finish()
    await recorder.finish()
    assert (await first, await second) == (repr(changing), repr(make()))
    assert await recorder.fetch("a", make()) == repr(make())
    assert "had its arguments changed" in caplog.text


async def test_a_function_may_change_its_own_arguments():
    @cached_artifact(key=lambda params, log: params)
    async def fetch(params, log):
        for cursor in range(3):
            params["cursor"] = cursor
            await asyncio.sleep(0)
        log.append("ran")

    log = []
    await fetch({"q": "a"}, log), await fetch({"q": "a"}, log)
    assert log == ["ran"]


class TestBackground:
    async def stale(self, now, extra, **more):
        recorder = Recorder(**REVALIDATING, **more)
        await spawn(recorder.fetch("a", extra))
        await recorder.finish()
        now.advance(11)
        return recorder

    async def test_it_runs_on_a_client_that_stays_open(self, now, site):
        fetch = reader(**REVALIDATING)
        site.gate.set()
        async with aiohttp.ClientSession() as client:
            await fetch(client, site.url)
            now.advance(11)
            site.gate.clear()
            assert await fetch(client, site.url) == PAGE
            await until(lambda: site.requests == 2)
            site.gate.set()
            while not await fetch.entry(client, site.url):
                await asyncio.sleep(0.005)
        assert site.requests == 2

    async def test_it_keeps_nothing_from_a_client_that_closes(self, now, site, session):
        fetch = reader(**REVALIDATING)
        site.gate.set()
        async with aiohttp.ClientSession() as client:
            await fetch(client, site.url)
            now.advance(11)
            site.gate.clear()
            await fetch(client, site.url)
            await until(lambda: site.requests == 2)
        await until(lambda: not session.cache.flights.here().running)
        assert await fetch.entry(client, site.url) is None
        site.gate.set()
        async with aiohttp.ClientSession() as client:  # the next caller waits for its own
            assert await fetch(client, site.url) == (await fetch.entry(client, site.url)).value
        assert site.requests == 3

    @pytest.mark.parametrize("started", [False, True])
    @pytest.mark.parametrize("wrap", [lambda it: it, Options, lambda it: {"pool": [it]}])
    async def test_it_keeps_nothing_after_any_closing(self, now, wrap, started):
        connection = Connection()
        recorder = await self.stale(now, "old")
        assert await recorder.fetch("a", wrap(connection)) == "'old'"
        if started:
            await settle()
        connection.close()
        await settle()
        await recorder.finish()
        assert await recorder.fetch.entry("a", None) is None

    @pytest.mark.parametrize(
        ("make", "change"),
        [
            (lambda: Query(1), lambda it: setattr(it, "page", 2)),
            (lambda: Options([1]), lambda it: it.content.append(2)),
            (lambda: CIMultiDict(language="en"), lambda it: it.update(language="fr")),
        ],
    )
    async def test_it_keeps_nothing_after_a_change_that_the_key_misses(self, now, make, change):
        recorder, extra = await self.stale(now, "old"), make()
        await recorder.fetch("a", extra)
        await settle()
        change(extra)
        await recorder.finish()
        assert await recorder.fetch.entry("a", None) is None

    async def test_a_counter_that_moves_spoils_nothing(self, now):
        connection = Connection()
        recorder = await self.stale(now, connection)
        await recorder.fetch("a", connection)
        await settle()
        connection.requests += 1
        await recorder.finish()
        assert await recorder.fetch.entry("a", None)

    async def test_it_has_its_own_copy_of_a_dict(self, now):
        recorder, headers = await self.stale(now, "old"), {"language": ["en"]}
        await recorder.fetch("a", headers)
        headers["language"][0] = "fr"
        await settle()
        await recorder.finish()
        assert await recorder.fetch("a", None) == "{'language': ['en']}"

    async def test_it_keeps_nothing_once_its_key_has_changed(self, now):
        recorder = await self.stale(now, query := Query(1), key=lambda name, it: (it.page,))
        await recorder.fetch("a", query)
        await settle()
        query.page = 2
        await recorder.finish()
        assert await recorder.fetch.entry("a", Query(1)) is None

    async def test_a_caller_that_joined_it_takes_over(self, now):
        recorder, connection = await self.stale(now, "old"), Connection()
        await recorder.fetch("a", connection)
        now.advance(100)
        late = await spawn(recorder.fetch("a", "new"))
        connection.close()
        await until(lambda: len(recorder.extras) == 3)
        await recorder.finish()
        assert await late == "'new'"

    @pytest.mark.parametrize("stored", [False, True])
    async def test_what_cant_be_watched_is_refreshed_while_its_caller_waits(
        self, stored, sqlite_url, caplog
    ):
        class Silent:
            def close(self): ...

        runs = iter(range(9))

        @cached_artifact(key=lambda _: "k", namespace="n", ttl=0.05, stale_while_revalidate=60)
        async def fetch(client):
            return next(runs)

        async with Session("job", store=sqlite_url if stored else None, ttl=60):
            assert await fetch(Silent()) == 0
            await asyncio.sleep(0.06)
            assert await fetch(Silent()) == 1
        assert "`closed` attribute" in caplog.text


class TestErrors:
    @pytest.fixture
    async def missing(self, aiohttp_raw_server):
        async def answer(request):
            await asyncio.sleep(0.01)
            return aiohttp.web.Response(status=404)

        return str((await aiohttp_raw_server(answer)).make_url("/page"))

    async def test_each_caller_sees_only_its_own_credentials(self, missing):
        fetch, tokens = reader(), ["Bearer one", "Bearer two", "Bearer three", "Bearer four"]

        async def request(token):
            async with aiohttp.ClientSession(headers={"Authorization": token}) as client:
                return await fetch(client, missing)

        errors = await asyncio.gather(*map(request, tokens), return_exceptions=True)
        assert [[token for token in tokens if token in repr(it)] for it in errors] == [
            [token] for token in tokens
        ]

    async def test_so_it_is_with_a_token_as_an_argument(self, missing):
        @cached_artifact(key=lambda url, token: url)
        async def fetch(url, token):
            async with httpx.AsyncClient(trust_env=False, verify=False) as client:
                (await client.get(url, headers={"X-Key": token})).raise_for_status()

        errors = await asyncio.gather(*(fetch(missing, it) for it in "ab"), return_exceptions=True)
        assert [error.request.headers["X-Key"] for error in errors] == ["a", "b"]

    @pytest.mark.parametrize(("tokens", "fetches"), [("aaaaa", 1), ("abcde", 5)])
    async def test_and_with_a_token_in_the_context(self, missing, tokens, fetches, session):
        token = contextvars.ContextVar("token")

        @cached_artifact(key=url_key)
        async def fetch(url):
            async with aiohttp.ClientSession(headers={"X-Key": token.get()}) as client:
                await read(client, url)

        async def request(value):
            token.set(value)
            await fetch(missing)

        errors = await asyncio.gather(*map(request, tokens), return_exceptions=True)
        assert [error.request_info.headers["X-Key"] for error in errors] == list(tokens)
        assert session.stats.misses == fetches

    async def test_callers_that_cant_share_a_failure_dont_queue_for_their_own(self):
        recorder_gate, started = asyncio.Event(), []

        @cached_artifact(key=lambda token: "k")
        async def fetch(token):
            started.append(token)
            await (recorder_gate.wait() if len(started) > 2 else asyncio.sleep(0))
            raise OSError(token)

        callers = asyncio.gather(*map(fetch, range(50)), return_exceptions=True)
        await until(lambda: len(started) == 50)
        recorder_gate.set()
        assert [error.args[0] for error in await callers] == list(range(50))

    async def test_one_callers_refusal_is_not_anothers(self):
        @cached_artifact(key=lambda token: "k")
        async def fetch(token):
            await asyncio.sleep(0)
            if token == "expired":
                raise PermissionError(token)
            return token

        results = await asyncio.gather(*map(fetch, ["expired", "a", "b"]), return_exceptions=True)
        assert results[1:] == ["a", "a"]

    @pytest.mark.parametrize(
        ("urls", "extras", "error", "fetches"),
        [
            (["http://h/a", "HTTP://h/a/#top"], [{"a": [1]}, {"a": [1]}], OSError("down"), 1),
            (["http://h/a"] * 2, [Query(1), Query(1)], TimeoutError(), 1),
            (["http://h/a"] * 2, [Query(1), Query(1)], OSError("down"), 2),
            (["http://h/a#access_token=secret", "http://h/a"], [1, 1], OSError("down"), 2),
        ],
    )
    async def test_a_failure_is_shared_where_it_can_reveal_nothing(
        self, urls, extras, error, fetches, session
    ):
        @cached_artifact(key=lambda url, extra: url_key(url))
        async def fetch(url, extra):
            await asyncio.sleep(0)
            raise error

        assert (
            await asyncio.gather(*map(fetch, urls, extras), return_exceptions=True) == [error] * 2
        )
        assert session.stats.misses == fetches


CLIENT = None


@pytest.mark.parametrize("passed", ["directly", "as self", "as a global", "to a batch"])
@pytest.mark.parametrize("then", ["it gives half a page", "it hangs"])
@pytest.mark.parametrize("stored", [False, True])
async def test_a_call_that_is_left_running_on_a_closed_client_answers_nobody_else(
    site, passed, then, stored, sqlite_url, monkeypatch
):
    monkeypatch.setattr(clients, "LOOK_SECONDS", 0.01)
    shared, woken = cached_artifact(key=lambda *args: args[-1], namespace="n"), asyncio.Event()

    async def load(client, url):
        page = await read(client, url)
        if then == "it hangs":
            await woken.wait()
        return page

    @dataclass(slots=True)
    class Scraper:
        client: object

        @shared
        async def fetch(self, url):
            return await load(self.client, url)

    @shared
    async def with_global(url):
        return await load(CLIENT, url)

    @cached_batch(key=lambda client, url: url, over="urls", namespace="n")
    async def batch(client, urls):
        return {url: await load(client, url) for url in urls}

    async with (
        Session("job", store=sqlite_url if stored else None, ttl=60),
        aiohttp.ClientSession() as other,
    ):
        async with aiohttp.ClientSession() as client:
            monkeypatch.setitem(globals(), "CLIENT", client)
            call = {
                "directly": lambda: shared(load)(client, site.url),
                "as self": lambda: Scraper(client).fetch(site.url),
                "as a global": lambda: with_global(site.url),
                "to a batch": lambda: batch(client, [site.url]),
            }[passed]
            first = await spawn(call())
            await until(lambda: site.requests)
            second = await spawn(shared(read)(other, site.url))
        await until(lambda: site.requests == 2)
        site.gate.set()
        assert await second == PAGE
        woken.set()
        assert await first in ("first half, ", {site.url: "first half, "})
        assert (await shared(read)(other, site.url), site.requests) == (PAGE, 2)


async def test_a_function_may_close_the_client_that_it_is_given(site):
    @cached_artifact(key=lambda client, url: url)
    async def fetch(client, url):
        async with client:
            return await read(client, url)

    site.gate.set()
    assert [await fetch(it, site.url) for it in (aiohttp.ClientSession(), None)] == [PAGE] * 2
