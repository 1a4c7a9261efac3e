"""A user's own middlewares behind the cache."""

import asyncio
from contextvars import ContextVar

import pytest
from aiohttp import ClientTimeout, web

from fetchcache import Session
from fetchcache.http import HostPausedError
from tests.hosts.helpers import script, status, statuses
from tests.origin import outcome, text


def adding(name, value):
    async def middleware(request, handler):
        request.headers[name] = value() if callable(value) else value
        return await handler(request)

    return middleware


def echo(origin, name):
    @origin.route()
    async def answer(request):
        return web.Response(text=request.headers.get(name, "nobody"))


async def test_they_run_in_order_for_each_attempt_and_never_for_a_hit(origin, connect, gate):
    seen = []

    def noting(name):
        async def middleware(request, handler):
            seen.append(f"{name} {request.url.path}")
            return await handler(request)

        return middleware

    client = connect(inner=[noting("a"), noting("b")])
    script(origin, 500, (301, {"Location": "/end"}))
    assert await statuses(client, [origin()] * 5) == [200] * 5
    assert await outcome(client, origin()) == "hit"
    assert seen == ["a /", "b /", "a /", "b /", "a /end", "b /end"]


@pytest.mark.parametrize("name", ["Authorization", "Cookie", "X-Tenant"])
async def test_no_client_gets_a_page_that_anothers_middleware_signed(
    origin, connect, sqlite_url, job, name
):
    echo(origin, name)
    clients = [connect(inner=[adding(name, who)]) for who in ("a=ann", "a=bob")] + [connect()]
    async with Session(job, store=sqlite_url, ttl=600):
        assert [await text(it, origin()) for it in clients[:2]] == ["a=ann", "a=bob"]
        async with Session(job, store=sqlite_url, ttl=600) as other:
            assert [entry async for entry in other.entries()] == []
        for _ in range(2):
            pages = await asyncio.gather(*(text(it, origin()) for it in clients))
            assert pages == ["a=ann", "a=bob", "nobody"]


@pytest.mark.parametrize("identity", [None, "crawler"])
async def test_one_middleware_may_sign_for_many(origin, connect, gate, caplog, identity):
    user = ContextVar("user")
    client = connect(inner=[adding("Authorization", user.get)], identity=identity)
    echo(origin, "Authorization")

    async def page_of(name):
        user.set(name)
        return await text(client, origin())

    for _ in range(2):
        assert await asyncio.gather(page_of("ann"), page_of("bob")) == ["ann", "bob"]
    assert caplog.text.count("an inner middleware adds a credential") == 1


async def test_a_named_client_with_a_limiter_resumes_from_a_store(origin, connect, sqlite_url, job):
    for _ in range(2):
        async with Session(job, store=sqlite_url, ttl=600):
            client = connect(inner=[adding("X-Attempt", "1")], identity="crawler")
            assert await text(client, origin()) == "1"


async def test_a_pause_belongs_to_the_token_that_a_middleware_added(origin, connect, gate):
    ann, bob = (connect(inner=[adding("Authorization", who)]) for who in ("ann", "bob"))
    script(origin, (429, {"Retry-After": "100"}))
    assert [await status(ann, origin()), await status(bob, origin())] == [429, 200]
    with pytest.raises(HostPausedError):
        await status(ann, origin(), timeout=ClientTimeout(total=20))
