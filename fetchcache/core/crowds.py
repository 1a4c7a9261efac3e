"""Wakes many waiters from one callback: a handle for each is a quarter of what a join costs."""

from asyncio import AbstractEventLoop, Future
from collections.abc import Iterator
from math import inf
from operator import length_hint
from typing import Any

CROWD = 16 if hasattr(Future, "_callbacks") else inf  # fewer aren't worth it


def wake(waiters: Iterator[Future[Any]], result: Any, loop: AbstractEventLoop) -> None:
    """As a callback of `loop`: give each its result, and run its task's next step at once."""
    if length_hint(waiters):  # for the rest, should a task exit the loop or run a nested one
        loop.call_soon(wake, waiters, result, loop)
    for waiter in waiters:
        if callbacks := waiter._callbacks:  # noqa: SLF001
            step, context = callbacks[0]
            waiter.remove_done_callback(step)
            waiter.set_result(result)
            context.run(step, waiter)
        elif not waiter.done():
            waiter.set_result(result)
