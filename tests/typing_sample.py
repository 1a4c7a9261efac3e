"""Read by mypy, not run. An ignore that isn't needed fails the check."""

from typing import assert_type

import aiohttp

from fetchcache import Entry, Stub, cached_artifact, dedupe_history, deduped, retrying, url_key
from fetchcache.http import wrap


@cached_artifact(key=url_key, retry=retrying())
async def fetch(url: str) -> bytes:
    return b""


@deduped(tool="read")
async def read(path: str) -> list[str]:
    return []


@deduped(tool="lines", stub=lambda stub: [str(stub)])
async def lines(path: str) -> list[str]:
    return []


@deduped(tool="grep")
def grep(pattern: str) -> list[str]:
    return []


class Client:
    @cached_artifact(key=lambda self, number: (number,))
    async def item(self, number: int) -> str:
        return ""

    @deduped(tool="count")
    async def count(self, word: str) -> int:
        return 0

    @deduped(tool="size", stub=lambda stub: -1)
    def size(self, path: str) -> int:
        return 0


async def use() -> None:
    assert_type(await fetch("u"), bytes)
    assert_type(await fetch.refresh(url="u"), bytes)
    assert_type(await fetch.entry("u"), Entry[bytes] | None)
    assert_type(await Client().item(1), str)
    assert_type(await Client().item.refresh(1), str)
    assert_type(await read("p"), list[str] | Stub)
    assert_type(await read("p", force=True), list[str] | Stub)
    assert_type(await lines("p"), list[str])
    assert_type(await Client().count("w"), int | Stub)
    assert_type(grep("p"), list[str] | Stub)
    assert_type(grep("p", force=True), list[str] | Stub)
    assert_type(Client().size("p"), int)
    assert_type(dedupe_history([{"role": "user"}]), list[dict[str, str]])
    assert_type(wrap(aiohttp.ClientSession()), aiohttp.ClientSession)
    await fetch(1)  # type: ignore[arg-type]
    await fetch.invalidate()  # type: ignore[call-arg]
    await Client().item("1")  # type: ignore[arg-type]
    await read(1)  # type: ignore[call-overload]
    grep(1)  # type: ignore[call-overload]
