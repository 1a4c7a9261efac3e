"""Annotations that can't be evaluated at decoration: deferred (Python 3.14), or strings."""

import functools
import inspect
import sys
import typing

import pytest

from fetchcache import Session, Stub, deduped

SOURCE = """
from typing import TYPE_CHECKING
from fetchcache import cached_artifact, deduped

if TYPE_CHECKING:
    from elsewhere import Client

def key(client: Client, url: str) -> str:
    return url

@cached_artifact(key=key, namespace="n")
async def fetch(client: Client, url: str) -> str:
    return url

@deduped(tool="read", key=key)
@cached_artifact(key=key, namespace="m")
async def read(client: Client, url: str) -> str:
    return url * 200

class Node:
    @cached_artifact(key=lambda self, name: name, namespace="o")
    async def child(self, name: str) -> Node | None:
        return None

    @deduped(tool="parent")
    async def parent(self, name: str) -> Node:
        return self
"""


@pytest.fixture
def module():
    scope = {"__name__": "deferred"}
    exec("from __future__ import annotations\n" * (sys.version_info < (3, 14)) + SOURCE, scope)
    return scope


async def test_both_decorators_take_names_that_do_not_exist_yet_or_ever(module, sqlite_url):
    async with Session("job", store=sqlite_url, ttl=60):
        assert await module["fetch"](None, "a") == "a"
        assert await module["read"](None, "a") == "a" * 200
        assert isinstance(await module["read"](None, "a"), Stub)
    async with Session():
        node = module["Node"]()
        assert (await node.child("a"), await node.parent("a")) == (None, node)


def test_a_method_that_returns_its_own_class_has_its_hints_once_that_exists(module):
    hints = typing.get_type_hints(module["Node"].parent)
    assert hints["name"] is str
    assert module["Node"] in (hints["return"], *typing.get_args(hints["return"]))


def test_a_decorator_stacked_on_deduped_sees_its_hints():
    @deduped(tool="read")
    async def read(path: str, limit: int = 5) -> str: ...

    @functools.wraps(read)
    async def logged(*args, **kwargs): ...

    assert typing.get_type_hints(logged) == {
        "path": str,
        "limit": int,
        "force": bool,
        "return": str,
    }
    assert list(inspect.signature(logged).parameters) == ["path", "limit", "force"]
