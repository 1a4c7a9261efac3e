import enum
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any, Literal, NamedTuple, TypedDict
from uuid import UUID

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fetchcache import UnstorableError
from fetchcache.documents import Document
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
