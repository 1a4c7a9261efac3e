"""Values as MessagePack. Nothing that a store holds can name code to run.

Built-in values describe themselves, so they need no annotation. Any other value is rebuilt from
the function's return annotation, and is written only after a trial shows that it comes back.
"""

from __future__ import annotations

import dataclasses
import inspect
import types
import typing
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

import msgspec
from msgspec import msgpack

from fetchcache.errors import UnstorableError
from fetchcache.support import signatures

_BUILTIN, _TYPED = b"b", b"t"
_NATIVE = frozenset({str, bytes, float, bool, type(None)})
# The position of each is its extension code in stored values: only ever append.
_EXTENSIONS: list[tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = [
    (tuple, list, tuple),
    (set, list, set),
    (frozenset, list, frozenset),
    (bytearray, bytes, bytearray),
    (int, hex, partial(int, base=16)),
    (datetime, datetime.isoformat, datetime.fromisoformat),
    (date, date.isoformat, date.fromisoformat),
    (time, time.isoformat, time.fromisoformat),
    (timedelta, lambda span: [span.days, span.seconds, span.microseconds], lambda p: timedelta(*p)),
    (Decimal, str, Decimal),
    (UUID, str, UUID),
    (dict, lambda mapping: [list(item) for item in mapping.items()], dict),
]
_CODES = {kind: code for code, (kind, _, _) in enumerate(_EXTENSIONS)}


def _described(value: Any) -> Any:
    """Raises KeyError at a value that isn't built in."""
    kind = type(value)
    if kind in _NATIVE or (kind is int and -(2**63) <= value < 2**63):
        return value
    if kind is list:
        return [_described(item) for item in value]
    if kind is dict and all(type(key) is str for key in value):
        return {key: _described(item) for key, item in value.items()}
    code = _CODES[kind]
    return msgpack.Ext(code, msgpack.encode(_described(_EXTENSIONS[code][1](value))))


def _from_extension(code: int, data: memoryview) -> Any:
    return _EXTENSIONS[code][2](_decode_described(data))


_decode_described: Callable[[Any], Any] = msgpack.Decoder(ext_hook=_from_extension).decode


def _dump_model(value: Any) -> Any:
    return value.model_dump(by_alias=True, round_trip=True, mode=_model_mode(value))


def _model_mode(model: Any) -> str:
    """JSON mode knows every pydantic field type but binary data."""
    try:
        model.model_dump(mode="json")
    except ValueError:
        return "python"
    return "json"


def _load_model(kind: Any, value: Any) -> Any:
    return kind.model_validate(value)


def _same(first: Any, second: Any) -> bool:
    """Equal, and of the same types throughout."""
    kind = type(first)
    if kind is not type(second):
        return {kind, type(second)} == {int, float} and first == second  # 1 under `float`
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(_same(first[k], second[k]) for k in first)
    if dataclasses.is_dataclass(first):
        names = [field.name for field in dataclasses.fields(first)]
        return all(_same(getattr(first, name), getattr(second, name)) for name in names)
    return bool(first == second) or (kind is float and first != first and second != second)


def _readers(annotation: Any) -> list[msgpack.Decoder[Any]]:
    try:
        return [msgpack.Decoder(annotation, dec_hook=_load_model)]
    except TypeError:
        if typing.get_origin(annotation) not in (typing.Union, types.UnionType):
            raise
        # A union that msgspec can't tell apart, such as `str | bytes`: try each in turn.
        return [reader for member in typing.get_args(annotation) for reader in _readers(member)]


class Codec:
    """Writes and reads the values of one return type."""

    def __init__(self, annotation: Any = Any, owner: str = "this value") -> None:
        self._annotation = annotation
        self._owner = owner
        self._readers = _readers(annotation)

    @classmethod
    def for_function(cls, function: Any) -> Codec:
        if function is None:
            return cls()
        name = getattr(function, "__qualname__", "this function")
        try:
            annotation = signatures.read_signature(function).return_annotation
            if annotation is inspect.Signature.empty:
                return cls(Any, name)
            return cls(signatures.resolve(annotation, getattr(function, "func", function)), name)
        except (NameError, TypeError) as error:
            raise UnstorableError(f"the return type of {name} can't be stored: {error}") from None

    def dump(self, value: Any) -> bytes:
        try:
            try:
                data = _BUILTIN + msgpack.encode(_described(value))
                if self._fits(value):
                    return data
            except KeyError:
                # As text, a datetime keeps its offset.
                plain = msgspec.to_builtins(
                    value, builtin_types=(bytes, bytearray), enc_hook=_dump_model
                )
                data = _TYPED + msgpack.encode(plain)
                if _same(self.load(memoryview(data)), value):
                    return data
            cause = "it would come back different"
        except Exception as error:  # its text may quote the value
            cause = type(error).__name__
        raise UnstorableError(
            f"{self._owner} can't go through a store: a {type(value).__name__} doesn't round-trip"
            f" as {getattr(self._annotation, '__name__', self._annotation)} ({cause}). Use built-in"
            " types, or a dataclass or pydantic model that the return annotation names exactly."
        )

    def load(self, data: memoryview) -> Any:
        if data[:1] == _BUILTIN:
            value = _decode_described(data[1:])
            if self._fits(value):
                return value
        elif self._annotation is not Any:  # which would turn a dataclass into a dict
            for reader in self._readers:
                try:
                    return reader.decode(data[1:])
                except msgspec.ValidationError:
                    continue
        raise ValueError("the stored value doesn't fit the return type")

    def _fits(self, value: Any) -> bool:
        if self._annotation in (Any, object) or self._annotation is type(value):
            return True
        for reader in self._readers:
            try:
                converted = msgspec.convert(value, reader.type)
            except msgspec.ValidationError:
                continue
            if converted == value or _same(converted, value):
                return True
        return False
