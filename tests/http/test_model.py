"""Random interleavings through wrapped clients, alone or on a store, checked against a model."""

import asyncio
import random
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

import aiohttp
import pytest
from aiohttp import web

from fetchcache import Session
from tests.helpers import check_invariants, until
from tests.origin import text
from tests.stores.helpers import always_read_ahead

PATHS = ("/a", "/b", "/c")
USERS = (None, None, "ann", "bob")


@dataclass(eq=False)
class HeldRequest:
    """A GET that the origin has read its page for, and has yet to answer."""

    page: str
    status: asyncio.Future
    entry: tuple = ()
    waiters: list = field(default_factory=list)
    led: bool = True  # whether the caller who sent it still waits


class World:
    """One session at a time, and what it and its store should hold."""

    def __init__(self, rng, origin, connect, open_session, durable):
        self.rng, self.origin, self.open_session, self.durable = rng, origin, open_session, durable
        self.client = connect(
            aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()), retry=None
        )
        self.versions, self.arrived = Counter(), []
        self.stored, self.listed, self.held = {}, {}, []
        origin.handlers.update(dict.fromkeys(PATHS, self.serve))

    async def serve(self, request):
        if request.method == "PUT":
            self.versions[request.path] += 1
            return web.Response()
        user = request.headers.get("Authorization")
        page = f"{request.path} {user} v{self.versions[request.path]} #{len(self.arrived)}"
        self.arrived.append(HeldRequest(page, asyncio.get_running_loop().create_future()))
        status = await self.arrived[-1].status
        if len(self.arrived) % 2:
            return web.Response(status=status, text=page)
        response = web.StreamResponse(status=status)
        await response.prepare(request)
        for piece in (page[:3], page[3:]):
            await asyncio.sleep(0.001)
            await response.write(piece.encode())
        return response

    async def get(self, path, user, refresh=False):
        headers = {"Authorization": user} if user else {}
        headers |= {"Cache-Control": "no-cache"} if refresh else {}
        entry, before, joined = (path, user), len(self.arrived), self.session.stats.coalesced
        url = self.origin(f"{path}?utm_id={self.rng.random()}")
        task = asyncio.create_task(text(self.client, url, headers=headers))
        if entry in self.stored and not refresh:
            assert await task == self.stored[entry]
        elif entry in self.listed and not refresh:
            await until(lambda: self.session.stats.coalesced > joined)
            self.listed[entry].waiters.append(task)
        else:
            await until(lambda: len(self.arrived) > before)
            request = self.listed[entry] = self.arrived[-1]
            request.entry, request.waiters = entry, [task]
            self.held.append(request)
            before += 1
        assert len(self.arrived) == before

    async def refresh(self, path, user):
        await self.get(path, user, refresh=True)

    async def put(self, path, user):
        await text(self.client, self.origin(path), "PUT")
        for known in (self.stored, self.listed):
            for entry in [entry for entry in known if entry[0] == path]:
                del known[entry]

    async def clear(self, path, user):
        await self.session.clear()
        self.stored.clear(), self.listed.clear()

    async def restart(self, path=None, user=None):
        while self.held:
            await self.finish(self.held[0])
        if path:
            await self.session.aclose()
        self.session = self.open_session()
        self.stored = {it: page for it, page in self.stored.items() if self.durable and not it[1]}

    async def finish(self, request):
        request.status.set_result(200)
        assert {await task for task in request.waiters} == {request.page}
        await until(lambda: len(self.running()) < len(self.held))
        if self.end(request):
            self.stored[request.entry] = request.page

    async def fail(self, request):
        while len(request.waiters) > 1:  # an error answers only its exact URL
            await self.cancel(request, -1)
        request.status.set_result(500)
        task = request.waiters[0]
        if request.led:
            assert await task == request.page
        else:
            task.cancel()
            await asyncio.wait([task])
        await until(lambda: len(self.running()) < len(self.held))
        self.end(request)

    async def cancel(self, request, position=None):
        position = position or self.rng.randrange(len(request.waiters))
        request.led = request.led and position != 0
        task = request.waiters.pop(position)
        task.cancel()
        await asyncio.wait([task])
        if not request.waiters:
            await until(lambda: len(self.running()) < len(self.held))
            self.end(request)

    def running(self):
        return self.session.cache.flights.here().running

    def end(self, request):
        self.held.remove(request)
        return self.listed.get(request.entry) is request and self.listed.pop(request.entry)

    async def step(self):
        on_entry = [self.get] * 20 + [self.refresh, self.put] * 2 + [self.clear, self.restart]
        on_request = [self.finish] * 8 + [self.cancel] * 3 + [self.fail]
        with self.session.use():
            if self.held and self.rng.random() < 0.4:
                await self.rng.choice(on_request)(self.rng.choice(self.held))
            else:
                await self.rng.choice(on_entry)(self.rng.choice(PATHS), self.rng.choice(USERS))
        assert not any(task.done() for request in self.held for task in request.waiters)
        check_invariants(self.session)


@pytest.fixture(params=["memory", "sqlite", "redis"])
def tier(request):
    return None if request.param == "memory" else request.getfixturevalue(f"{request.param}_url")


@pytest.mark.parametrize("seed", range(4))
async def test_against_the_model(origin, connect, job, tier, seed):
    async with AsyncExitStack() as stack:

        def open_session():
            session = Session(job, store=tier, ttl=600)
            stack.push_async_callback(session.aclose)
            if tier and seed % 2:
                always_read_ahead(session)
            return session

        world = World(random.Random(seed), origin, connect, open_session, bool(tier))
        await world.restart()
        for _ in range(250):
            await world.step()
        await world.restart("/")
        assert world.session.stats.store_errors == 0
