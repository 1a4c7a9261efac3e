"""What a stub costs, from memory and from the journal, and how `dedupe_history` scales.

The tokens that they save on real agents' runs are measured by `python -m benchmarks.replay`.
"""

import os
import tempfile
import time
from functools import partial
from unittest.mock import patch

from benchmarks import core
from benchmarks.harness import bounded, comparison_table, each, medians, row, shown
from fetchcache import Session, cached_artifact, dedupe_history, deduped, url_key

PAGE = "word " * 4000


async def page(url):
    return PAGE


pure = deduped("pure", max_stubs=10**8, verify=False)(page)
verified = deduped("verified", max_stubs=10**8)(page)


async def in_session(session, measure, *args):
    with session.use():
        return await measure(*args)


async def stubs_from_memory():
    calls = {"stub": pure, "hit": cached_artifact(key=url_key)(core.fetch)}
    costs = await medians(
        {name: lambda it=it: in_session(Session(), core.hit, it) for name, it in calls.items()}, 7
    )
    bounded("a stub, `verify=False`", costs["stub"], costs["hit"], "a `cached_artifact` hit", 10)
    costs = await medians({"it": lambda: in_session(Session(), each, verified, ["u"] * 2000)}, 7)
    row("a verified stub of 20 kB, without the tool", shown(costs["it"]), "", "", "")


async def stubs_from_the_journal():
    async def journalled(records):
        session = Session(os.urandom(8).hex(), journal=True)
        await in_session(session, each, pure, range(records))
        return await in_session(session, each, pure, [records - 1] * 200)

    with (
        tempfile.TemporaryDirectory() as folder,
        patch.dict(os.environ, FETCHCACHE_STATE_DIR=folder),
    ):
        costs = await medians({count: partial(journalled, count) for count in (100, 100_000)}, 5)
    bounded("a journalled stub at 100,000 records", costs[100_000], costs[100], "at 100", 1.5)


async def identical_lines():
    async def seconds_a_line(count):
        messages = [{"role": "tool", "content": "same\n" * count + end} for end in "ab"]
        started = time.process_time()
        dedupe_history(messages)
        return (time.process_time() - started) / (2 * count)

    costs = await medians({count: partial(seconds_a_line, count) for count in (10**4, 10**6)}, 5)
    work = "`dedupe_history`, for each of a million identical lines"
    bounded(work, costs[10**6], costs[10**4], "of 10,000", 2)


async def main():
    comparison_table()
    await stubs_from_memory()
    await stubs_from_the_journal()
    await identical_lines()
