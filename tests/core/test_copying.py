"""Values that look unchanging or small, and aren't."""

from dataclasses import dataclass, field
from functools import cached_property, wraps
from unittest.mock import MagicMock

import attrs
import pytest
from django.utils.functional import cached_property as django_cached_property

from fetchcache import Session
from fetchcache.core.survey import UNMEASURED_BYTES
from tests.helpers import counting

pytestmark = pytest.mark.usefixtures("session")


def memoizing(freeze, memoize=cached_property):
    @freeze
    class Page:
        text: str

        @memoize
        def words(self):
            return self.text.split()

    return Page


@dataclass(frozen=True)
class Inheriting(memoizing(dataclass(frozen=True))): ...


@dataclass(frozen=True, slots=True)
class ByHand:
    text: str
    _words: list | None = field(default=None, init=False)

    @property
    def words(self):
        if self._words is None:
            object.__setattr__(self, "_words", self.text.split())
        return self._words


@pytest.mark.parametrize(
    "kind",
    [
        memoizing(dataclass(frozen=True)),
        memoizing(dataclass(frozen=True), django_cached_property),
        memoizing(attrs.frozen),
        memoizing(attrs.frozen(slots=False)),
        Inheriting,
        ByHand,
    ],
)
@pytest.mark.parametrize("hold", [tuple, list])
async def test_what_a_frozen_value_works_out_later_is_each_callers_own(kind, hold):
    fetch = counting(lambda text: hold([kind(text)]))
    for _ in range(3):
        (page,) = await fetch("kelp forest")
        assert page.words == ["kelp", "forest"]
        page.words.append("mine")
    assert len(fetch.calls) == 1


@pytest.mark.parametrize("slots", [False, True])
async def test_a_frozen_value_that_remembers_nothing_is_shared(slots):
    @dataclass(frozen=True, slots=slots)
    class Page:
        text: str

        def __post_init__(self):
            object.__setattr__(self, "text", self.text.strip())

        @property
        def words(self):
            return self.text.split()

        @classmethod
        def empty(cls):
            return cls("")

    fetch = counting(Page)
    assert await fetch("kelp") is await fetch("kelp")


def enclosing(*held):
    def read(again=False):
        return read() if again else held

    return read


@pytest.mark.parametrize(
    "make",
    [
        enclosing,
        lambda body: {"read": [enclosing(enclosing([body]))]},
        lambda body: lambda text=body: text,
        lambda body: lambda *, text=body: text,
    ],
)
@pytest.mark.parametrize("copy", [True, False])
async def test_a_closure_is_charged_for_what_it_holds(make, copy, session):
    await counting(lambda name: make(name * 2_000_000), copy=copy)("a")
    assert 2_000_000 < session.stats.bytes < 2_005_000


async def test_a_closure_is_handed_out_as_it_is():
    read = enclosing(number for number in range(3))  # which can't be copied
    assert await counting(lambda name: read)("a") is read


def with_table(function, table=bytes(100_000)):
    return wraps(function)(lambda: function(table))


@with_table
def of_the_module(table):
    return len(table)


async def test_a_closure_is_not_charged_for_what_the_whole_program_has():
    async with Session() as session:
        await session.put("other", bytes(100_000))
        await counting(lambda name: enclosing(session, of_the_module))("a")
        assert 100_000 < session.stats.bytes < 105_000


@dataclass(frozen=True)
class Slotted:
    __slots__ = ("text",)  # so `copy` can't set it
    text: str

    def replaced(self, text):
        object.__setattr__(twin := object.__new__(Slotted), "text", text)
        return twin


@dataclass(frozen=True)
class Delegating:
    text: str

    def __getattr__(self, name):  # so `copy` recurses without end
        return getattr(self.text, name)

    def as_dict(self):
        return dict(vars(self))


@pytest.mark.parametrize("kind", [Slotted, Delegating])
async def test_a_frozen_value_that_cannot_be_copied_is_shared(kind):
    fetch = counting(lambda text: [kind(text)])
    assert [(await fetch("kelp")).pop() for _ in range(3)] == [kind("kelp")] * 3
    assert len(fetch.calls) == 1


@pytest.mark.parametrize("copy", [True, False])
async def test_a_closure_that_cannot_be_measured_is_still_returned(copy, session):
    with memoryview(b"kelp") as view:
        read = enclosing(view)
    assert await counting(lambda name: read, copy=copy)("a") is read
    assert session.stats.bytes >= UNMEASURED_BYTES


@pytest.mark.parametrize("hold", [enclosing, lambda client: [client]])
async def test_a_mock_is_not_asked_its_size(hold):
    """It would answer with a new mock, which would be measured in turn, without end."""
    client = MagicMock()
    client.__sizeof__ = MagicMock(side_effect=AssertionError)
    value = hold(client)
    assert await counting(lambda name: value, copy=False)("a") is value
    assert client.mock_calls == []
