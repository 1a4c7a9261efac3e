"""Random interleavings of everything that can happen to a flight, checked against a model."""

import asyncio
import random
from dataclasses import dataclass, field

import pytest

from fetchcache import CycleError, FetchCancelledError, Session, SessionClosedError, cached_artifact
from tests.helpers import check_invariants, settle


@dataclass(eq=False)
class ModelFlight:
    key: str
    gate: asyncio.Future
    waiters: list = field(default_factory=list)


class World:
    """One session, and what it should hold. Only evictions are taken from the real thing."""

    def __init__(self, rng):
        self.rng = rng
        self.stored, self.listed, self.flights, self.gates = {}, {}, [], []
        self.session = Session(max_bytes=1_800, on_event=self.on_event)
        self.evicted = []

        @cached_artifact(key=str)
        async def fetch(key):
            self.gates.append(asyncio.get_running_loop().create_future())
            value = await self.gates[-1]
            return (await asyncio.gather(fetch(key)))[0] if value == "re-enter" else value

        self.fetch = fetch

    def on_event(self, event):
        if event.kind == "eviction":
            self.evicted.append(event.key)

    async def call(self, key, refresh=False):
        before = len(self.gates)
        task = asyncio.create_task((self.fetch.refresh if refresh else self.fetch)(key))
        await settle()
        starts = refresh or not (key in self.stored or key in self.listed)
        assert len(self.gates) == before + starts
        if starts:
            self.listed[key] = ModelFlight(key, self.gates[-1])
            self.flights.append(self.listed[key])
        if key in self.stored and not refresh:
            self.receive(task, self.stored[key])
        else:
            self.listed[key].waiters.append(task)

    async def refresh(self, key):
        await self.call(key, refresh=True)

    async def invalidate(self, key):
        await self.fetch.invalidate(key)
        self.stored.pop(key, None), self.listed.pop(key, None)

    async def clear(self, key):
        await self.session.clear()
        self.stored.clear(), self.listed.clear()

    async def cancel(self, flight):
        task = flight.waiters.pop(self.rng.randrange(len(flight.waiters)))
        task.cancel()
        await settle()
        assert task.cancelled()
        assert flight.gate.cancelled() == (not flight.waiters)
        if not flight.waiters:
            self.end(flight)

    async def finish(self, flight):
        value = self.rng.choice([None, [[self.rng.random()]], [["x" * 2_000]]])
        flight.gate.set_result(value)
        await settle()
        if self.end(flight):
            self.stored[flight.key] = value
            if value and isinstance(value[0][0], str):
                del self.stored[flight.key]
        for task in flight.waiters:
            self.receive(task, value)

    async def fail(self, flight):
        kinds = [OSError, FetchCancelledError] + [CycleError] * (flight.key not in self.stored)
        kind = self.rng.choice(kinds)
        if kind is OSError:
            flight.gate.set_exception(OSError())
        elif kind is CycleError:
            flight.gate.set_result("re-enter")
        else:
            flight.gate.cancel()
        await settle()
        self.end(flight)
        assert {type(task.exception()) for task in flight.waiters} == {kind}

    def end(self, flight):
        self.flights.remove(flight)
        return self.listed.get(flight.key) is flight and self.listed.pop(flight.key)

    def receive(self, task, expected):
        assert task.result() == expected
        if expected:
            task.result()[0].append("scribble")

    async def step(self):
        on_key = [self.call] * 12 + [self.refresh, self.invalidate] * 2 + [self.clear]
        on_flight = [self.finish] * 8 + [self.cancel] * 3 + [self.fail] * 2
        if self.flights and self.rng.random() < 0.45:
            await self.rng.choice(on_flight)(self.rng.choice(self.flights))
        else:
            await self.rng.choice(on_key)(self.rng.choice("abcdefg"))
        while self.evicted:
            del self.stored[self.evicted.pop()]
        entries = {key: await self.fetch.entry(key) for key in "abcdefg"}
        assert {key: entry.value for key, entry in entries.items() if entry} == self.stored
        assert not any(task.done() for flight in self.flights for task in flight.waiters)
        check_invariants(self.session, idle=not self.flights)


@pytest.mark.parametrize("seed", range(20))
async def test_against_the_model(seed, loop_errors):
    rng = random.Random(seed)
    before = asyncio.all_tasks()
    worlds = [World(rng), World(rng)]
    for _ in range(400):
        world = rng.choice(worlds)
        with world.session.use():
            await world.step()
    for world in worlds:
        await world.session.aclose()
        await settle()
        for flight in world.flights:
            assert {type(task.exception()) for task in flight.waiters} == {SessionClosedError}
    assert asyncio.all_tasks() == before
