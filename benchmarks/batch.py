"""`@cached_batch`: the requests that it makes, and its own time for each item."""

import asyncio
import tempfile
import time
from functools import partial

from benchmarks.harness import medians, row, shown, table
from fetchcache import Session, cached_batch

MAX_SIZE = 50


def one_call(works, count):
    return works(range(count))


def a_call_each(works, count):
    return asyncio.gather(*(works([id]) for id in range(count)))


def overlapping_calls(works, count):
    return asyncio.gather(*(works(range(at, min(at + 20, count))) for at in range(0, count, 10)))


async def measure(ask, count, requests, *, warm=False, stored=False):
    """CPU seconds for each distinct item. The function itself does next to nothing."""

    @cached_batch(key=str, over="ids", max_size=MAX_SIZE, namespace="works")
    async def works(ids: list[int]) -> dict[int, str]:
        requests.append(ids)
        await asyncio.sleep(0)
        return dict.fromkeys(ids, "work")

    with tempfile.TemporaryDirectory() as folder:
        async with Session("job", store=f"sqlite:///{folder}/s.db" if stored else None, ttl=600):
            if warm:
                await works(range(count))
            requests.clear()
            started = time.process_time()
            await ask(works, count)
            return (time.process_time() - started) / count


async def main():
    counts = (1_000, 10_000)
    table("work", *(f"{count:,} items: {it}" for count in counts for it in ("requests", "each")))
    for work, ask, options in [
        ("one call", one_call, {}),
        ("one call, all hits", one_call, {"warm": True}),
        ("a call for each item", a_call_each, {}),
        ("calls of 20 that overlap by half", overlapping_calls, {}),
        ("a call for each item, with SQLite", a_call_each, {"stored": True}),
    ]:
        cells = []
        for count in counts:
            requests = []
            figures = await medians({work: partial(measure, ask, count, requests, **options)}, 5)
            cells += [len(requests), shown(figures[work])]
        row(work, *cells)


if __name__ == "__main__":
    asyncio.run(main())
