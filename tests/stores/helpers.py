import asyncio

from fetchcache import Session
from tests.helpers import counting


def start(session, call):
    with session.use():
        return asyncio.create_task(call)


def always_read_ahead(session):
    """As in a long run of hits, whatever its reads find."""
    session.cache.tier.note_claim = lambda was_hit: None
    session.cache.tier.expects_hits = True


def is_waiting(session):
    """Whether the store has told it that another worker holds a lease."""
    return any(batcher.wakers for batcher in session.cache.tier.batchers.values())


async def stored(url, key, id="job"):
    async with Session(id, store=url, ttl=100) as session:
        entry = await session.get(key, namespace="n")
    return entry and entry.value


def changing():
    """A fetcher that gives "old" for each name, until a test puts another value in `.truth`."""
    fetch = counting(lambda name: fetch.truth.get(name, "old"), namespace="n")
    fetch.truth = {}
    return fetch


async def eventually(check, seconds=20):
    """As `until`, for a check that has to be awaited."""
    async with asyncio.timeout(seconds):
        while not await check():
            await asyncio.sleep(0.02)


async def listed(session, **scope):
    return sorted([(it.namespace, it.url) async for it in session.entries(**scope)], key=repr)
