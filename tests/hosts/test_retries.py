"""A wrapped client's retries: a failing host's budget, and policies around and inside it."""

import asyncio

import aiohttp
import pytest
import tenacity
from aiohttp import web

from fetchcache import cached_artifact, retrying
from fetchcache.documents import fetch_document
from fetchcache.http import Politeness
from tests import servers
from tests.hosts.helpers import pages, script, status, statuses
from tests.origin import text

pytestmark = pytest.mark.usefixtures("gate")


def fail(origin, how):
    async def drop(request):
        request.transport.close()
        return web.Response()

    origin.handlers.update({"/": drop}) if how == "drop" else origin.reply(status=how, body=b"down")


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize("how", [502, "drop"])
async def test_a_dead_host_stops_earning_retries(origin, client, session, how, together):
    fail(origin, how)
    groups = [pages(origin, 40)] if together else [[url] for url in pages(origin, 40)]
    outcomes = []
    for urls in groups:
        outcomes += await asyncio.gather(*(text(client, it) for it in urls), return_exceptions=True)
    assert {it if how == 502 else type(it) for it in outcomes} == {
        "down" if how == 502 else aiohttp.ServerDisconnectedError
    }
    assert len({request.query["n"] for request in origin.requests}) == 40
    assert origin.count() <= 55
    assert (session.stats.errors, session.stats.retries) == (40, origin.count() - 40)


async def test_a_host_that_answers_only_503_is_dead_too(origin, client, session):
    fail(origin, 503)
    assert await statuses(client, pages(origin, 40)) == [503] * 40
    assert origin.count() <= 55
    assert session.stats.errors == 40


async def test_a_closed_port_is_dead_too(client, session):
    base = f"http://127.0.0.1:{servers.free_port()}"
    errors = await statuses(client, [f"{base}/{number}" for number in range(40)])
    assert {type(error) for error in errors} == {aiohttp.ClientConnectorError}
    assert (session.stats.errors, session.stats.retries) == (40, 10)


async def test_one_success_earns_them_back(origin, client):
    fail(origin, 500)
    await statuses(client, pages(origin, 10))
    script(origin, 500, path="/flaky")
    assert await status(client, origin("/fine")) == 200
    assert await status(client, origin("/flaky")) == 200


async def test_a_moments_outage_fails_nobody(origin, client):
    everyone = asyncio.Barrier(40)

    @origin.route()
    async def answer(request):
        if origin.count() > 40:
            return web.Response()
        await everyone.wait()
        return web.Response(status=502)

    assert await statuses(client, pages(origin, 40)) == [200] * 40


async def test_one_call_gets_all_that_its_policy_allows(origin, connect):
    script(origin, *[500] * 19)
    assert await status(connect(retry=retrying(20, max_wait=0)), origin()) == 200


async def test_an_endless_error_body_holds_no_slot_against_its_retry(origin, connect):
    @origin.route()
    async def answer(request):
        if origin.count() > 1:
            return web.Response()
        await web.StreamResponse(status=500).prepare(request)
        return await asyncio.Event().wait()

    assert await status(connect(politeness=Politeness(concurrency=1)), origin()) == 200


@pytest.mark.parametrize("code", range(520, 525))
async def test_cloudflares_statuses_are_retried(origin, client, code):
    script(origin, code)
    assert await status(client, origin()) == 200


@pytest.mark.parametrize("how", [503, "drop"])
@pytest.mark.parametrize("way", ["get", "document", "wrapped error"])
async def test_retries_do_not_multiply(origin, client, how, way):
    fail(origin, how)

    @cached_artifact(key=str, retry=retrying(max_wait=0, on=Exception))
    async def fetch(number):
        if way == "document":
            return await fetch_document(client, origin())
        try:
            return await status(client, origin(), raise_for_status=True)
        except aiohttp.ClientError as error:
            if way == "get":
                raise
            raise LookupError from error

    errors = await asyncio.gather(fetch(1), fetch(2), return_exceptions=True)
    assert all(isinstance(error, aiohttp.ClientError | LookupError) for error in errors)
    assert origin.count() == 3


@pytest.mark.parametrize(("method", "retry"), [("POST", retrying()), ("GET", None)])
async def test_what_the_client_did_not_retry_a_fetcher_still_does(origin, connect, method, retry):
    client = connect(retry=retry)
    script(origin, 500, 500)

    @cached_artifact(key=str, retry=retrying(max_wait=0))
    async def fetch(url):
        return await text(client, url, method, raise_for_status=True)

    assert await fetch(origin()) == "status 200"


@pytest.mark.parametrize(
    "condition",
    [
        tenacity.retry_if_result(lambda response: response.status == 503),
        tenacity.retry_if_exception_type(aiohttp.ClientResponseError),
    ],
)
async def test_a_policy_sees_a_503_as_a_result_or_as_an_error(origin, connect, condition):
    states = []
    policy = tenacity.AsyncRetrying(
        retry=condition, stop=tenacity.stop_after_attempt(2), before_sleep=states.append
    )
    client = connect(retry=policy)
    script(origin, 503, 200, 503, 503)
    assert await statuses(client, [origin("/?a")]) + await statuses(client, [origin()]) == [
        200,
        503,
    ]
    assert [str(state.args[0].url) for state in states] == [origin("/?a"), origin()]
