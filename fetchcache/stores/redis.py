"""The store for many machines: Redis or Valkey, alone or as a cluster.

A batch is one script call, and one MGET for the values, which are dear to pass through Lua
unless they are small. On a cluster it is one such pair for each hash tag, all in one pipeline.
"""

import asyncio
import os
import re
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from functools import partial
from hashlib import sha1
from importlib.resources import files
from itertools import islice, takewhile
from typing import Any
from urllib.parse import urlsplit

from redis import exceptions

from fetchcache.errors import StoreError
from fetchcache.stores import protocol, redis_link, redis_steps
from fetchcache.stores.protocol import (
    FORMAT,
    LAPSED_SECONDS,
    OPEN_SECONDS,
    Backend,
    Bulk,
    Changes,
    Found,
    Glimpse,
    Kind,
    Log,
    Mark,
    Operation,
    Peek,
    Place,
    Read,
    Remove,
    Scan,
    change_of,
)
from fetchcache.stores.redis_link import ClusterLink, Command, ServerLink
from fetchcache.stores.redis_steps import Step, ms

_SCRIPT = files(__package__).joinpath("redis.lua").read_bytes()
_SCRIPT_SHA = sha1(_SCRIPT, usedforsecurity=False).hexdigest()
_READ_SCRIPT = b"""local found = redis.call('MGET', unpack(KEYS))
for at = 1, #KEYS do found[#KEYS + at] = redis.call('PTTL', KEYS[at]) end
return found"""
_SMALL_BYTES = 4096
_FORMAT_KEY = "fetchcache:format"
_HAD_FORMAT_1 = "2, and 1 before"
_OUR_KEY = re.compile(rb"fetchcache:([0-9a-f]{32}):\{([0-9a-f]{32})\}:[vlm]:([0-9a-f]*)")
_OUR_LOG = re.compile(rb"fetchcache:([0-9a-f]{32}):log")
_PAGE = 1000
_BULK = (Scan, Peek, Remove)


def factory(url: str) -> Callable[[str], Backend]:
    return partial(RedisBackend, *redis_link.parse(url))


class RedisBackend:
    """A `Backend` on Redis or Valkey."""

    def __init__(self, url: str, cluster: bool, session: str) -> None:
        self.poll_seconds = (0.5, 0.5)
        self.had_format_1 = False
        self._url = url
        self._cluster = cluster
        self._session = session
        self._channel = f"fetchcache:{session}:wake"
        times = (protocol.LEASE_SECONDS, OPEN_SECONDS, LAPSED_SECONDS)
        self._settings = (self._channel, *map(ms, times))
        self._link: Any = None
        self._is_upgraded = False
        self._values_are_small = False  # going by the last batch of reads

    async def open(self, create: bool = True) -> None:
        where = urlsplit(self._url).netloc.rpartition("@")[2]
        try:
            self._link = self._link or (ClusterLink if self._cluster else ServerLink)(self._url)
            (version,) = await self._execute([("GET", _FORMAT_KEY)])
            if version not in (None, b"1", b"%d" % FORMAT, _HAD_FORMAT_1.encode()):
                raise StoreError(f"the store at {where} has a newer format: upgrade fetchcache")
            self.had_format_1 = version in (b"1", _HAD_FORMAT_1.encode())
            self._is_upgraded = version not in (None, b"1")
            await self._probe()
            if create:
                await self._upgrade()
        except (exceptions.BusyLoadingError, exceptions.OutOfMemoryError):
            raise
        except (
            exceptions.RedisError,
            exceptions.RedisClusterException,
            OSError,
            TypeError,
            ValueError,
        ) as error:
            raise StoreError(f"can't open the store at {where}: {_cause(error)}") from None

    async def _probe(self) -> None:
        """Write to several slots from a script, and read them back from outside it."""
        places = [Place(self._session, os.urandom(16).hex(), "") for _ in range(8)]
        marks = [redis_steps.step(self._session, Mark(place.group, 0.0, 60)) for place in places]
        replies = []
        with suppress(exceptions.OutOfMemoryError):  # a full store must open, to be cleared
            replies = await self._run_steps([mark._replace(may_find=True) for mark in marks])
        await self._run_steps([redis_steps.remove(Kind.MARKS, place) for place in places])
        if any(value is None for _, value in replies):  # a proxy sent the script to one shard
            raise exceptions.ClusterCrossSlotError

    async def _upgrade(self) -> None:
        """Values say their own format, so this one write is all that it takes."""
        if not self._is_upgraded:
            version = _HAD_FORMAT_1 if self.had_format_1 else FORMAT
            await self._execute([("SET", _FORMAT_KEY, version)])
            self._is_upgraded = True

    async def run(self, operations: Sequence[Operation]) -> list[Any]:
        if isinstance(first := operations[0], _BULK):
            return [await self._run_bulk(first)]
        if set(map(type, operations)) == {Read}:  # as nearly every batch of a resumed job is
            keys = self._values_are_small and redis_steps.plain_keys(self._session, operations)
            found = await (self._read_small(keys) if keys else self._run_unlogged(operations))
            largest = max([len(it.data) for it in found if it], default=0)
            self._values_are_small = largest <= _SMALL_BYTES and not self._cluster
            return found
        batch: list[Any] = list(takewhile(lambda it: type(it) not in _BULK, operations))
        if not self._is_upgraded and any(type(it) in redis_steps.FORMAT_2 for it in batch):
            await self._upgrade()
        return await self._run_operations(batch)

    async def _read_small(self, keys: list[str]) -> list[Found | None]:
        """In one command. If a value turns out large, that only costs time."""
        (reply,) = await self._execute([("EVAL", _READ_SCRIPT, len(keys), *keys)])
        return [
            Found(data, life / 1000) if data is not None and life > 0 else None
            for data, life in zip(reply, reply[len(keys) :], strict=False)
        ]

    async def _run_unlogged(self, batch: Sequence[Any]) -> list[Any]:
        replies = await self._run_steps([redis_steps.step(self._session, it) for it in batch])
        return list(map(redis_steps.result, batch, replies))

    async def _run_operations(self, batch: list[Any]) -> list[Any]:
        session = self._session
        on_log = [it for it in batch if type(it) is Changes or change_of(it)]
        if not on_log:
            return await self._run_unlogged(batch)
        others = [it for it in batch if type(it) not in (Changes, Log)]
        answers = iter(await self._run_steps([redis_steps.step(session, it) for it in others]))
        # Only now: a worker that read of a change any earlier could still load the old value.
        steps = [redis_steps.on_log(it, each) for each in await self._sessions() for it in on_log]
        read = zip(on_log, await self._run_steps(steps), strict=False)
        changes = (reply for operation, reply in read if type(operation) is Changes)
        return [
            None
            if type(it) is Log
            else redis_steps.result(it, next(changes if type(it) is Changes else answers))
            for it in batch
        ]

    async def _sessions(self) -> set[str]:
        """Whose logs to write to. Every running worker keeps its session's log in being."""
        if self._session:
            return {self._session}
        sessions: set[str] = set()
        cursor = None
        while cursor != "":
            cursor, keys = await self._link.scan(cursor or "", "fetchcache:*:log", _PAGE)
            sessions.update(found[1].decode() for key in keys if (found := _OUR_LOG.fullmatch(key)))
        return sessions

    async def _run_steps(self, steps: list[Step]) -> list[tuple[Any, bytes | None]]:
        """For each step, the script's answer and the value that it may have found."""
        if steps and not self._cluster:
            return _paired(steps, *await self._execute(self._commands(steps)))
        calls: dict[str, list[int]] = {}
        for position, step in enumerate(steps):
            calls.setdefault(step.keys[0].partition("}")[0], []).append(position)
        plans = [self._commands([steps[at] for at in positions]) for positions in calls.values()]
        replies = iter(await self._execute([command for plan in plans for command in plan]))
        results: list[Any] = [None] * len(steps)
        for positions, plan in zip(calls.values(), plans, strict=True):
            pairs = _paired([steps[at] for at in positions], *islice(replies, len(plan)))
            for position, pair in zip(positions, pairs, strict=True):
                results[position] = pair
        return results

    def _commands(self, steps: list[Step]) -> list[Command]:
        keys = [key for step in steps for key in step.keys]
        plan = "\n".join([step.line for step in steps])
        values = [step.value for step in steps if step.value is not None]
        script = ("EVALSHA", _SCRIPT_SHA, len(keys), *keys, *self._settings, plan, *values)
        wanted = [step.keys[0] for step in steps if step.may_find]
        return [script, ("MGET", *wanted)] if wanted else [script]

    async def _execute(self, commands: list[Command]) -> list[Any]:
        replies: list[Any] = await self._link.execute(commands) if commands else []
        for at, command in enumerate(commands):
            if isinstance(replies[at], exceptions.NoScriptError):
                # Only this script and its MGET, since the others have run.
                again = [("EVAL", _SCRIPT, *command[2:])]
                again += [it for it in commands[at + 1 : at + 2] if it[0] == "MGET"]
                replies[at : at + len(again)] = await self._link.execute(again)
            if isinstance(replies[at], Exception):
                raise replies[at]
        return replies

    async def _run_bulk(self, operation: Bulk) -> Any:
        kind = operation.kind
        if isinstance(operation, Scan):
            pattern = f"fetchcache:{self._session or '*'}:*}}:{kind.value}:*"
            cursor, keys = await self._link.scan(operation.cursor or "", pattern, _PAGE)
            ours = filter(None, map(_OUR_KEY.fullmatch, keys))  # and none that just look like it
            return cursor or None, [Place(*map(bytes.decode, found.groups())) for found in ours]
        if isinstance(operation, Remove):
            steps = [redis_steps.remove(kind, place) for place in operation.places]
            return sum(answer for answer, _ in await self._run_steps(steps))
        steps = [redis_steps.peek(kind, place, operation.length) for place in operation.places]
        replies = await self._run_steps(steps)
        return [Glimpse(it[0], it[1], it[2] / 1000) if it else None for it, _ in replies]

    def lacks_room(self, error: Exception) -> bool:
        # Redis 6 wraps it in an error about the script.
        return isinstance(error, exceptions.OutOfMemoryError) or "OOM command" in str(error)

    async def listen(self, wake: Callable[[str | None], None]) -> None:
        with suppress(exceptions.ResponseError):  # this user has no channels, or it is a proxy
            async with (
                aclosing(redis_link.subscriber(self._url)) as client,
                client.pubsub() as news,
            ):
                await news.subscribe(self._channel)
                while True:
                    if message := await news.get_message(timeout=1):
                        wake(message["data"].decode() if message["type"] == "message" else None)
        self.poll_seconds = (0.01, 0.25)
        wake(None)
        await asyncio.Event().wait()

    async def prune(self) -> int:
        return 0  # every key has an expiry, and the server removes it

    async def aclose(self) -> None:
        if self._link is not None:
            await self._link.aclose()


def _paired(
    steps: list[Step], answers: list[Any], values: Sequence[bytes | None] = ()
) -> list[tuple[Any, bytes | None]]:
    if len(values) < len(steps):
        found = iter(values)
        values = [next(found) if step.may_find else None for step in steps]
    return list(zip(answers, values, strict=True))


def _cause(error: Exception) -> str:
    text = str(error) or type(error).__name__
    if exceptions.AuthenticationError in (type(error), type(error.__cause__)):
        return "the user or password is wrong or missing"
    if isinstance(error, exceptions.MovedError):
        return "it is a cluster, so write redis+cluster://"
    if isinstance(error, exceptions.ClusterCrossSlotError) or "slot" in text.lower():
        return "it is sharded, so write redis+cluster:// with the address of one of its nodes"
    if isinstance(error, exceptions.ReadOnlyError) or "READONLY" in text:
        return "it is a read-only replica, so give the primary's address"
    if isinstance(error, exceptions.NoPermissionError) or "can't run this command" in text:
        return f"its user must be allowed to run scripts on the keys fetchcache:* ({text})"
    if isinstance(error, TypeError | ValueError):
        return "the URL has an option that redis-py doesn't take"
    return text
