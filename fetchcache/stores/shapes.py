"""Hashes of a return type, so that a value stored under another type is a miss.

They are part of the format. They cover names, fields and members, but not modules or defaults, and
don't depend on how a type is spelled or on the version of Python.
"""

import dataclasses
import types
import typing
from enum import Enum
from typing import Any, NamedTuple

from fetchcache.support.hashing import digest

NO_CLASSES = bytes(8)


class Shape(NamedTuple):
    """Eight bytes for the whole type, and eight for the classes with fields or members in it."""

    whole: bytes
    classes: bytes

    @classmethod
    def of(cls, annotation: Any) -> "Shape":
        classes: set[str] = set()
        whole = _describe(annotation, (), classes)
        return cls(_hash(whole), _hash(repr(sorted(classes))) if classes else NO_CLASSES)


def _hash(text: str) -> bytes:
    return bytes.fromhex(digest(text)[:16])


def _describe(kind: Any, within: tuple[Any, ...], classes: set[str]) -> str:
    """`within` has the types that enclose this one, which may well contain itself."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Literal:
        return f"Literal{sorted(map(repr, arguments))}"
    if origin is typing.Annotated:
        return _describe(arguments[0], within, classes)
    if origin is not None:
        inner = [_describe(argument, within, classes) for argument in arguments]
        if origin in (typing.Union, types.UnionType):
            return "|".join(sorted(inner))
        outer = _describe(origin, within, classes)
        return f"{outer}[{','.join(inner)}]" if inner else outer
    name = str(getattr(kind or type(None), "__name__", "?")).partition("[")[0]
    if any(kind is other for other in within):
        return name
    if not isinstance(kind, type):  # a NewType or a `type` statement stands for another
        meant = getattr(kind, "__supertype__", None) or getattr(kind, "__value__", None)
        return name if meant is None else _describe(meant, (*within, kind), classes)
    if issubclass(kind, Enum):
        parts = [f"{member}={it.value!r}" for member, it in kind.__members__.items()]
    elif fields := _fields(kind):
        parts = [f"{field}:{_describe(it, (*within, kind), set())}" for field, it in fields.items()]
    else:
        return name
    # A tuple's fields are stored by position, and all others by name.
    text = f"{name}({','.join(parts if issubclass(kind, tuple) else sorted(parts))})"
    classes.add(text)
    return text


def _fields(kind: Any) -> dict[str, Any]:
    if hasattr(kind, "model_fields"):
        return {name: field.annotation for name, field in kind.model_fields.items()}
    marks = ("_fields", "__struct_fields__", "__attrs_attrs__", "__required_keys__")
    if not (dataclasses.is_dataclass(kind) or any(hasattr(kind, mark) for mark in marks)):
        return {}
    hints = dict.fromkeys(getattr(kind, "_fields", ()), Any) | typing.get_type_hints(kind)
    return {name: it for name, it in hints.items() if typing.get_origin(it) is not typing.ClassVar}
