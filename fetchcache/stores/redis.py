"""The store for many machines: Redis or Valkey, alone or as a cluster.

A batch is one script call for the leases, and one MGET for the values, which are dear to pass
through Lua. On a cluster it is one such pair for each hash tag, all in one pipeline.
"""

import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing
from functools import partial
from hashlib import sha1
from importlib.resources import files
from itertools import chain, takewhile
from typing import Any
from urllib.parse import urlsplit

from redis.asyncio import Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import (
    AuthenticationError,
    BusyLoadingError,
    NoScriptError,
    OutOfMemoryError,
    RedisClusterException,
    RedisError,
)

from fetchcache.errors import StoreError
from fetchcache.stores.protocol import (
    ANY_VALUE,
    CHANGES_KEPT,
    CHANGES_SECONDS,
    FORMAT,
    LEASE_SECONDS,
    OPEN_SECONDS,
    TAG,
    Backend,
    Busy,
    Changes,
    Claim,
    Clear,
    Drop,
    Fill,
    Found,
    Granted,
    Operation,
    Read,
    Release,
    Renew,
    Usage,
)

_SCRIPT = files(__package__).joinpath("redis.lua").read_bytes()
_SCRIPT_SHA = sha1(_SCRIPT, usedforsecurity=False).hexdigest()
_FORMAT_KEY = "fetchcache:format"
_OUR_KEY = re.compile(rb"fetchcache:([0-9a-f]{32}):\{[0-9a-f]{32}\}:([vli]):[0-9a-f]*")
_SOCKET_TIMEOUT = 2.5

_Addressed = Read | Claim | Renew | Fill | Release | Drop


def factory(url: str) -> Callable[[str], Backend]:
    scheme, _, rest = url.partition("://")
    try:
        parts = urlsplit(url)
        valid = parts.hostname and parts.port != 0 and re.fullmatch(r"/?[0-9]*", parts.path)
    except ValueError:  # its text may quote part of the password
        valid = None
    if not valid:
        raise ValueError(
            "a Redis store is redis://[user:password@]host[:port][/db], with any special"
            " characters in the password percent-encoded"
        )
    scheme, _, cluster = scheme.lower().partition("+")
    return partial(RedisBackend, f"{scheme}://{rest}", bool(cluster))


class RedisBackend:
    """A `Backend` on Redis or Valkey."""

    poll_seconds = (0.5, 0.5)

    def __init__(self, url: str, cluster: bool, session: str) -> None:
        self._url = url
        self._cluster = cluster
        self._session = session
        self._prefix = f"fetchcache:{session}"
        self._settings = (f"{self._prefix}:wake", _ms(LEASE_SECONDS), _ms(OPEN_SECONDS))
        self._client: Any = None
        self._clearing: AsyncIterator[list[re.Match[bytes]]] | None = None

    def _connect(self, kind: Any) -> Any:
        # One retry replaces a connection that went stale. The batcher deals with anything worse.
        return kind.from_url(
            self._url,
            protocol=2,
            retry=Retry(NoBackoff(), 1),
            socket_timeout=_SOCKET_TIMEOUT,
            socket_connect_timeout=_SOCKET_TIMEOUT / 2.5,
        )

    async def open(self, create: bool = True) -> None:
        where = urlsplit(self._url).netloc.rpartition("@")[2]
        try:
            self._client = self._client or self._connect(RedisCluster if self._cluster else Redis)
            version = await self._client.get(_FORMAT_KEY)
            if version is None and create:
                await self._client.set(_FORMAT_KEY, FORMAT, nx=True)
            elif version not in (None, b"%d" % FORMAT):
                raise StoreError(f"the store at {where} has a newer format: upgrade fetchcache")
            if not self._cluster:  # a cluster's node would answer only for its own slots
                await self._client.exists(f"{self._prefix}:a", f"{self._prefix}:b")
        except (BusyLoadingError, OutOfMemoryError):
            raise
        except (RedisError, RedisClusterException, OSError, TypeError, ValueError) as error:
            raise StoreError(f"can't open the store at {where}: {_cause(error)}") from None

    async def run(self, operations: Sequence[Operation]) -> list[Any]:
        first = operations[0]
        if isinstance(first, Changes):
            return [await self._changes(first.cursor)]
        if isinstance(first, Clear):
            return [] if await self._clear_some(first.change) else [None]
        batch: list[Any] = list(takewhile(lambda op: type(op) not in (Changes, Clear), operations))
        try:
            results = await self._run_scripts(batch)
        except NoScriptError:
            await self._client.script_load(_SCRIPT)
            results = await self._run_scripts(batch)
        # Only now: a worker that read of a change any earlier could still load the old value.
        changes = [op.change for op in batch if type(op) in (Fill, Drop) and op.change]
        await self._log(self._prefix, changes)
        return results

    async def _run_scripts(self, batch: list[_Addressed]) -> list[Any]:
        calls: dict[str, list[int]] = {}
        for position, operation in enumerate(batch):
            calls.setdefault(operation.address.group if self._cluster else "", []).append(position)
        pipeline = self._client.pipeline(transaction=False)
        for positions in calls.values():
            operations = [batch[position] for position in positions]
            keys = [self._keys(operation) for operation in operations]
            plan = "\n".join(map(_line, operations))
            values = [operation.data for operation in operations if type(operation) is Fill]
            script = ("EVALSHA", _SCRIPT_SHA, 3 * len(keys), *chain.from_iterable(keys))
            pipeline.execute_command(*script, *self._settings, plan, *values)
            pipeline.execute_command("MGET", *[
                own[0] if _may_find(operation) else own[1]  # a lease isn't a string: nil
                for operation, own in zip(operations, keys, strict=True)
            ])  # fmt: skip
        replies = iter(await pipeline.execute())
        results: list[Any] = [None] * len(batch)
        for positions in calls.values():
            for position, answer, data in zip(positions, next(replies), next(replies), strict=True):
                results[position] = _result(batch[position], answer, data)
        return results

    def _keys(self, operation: _Addressed) -> tuple[bytes, bytes, bytes]:
        group, member = operation.address
        stem = f"{self._prefix}:{{{group}}}"
        value = f"{stem}:v:{member}".encode()
        indexed = member or type(operation) is Drop
        return value, f"{stem}:l:{member}".encode(), f"{stem}:i:".encode() if indexed else value

    async def _log(self, prefix: str, changes: list[str]) -> None:
        if changes:
            pipeline = self._client.pipeline(transaction=False)
            for change in changes:
                pipeline.xadd(f"{prefix}:log", {"c": change}, maxlen=CHANGES_KEPT)
            pipeline.pexpire(f"{prefix}:log", _ms(CHANGES_SECONDS))
            await pipeline.execute()

    async def _changes(self, cursor: str | None) -> tuple[str, list[str] | None]:
        count = CHANGES_KEPT if cursor else 1
        newest_first = await self._client.xrevrange(
            f"{self._prefix}:log", min=f"({cursor or '0-0'}", count=count
        )
        latest = newest_first[0][0].decode() if newest_first else cursor or "0-0"
        if len(newest_first) == CHANGES_KEPT:
            return latest, None
        return latest, [fields[b"c"].decode() for _, fields in newest_first] if cursor else []

    async def listen(self, wake: Callable[[str | None], None]) -> None:
        # A cluster passes a message to every node, so a plain connection to one will do.
        async with aclosing(self._connect(Redis)) as client, client.pubsub() as channel:
            await channel.subscribe(self._settings[0])
            while True:
                if message := await channel.get_message(timeout=1):
                    wake(message["data"].decode() if message["type"] == "message" else None)

    async def _scan(self) -> AsyncIterator[list[re.Match[bytes]]]:
        """This session's keys, a page at a time. Keys that merely look like ours are left out."""
        pattern = f"fetchcache:{self._session or '*'}:*"
        for node in self._client.get_primaries() if self._cluster else [None]:
            cursor = None
            while cursor != 0:
                target = {"target_nodes": node} if node else {}
                cursor, keys = await self._client.scan(cursor or 0, pattern, 1000, **target)
                cursor = cursor[node.name] if node else cursor
                yield [found for key in keys if (found := _OUR_KEY.fullmatch(key))]

    async def _clear_some(self, change: str) -> bool:
        """Whether there may be more to clear."""
        scan, self._clearing = self._clearing or self._scan(), None
        page = await anext(scan, None)
        if page:
            await self._client.unlink(*(found[0] for found in page))
        # With no session of its own, it tells each one that it touches.
        for session in {found[1].decode() for found in page or ()} | {self._session} - {""}:
            if page is None or not self._session:
                await self._log(f"fetchcache:{session}", [change])
        self._clearing = None if page is None else scan
        return page is not None

    async def usage(self) -> Usage:
        sizes: dict[bytes, int] = {}  # by key, since SCAN may repeat one
        sessions: set[bytes] = set()
        leases: set[bytes] = set()
        async for page in self._scan():
            values = [found for found in page if found[2] == b"v"]
            pipeline = self._client.pipeline(transaction=False)
            for found in values:
                pipeline.strlen(found[0])
            sizes.update(zip([found[0] for found in values], await pipeline.execute(), strict=True))
            sessions.update(found[1] for found in values)
            leases.update(found[0] for found in page if found[2] == b"l")
        return Usage(len(sessions), len(sizes), sum(sizes.values()), len(leases))

    async def prune(self) -> int:
        return 0  # every key has an expiry, and the server removes it

    async def aclose(self) -> None:
        if self._client is not None:
            await self._client.aclose()


def _ms(seconds: float) -> int:
    return max(1, int(seconds * 1000))


def _cause(error: Exception) -> str:
    if isinstance(error, AuthenticationError) or isinstance(error.__cause__, AuthenticationError):
        return "the user or password is wrong or missing"
    if type(error).__name__ in ("MovedError", "ClusterCrossSlotError"):
        return "it is a cluster, so write redis+cluster://"
    if isinstance(error, TypeError | ValueError):
        return "the URL has an option that redis-py doesn't take"
    return str(error) or type(error).__name__


def _may_find(operation: _Addressed) -> bool:
    return operation.reject != ANY_VALUE if type(operation) is Claim else type(operation) is Read


def _line(operation: _Addressed) -> str:
    if type(operation) is Claim:  # by far the commonest
        return f"claim {operation.token} {operation.reject or '-'}"
    match operation:
        case Fill(_, token, _, life):
            return f"fill {token} {_ms(life)}"
        case Renew(_, token, note):
            return f"renew {token} {note}"
        case Release(_, token, open):
            return f"release {token} {open:d}"
        case Drop(address):
            return f"drop - {not address.member:d}"
    return "read - -"


def _result(operation: _Addressed, answer: Any, data: bytes | None) -> Any:
    if not isinstance(answer, list):
        return bool(answer) if type(operation) in (Fill, Renew) else None
    life, token, *note = answer
    if life == 0:
        return Granted(token.decode())
    if life < 0:
        return Busy(token.decode(), note[0].decode())
    # Another worker may have replaced the value between the script and the MGET.
    return Found(data, life / 1000) if data is not None and data[TAG] == token else None
