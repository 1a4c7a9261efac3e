"""Stubs, the journal, and tokens saved on a replayed trace."""

import os
import random
import tempfile
from functools import partial
from unittest.mock import patch

from benchmarks import core
from benchmarks.harness import bounded, comparison_table, each, medians
from fetchcache import Session, Stub, cached_artifact, deduped, url_key
from fetchcache.dedup.tokens import count_tokens
from fetchcache.support import clock
from tests.servers import MANUAL


@deduped("read", max_stubs=10**8)
async def read(url):
    return "page"


async def in_session(session, measure, *args):
    with session.use():
        return await measure(*args)


async def replay_trace():
    """A synthetic agent, seeded. It shows the accounting, not how real agents behave."""
    rng, now = random.Random(7), [1e9]
    files = sorted((MANUAL / "_sources").rglob("*.txt"))
    recent, spent, plain = [], 0, 0

    @deduped("read")
    async def read_file(path):
        return path.read_text()

    with patch.object(clock, "wall", lambda: now[0]):
        async with Session() as session:
            for call in range(2000):
                now[0] += rng.expovariate(1 / 8)
                if call % 100 == 99:
                    session.forget_calls()
                repeats = recent and rng.random() < 0.3
                recent.append(rng.choice(recent[-20:] if repeats else files))
                result = await read_file(recent[-1])
                spent += count_tokens(result)
                plain += result.tokens if isinstance(result, Stub) else count_tokens(result)
    stats = session.stats
    print(
        f"\nTrace: {stats.stubs} of 2,000 calls were stubs, saving {stats.tokens_saved:,} of"
        f" {plain:,} tokens ({1 - spent / plain:.0%})."
    )


async def main():
    comparison_table()
    hit = cached_artifact(key=url_key)(core.fetch)
    calls = {"stub": read, "hit": hit}
    costs = await medians(
        {name: lambda it=it: in_session(Session(), core.hit, it) for name, it in calls.items()}, 7
    )
    bounded("a stub from memory", costs["stub"], costs["hit"], "a `cached_artifact` hit", 10)

    with (
        tempfile.TemporaryDirectory() as folder,
        patch.dict(os.environ, FETCHCACHE_STATE_DIR=folder),
    ):

        async def journalled(records):
            session = Session(os.urandom(8).hex(), journal=True)
            await in_session(session, each, read, range(records))
            return await in_session(session, each, read, [records - 1] * 200)

        costs = await medians({count: partial(journalled, count) for count in (100, 100_000)}, 5)
    bounded("a journalled stub at 100,000 records", costs[100_000], costs[100], "at 100", 1.5)
    await replay_trace()
