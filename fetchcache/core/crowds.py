"""Wakes many waiters from one callback: a handle for each is a quarter of what a join costs."""

from asyncio import AbstractEventLoop, Future
from collections.abc import Iterable, Iterator
from math import inf
from typing import Any

CROWD = 16 if hasattr(Future, "_callbacks") else inf  # fewer aren't worth it


def resolve_together(loop: AbstractEventLoop, waiters: Iterable[Future[Any]], result: Any) -> None:
    """As `set_result` on each: their tasks go on in the next turn, in order, in their contexts."""
    due: list[Any] = []
    for waiter in waiters:
        if callbacks := waiter._callbacks:  # noqa: SLF001
            for callback, context in callbacks:
                waiter.remove_done_callback(callback)
                due += context, callback, waiter
        elif waiter.done():
            continue
        waiter.set_result(result)
    parts = iter(due)
    wakings = zip(parts, parts, parts, strict=False)
    loop.call_soon(_wake, wakings, loop)


def _wake(wakings: Iterator[Any], loop: AbstractEventLoop | None) -> None:
    for context, callback, waiter in wakings:
        if loop is not None:  # for the rest, should a task exit the loop or run a nested one
            loop.call_soon(_wake, wakings, loop)
            loop = None
        context.run(callback, waiter)
