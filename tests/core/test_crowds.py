"""A crowd that is woken together goes on as it would have one by one."""

import asyncio
from contextvars import ContextVar

import pytest

from fetchcache import Session, cached_artifact
from fetchcache.core.crowds import CROWD

SIZE = 2 * CROWD
name = ContextVar("name")


def gated():
    gate = asyncio.Event()

    @cached_artifact(key=str)
    async def fetch(url):
        await gate.wait()
        return ["page"]

    return fetch, gate


async def test_each_goes_on_in_order_as_its_own_task_and_can_still_be_cancelled(session):
    (fetch, gate), woken = gated(), []

    async def call(number):
        name.set(number)
        value = await fetch("a")
        woken.append((name.get(), asyncio.current_task() is tasks[number], value.pop()))
        if number == 2:
            tasks[5].cancel()

    tasks = [asyncio.create_task(call(number)) for number in range(SIZE)]
    await asyncio.sleep(0)
    gate.set(), tasks[3].cancel()
    await asyncio.wait(tasks)
    assert woken == [(number, True, "page") for number in range(SIZE) if number not in (3, 5)]
    assert [number for number, task in enumerate(tasks) if task.cancelled()] == [3, 5]


def test_the_rest_are_woken_though_one_exits_the_loop():
    session, woken, tasks = Session(), [], []

    async def call(fetch, number):
        woken.append(await fetch("a") and number)
        if number == 1:
            raise SystemExit

    async def start():
        fetch, gate = gated()
        with session.use():
            tasks.extend(asyncio.create_task(call(fetch, number)) for number in range(SIZE))
        await asyncio.sleep(0)
        gate.set()

    with asyncio.Runner() as runner:
        runner.run(start())
        with pytest.raises(SystemExit):
            runner.get_loop().run_forever()
        runner.run(asyncio.wait(tasks, timeout=5))
        runner.run(session.aclose())
    assert (woken, type(tasks[1].exception())) == (list(range(SIZE)), SystemExit)
