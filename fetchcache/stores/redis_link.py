"""The connection beneath a Redis store: to one server, or to the nodes of a cluster."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from hiredis import pack_command
from redis import exceptions
from redis.asyncio import ConnectionPool, Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

Command = tuple[Any, ...]

_CONNECT_SECONDS = 2.0
# A URL that a program shares with its other clients may set these, and replies must stay bytes.
_OURS_TO_SET = re.compile(r"(?:decode_responses|encoding|encoding_errors|protocol)=")


def parse(url: str) -> tuple[str, bool]:
    """The URL for redis-py, and whether it is a cluster's."""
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
    query = "&".join(pair for pair in parts.query.split("&") if not _OURS_TO_SET.match(pair))
    return f"{scheme}://{rest.partition('?')[0]}?{query}", bool(cluster)


def _build(kind: Any, url: str, retries: int) -> Any:
    """With no timeout for replies, since the batcher's watchdog is one timer for them all."""
    return kind.from_url(
        url,
        protocol=2,
        retry=Retry(NoBackoff(), retries),
        socket_timeout=None,
        socket_connect_timeout=_CONNECT_SECONDS,
    )


def subscriber(url: str) -> Any:
    """A cluster passes a message to every node, so a plain client of one will do."""
    return _build(Redis, url, 0)


class ServerLink:
    """One held connection. A pool and a pipeline would double the cost of a small read."""

    def __init__(self, url: str) -> None:
        self._connection = _build(ConnectionPool, url, 0).make_connection()

    async def execute(self, commands: Sequence[Command]) -> list[Any]:
        """Each command's reply, or its `ResponseError`."""
        packed = [pack_command(command) for command in commands]
        if self._connection.is_connected:
            try:
                return await self._exchange(packed)
            except exceptions.ConnectionError:  # it may only have been idle for too long
                await self._connection.disconnect(nowait=True)
        await self._connection.connect()
        return await self._exchange(packed)

    async def _exchange(self, packed: list[bytes]) -> list[Any]:
        connection, replies = self._connection, []
        await connection.send_packed_command(packed, check_health=False)
        for _ in packed:
            try:
                replies.append(await connection.read_response())
            except exceptions.ResponseError as error:
                replies.append(error)
        return replies

    async def scan(self, cursor: str, pattern: str, count: int) -> tuple[str, list[bytes]]:
        """One page of keys. The cursor starts and ends as ""."""
        (reply,) = await self.execute([("SCAN", cursor or 0, "MATCH", pattern, "COUNT", count)])
        if isinstance(reply, Exception):
            raise reply
        return reply[0].decode().lstrip("0"), reply[1]

    async def aclose(self) -> None:
        await self._connection.disconnect()


class ClusterLink:
    """As `ServerLink`, through redis-py's client, which knows where each slot is."""

    def __init__(self, url: str) -> None:
        self._client = _build(RedisCluster, url, 1)

    async def execute(self, commands: Sequence[Command]) -> list[Any]:
        pipeline = self._client.pipeline()
        for command in commands:
            pipeline.execute_command(*command)
        return list(await pipeline.execute(raise_on_error=False))

    async def scan(self, cursor: str, pattern: str, count: int) -> tuple[str, list[bytes]]:
        nodes = sorted(self._client.get_primaries(), key=lambda node: node.name)
        number, place = map(int, (cursor or "0 0").split())
        places, keys = await self._client.scan(place, pattern, count, target_nodes=nodes[number])
        place = places[nodes[number].name]
        number += not place
        return f"{number} {place}" if number < len(nodes) else "", keys

    async def aclose(self) -> None:
        await self._client.aclose()
