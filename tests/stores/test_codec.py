import enum
from collections import namedtuple
from collections.abc import Hashable, Sized
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Any, List, Literal, NamedTuple, Optional, TypedDict  # noqa: UP035
from uuid import UUID

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import msgpack

from fetchcache import UnstorableError
from fetchcache.documents import Document
from fetchcache.stores import shapes
from fetchcache.stores.codec import Codec

MOMENT = datetime(2026, 5, 1, 12, 0, 0, 5, timezone(timedelta(hours=2)))


class Colour(enum.Enum):
    RED = "red"


class Pair(NamedTuple):
    left: int
    right: bytes


class Shape(TypedDict):
    sides: int


@dataclass
class Record:
    when: datetime
    pairs: tuple[Pair, ...] = ()
    tags: set[str] = field(default_factory=set)
    anything: Any = None


class Child(Record): ...


class Model(pydantic.BaseModel):
    name: str = pydantic.Field(alias="Name")
    when: datetime
    data: bytes
    size: tuple[int, int] = (1, 2)


def through(annotation, value, reader=None):
    return Codec(reader or annotation).load(memoryview(Codec(annotation).dump(value)))


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (bytes, b"\xff"),
        (str | bytes, b"x"),
        (str | None, None),
        (float, 1),
        (Literal["a"], "a"),
        (tuple[int, str], (1, "a")),
        (datetime, MOMENT),
        (Shape, {"sides": 3}),
        (dict[str, Any], {"a": (MOMENT, datetime(2026, 1, 1), {1})}),
        (Any, [date(2026, 1, 1), timedelta(1, 2, 3), Decimal("1.10"), UUID(int=1), 2**80]),
        (Colour, Colour.RED),
        (list[Record], [Record(MOMENT, (Pair(1, b"\xff"),), {"t"}, [1])]),
        (Document, Document("u", "text", None, MOMENT, MOMENT.astimezone(UTC), "text/html")),
        (Model, Model(Name="n", when=MOMENT.isoformat(), data=b"\xff")),
        (list[Model] | None, [Model(Name="n", when=datetime(2026, 1, 1), data=b"text")]),
    ],
)
def test_a_value_comes_back_with_its_types(annotation, value):
    back = through(annotation, value)
    assert back == value
    assert repr(back) == repr(value)


leaves = st.none() | st.booleans() | st.integers() | st.text() | st.binary() | st.datetimes()


@given(
    st.recursive(
        leaves | st.floats(),
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(leaves, inner),
        max_leaves=10,
    )
)
def test_built_in_values_need_no_annotation(value):
    assert repr(through(Any, value)).replace(", fold=1", "") == repr(value).replace(", fold=1", "")


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Any, Record(MOMENT)),
        (Record, Child(MOMENT)),
        (Record, Record(MOMENT, anything=(1,))),
        (list[int], (1,)),
        (str, 1),
        (Any, object()),
    ],
)
def test_a_value_that_would_change_is_an_error(annotation, value):
    with pytest.raises(UnstorableError, match="round-trip"):
        Codec(annotation).dump(value)


@pytest.mark.parametrize(
    ("old", "value", "new"),
    [
        (str, "a", bytes),
        (list, [1], tuple),
        (Record, Record(MOMENT), Any),
        (Pair, Pair(1, b""), Record),
    ],
)
def test_a_changed_return_type_does_not_fit(old, value, new):
    with pytest.raises(ValueError, match="fit"):
        through(old, value, new)


HALF = "half an emoji \ud83d"


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (str, HALF),
        (Any, {HALF: [HALF, (HALF,)], "pair": "\ud83d" + "\ude00"}),
        (dict[str, str], {"text": HALF}),
        (Record, Record(MOMENT, (Pair(1, b"\xff"),), {HALF}, [HALF])),
    ],
)
def test_lone_surrogates_are_stored(annotation, value):
    assert through(annotation, value) == value


def paper(*fields, name="Paper"):
    return make_dataclass(name, [("title", str), *fields])


YEAR = ("year", int, field(default=0))
Colours = enum.Enum("Colour", {"RED": "red", "BLUE": "blue"})


def within(inner):
    return make_dataclass("Outer", [("inner", list[inner])])


@pytest.mark.parametrize(
    ("old", "make", "new"),
    [
        (paper(), lambda kind: kind("t"), paper(YEAR)),
        (paper(YEAR), lambda kind: kind("t"), paper()),
        (paper(YEAR), lambda kind: kind("t"), paper(("year", float, field(default=0)))),
        (paper(), lambda kind: kind("t"), paper(name="Book")),
        (paper(), lambda kind: kind("t"), dict),
        (within(paper()), lambda kind: kind([]), within(paper(YEAR))),
        (Colour, lambda kind: kind.RED, Colours),
        (Pair, lambda kind: kind(1, b""), namedtuple("Pair", "left right more", defaults=[0])),
        (
            Shape,
            lambda kind: {"sides": 3},
            TypedDict("Shape", {"sides": int, "x": int}, total=False),
        ),
        (
            pydantic.create_model("Paper", title=(str, ...)),
            lambda kind: kind(title="t"),
            pydantic.create_model("Paper", title=(str, ...), year=(int, 0)),
        ),
    ],
)
def test_a_class_that_has_changed_is_a_miss(old, make, new):
    assert through(old, make(old)) == make(old)
    with pytest.raises(ValueError, match="fit"):
        through(old, make(old), new)


def test_only_a_shared_namespace_takes_a_value_of_another_type_that_fits():
    written, same = paper(), paper()
    for old, value, new in [(str, "a", str | None), (written, written("t"), same | None)]:
        data = memoryview(Codec(old).dump(value))
        assert repr(Codec(new).load(data)) == repr(value)
        with pytest.raises(ValueError, match="fit"):
            Codec(new).load(data, exact=True)


@dataclass
class Tree:
    children: "list[Tree]"


def test_a_shape_ignores_spelling_and_is_the_same_in_every_version():
    spellings = [list[int] | None, Optional[List[Annotated[int, "x"]]], None | list[int]]  # noqa: UP006, UP045
    assert len({shapes.Shape.of(spelling) for spelling in spellings}) == 1
    everything = dict[str, Tree | Record | Model | Shape | Colour | Literal["a"] | None]
    assert b"".join(shapes.Shape.of(everything)).hex() == "ca6cbbec4c2093ac62e2c6dfd621e4ba"


def test_a_format_1_value_with_other_fields_is_a_miss():
    data = memoryview(b"t" + msgpack.encode({"title": "t"}))
    assert Codec(paper()).load(data).title == "t"
    model = pydantic.create_model("Paper", title=(str, ...), year=(int, 0))
    nested = memoryview(b"t" + msgpack.encode({"a": [{"title": "t"}]}))
    assert Codec(dict[str, list[paper()]]).load(nested)["a"][0].title == "t"
    for new, old in [(paper(YEAR), data), (model, data), (dict[str, list[paper(YEAR)]], nested)]:
        with pytest.raises(ValueError, match="fit"):
            Codec(new).load(old)


class Plain: ...


@pytest.mark.parametrize(
    "annotation", [Plain, Plain | None, list[Plain], dict[str, Plain], tuple[int, Plain]]
)
def test_a_type_that_can_never_be_stored_is_refused_at_once(annotation):
    async def fetch() -> annotation: ...

    with pytest.raises(UnstorableError, match="Plain"):
        Codec.for_function(fetch)


@pytest.mark.parametrize("annotation", [object, Hashable, Plain | str, Sized])
def test_a_type_that_may_hold_a_built_in_value_is_not(annotation):
    assert through(annotation, "text") == "text"


class Author(pydantic.BaseModel):
    name: str
    email: str | None = None


class Paper(pydantic.BaseModel, frozen=True):
    year: int | None = None
    authors: list[Author] = []


def test_a_model_still_knows_which_fields_were_set():
    given = {"authors": [{"name": "a"}, {"name": "b", "email": None}]}
    back = through(dict[str, Paper], {"b": Paper(**given), "a": Paper(year=1)})
    assert [it.model_dump(exclude_unset=True) for it in back.values()] == [given, {"year": 1}]


def test_a_dataclass_loses_no_attribute():
    @dataclass
    class Page:
        text: str

        @cached_property
        def words(self):
            return self.text.split()

    page = Page("a b")
    assert page.words == through(Page, page).words
    page.status = 200
    with pytest.raises(UnstorableError, match="round-trip"):
        Codec(Page).dump(page)
