"""Keys, the decorators and histories. Each case takes a scale, and gives seconds for a call."""

import os
import random
import string
import time
from dataclasses import dataclass
from functools import partial

import lxml.html

from benchmarks.harness import each, workers
from fetchcache import (
    Guard,
    Session,
    cached_artifact,
    dedupe_history,
    deduped,
    doi_key,
    query_key,
    restore_history,
    retrying,
    url_key,
)

rng = random.Random(11)


@dataclass
class Record:
    name: str
    numbers: list[int]


def words(count, letters=string.ascii_letters):
    return ["".join(rng.choices(letters, k=rng.randint(2, 9))) for _ in range(count)]


def plain(function, make, count=200):
    async def measure(scale):
        inputs = [make(scale) for _ in range(count)]
        started = time.perf_counter()
        for item in inputs:
            function(item)
        return (time.perf_counter() - started) / count

    return measure


def worst(function, lead, unit):
    """Input that is all one awkward thing: 6 kB of it, then 60 kB."""
    repeats = 6000 // len(unit.encode())
    return plain(function, lambda scale: f"{lead}{words(1)[0]}{unit * repeats * scale}", 3)


def calls(hit, value=lambda scale: "page", count=1000, session=dict, wrapper=None, **options):
    """With a constant value, the scale is the number of entries."""

    async def measure(scale):
        result = value(scale)
        urls = [f"https://h.example/{n}" for n in range(count * (scale if result == "page" else 1))]

        async def fetch(url):
            return result

        call = (wrapper or cached_artifact(key=url_key, namespace="n", **options))(fetch)
        async with Session(os.urandom(8).hex(), **session()):
            missed = await workers(100, call, urls)
            return await each(call, urls) if hit else missed

    return measure


async def methods(scale):
    class Client:
        @cached_artifact(key=lambda self, url: url)
        async def fetch(self, url):
            return "page"

    client, keys = Client(), words(1000 * scale)
    async with Session():
        await each(client.fetch, keys)
        return await each(lambda key: client.fetch(key), keys)


async def session_method(name, scale):
    keys = words(1000 * scale)
    async with Session() as session:
        stored = await each(lambda key: session.put(key, "value"), keys)
        return stored if name == "put" else await each(getattr(session, name), keys)


async def guard(scale):
    async with Session():
        commit = plain(
            lambda part: Guard.begin("t", part).commit_full(1), lambda _: words(1)[0], 1000 * scale
        )
        return await commit(1)


async def conversations(scale):
    @deduped("t")
    async def tool(name):
        return "output " * 100

    async def converse(id):
        with session.conversation(id):
            await tool("a"), await tool("a")

    async with Session() as session:
        return await each(converse, words(1000 * scale))


def history(scale):
    """A file of 200 lines, read again after each of its edits."""
    lines, messages = [" ".join(words(8)) for _ in range(200)], []
    for _ in range(10 * scale):
        lines[rng.randrange(200)] = " ".join(words(8))
        messages.append({"role": "tool", "content": "\n".join(lines)})
    return messages


def cases(folder, redis):
    def rows(scale):
        return [{"name": name, "numbers": [1, 2]} for name in words(20 * scale)]

    def records(scale):
        return [Record(**fields) for fields in rows(scale)]

    def tree(scale):
        return lxml.html.fromstring("".join(f"<p>{word}</p>" for word in words(100 * scale)))

    def query_string(scale):
        return "&".join(f"{word}=%c3%A9{word}" for word in words(4 * scale))

    stores = {"SQLite": f"sqlite:///{folder}/wide.db", "Redis": redis}
    return {
        "`url_key`, path (by length)": plain(
            url_key, lambda n: "https://h.example/" + "/".join(words(5 * n))
        ),
        "`url_key`, query (by length)": plain(
            url_key, lambda n: f"https://H.example/?{query_string(n)}"
        ),
        "`doi_key` (by length)": plain(doi_key, lambda n: "doi:10.5555/" + ".".join(words(3 * n))),
        "`query_key` (by length)": plain(query_key, lambda n: " ".join(words(8 * n)) + "?"),
        "`query_key`, not ASCII (by length)": plain(
            query_key, lambda n: "，".join(words(8 * n, "天气é北Ж"))
        ),
        "worst URL: dot segments": worst(url_key, "http://h/", "/a/../%2e"),
        "worst URL: parameters": worst(url_key, "http://h/?", "&b=%e9&a"),
        "worst URL: not one": worst(url_key, "", "a:/ @"),
        "worst query: marks": worst(query_key, "", "\u0301\u0316"),
        "worst query: punctuation": worst(query_key, "", '.", '),
        "`put` (by entries)": partial(session_method, "put"),
        "`get` (by entries)": partial(session_method, "get"),
        "`invalidate` (by entries)": partial(session_method, "invalidate"),
        "first hit (by entries)": calls(True),
        "first hit, method (by entries)": methods,
        "first hit, `ttl` (by entries)": calls(True, ttl=600),
        "first hit, `on_event` (by entries)": calls(True, session=lambda: {"on_event": id}),
        "hit, list of dicts (by size)": calls(True, rows, 200),
        "miss, list of dicts (by size)": calls(False, rows, 200),
        "hit, mutable dataclasses (by size)": calls(True, records, 50),
        "hit, an lxml tree (by size)": calls(True, tree, 50),
        "miss, an lxml tree (by size)": calls(False, tree, 50),
        "first hit, a dict as key (by entries)": calls(
            True, wrapper=cached_artifact(key=lambda url: {"url": url, "fields": ["a", "b"]})
        ),
        "miss (by entries)": calls(False),
        "miss, evicting (by entries)": calls(False, session=lambda: {"max_bytes": 100_000}),
        "miss, `retry` (by entries)": calls(False, retry=retrying()),
        "`deduped`, full output (by size)": calls(
            False, rows, 200, wrapper=deduped("t", verify=False)
        ),
        "`deduped`, stub (by calls)": calls(True, wrapper=deduped("t", verify=False)),
        "`deduped`, journalled stub (by calls)": calls(
            True, wrapper=deduped("t", verify=False), session=lambda: {"journal": True}
        ),
        "`Guard` (by calls)": guard,
        "`deduped`, verified stub (by size)": calls(True, rows, 200, wrapper=deduped("t")),
        "two calls in a conversation (by conversations)": conversations,
        "`dedupe_history` (by length)": plain(dedupe_history, history, 3),
        "`restore_history` (by length)": plain(
            restore_history, lambda scale: dedupe_history(history(scale)), 3
        ),
        **{
            f"miss through {name} (by entries)": calls(
                False, count=300, session=lambda url=url: {"store": url, "ttl": 60}
            )
            for name, url in stores.items()
        },
    }
