"""Shares the decompression of a large batch of values with a thread.

The readers start at the front of the batch, and the thread at its back. No reader ever waits for
the thread, so one that starts late, or never, costs nothing.
"""

from asyncio import AbstractEventLoop
from contextlib import suppress
from typing import Any

from fetchcache.stores import envelope
from fetchcache.stores.protocol import Found

WORTH_SHARING = 64 * 1024  # stored bytes in a batch


def unseal(found: Found) -> tuple[envelope.Facts, memoryview]:
    found.is_taken = True
    unsealed, found.unsealed = found.unsealed, None
    return unsealed or envelope.unseal(found.data)


def share(loop: AbstractEventLoop, results: list[Any]) -> None:
    packed = [it for it in results if type(it) is Found and envelope.is_compressed(it.data)]
    if len(packed) > 2:
        with suppress(RuntimeError):  # the loop is shutting down
            loop.run_in_executor(None, _unseal_from_the_back, packed)


def _unseal_from_the_back(batch: list[Found]) -> None:
    while batch and not (found := batch.pop()).is_taken:
        with suppress(Exception):  # its reader will meet the same error
            found.unsealed = envelope.unseal(found.data)
