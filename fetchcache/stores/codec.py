"""Values as MessagePack. Nothing that a store holds can name code to run.

Built-in values describe themselves, so they need no annotation. Any other value is rebuilt from
the function's return annotation, and is written only after a trial shows that it comes back.

A body is a byte for its kind, the `Shape` of its writer's return type, and the MessagePack. In
format 1 that byte is a small letter, and there is no shape.
"""

from __future__ import annotations

import dataclasses
import inspect
import re
import sys
import types
import typing
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

import msgspec
from msgspec import inspect as types_info
from msgspec import msgpack

from fetchcache.errors import UnstorableError
from fetchcache.stores.shapes import NO_CLASSES, Shape
from fetchcache.support import signatures

# The last is a typed value whose fields are written as built-in ones, for its lone surrogates.
_BUILTIN, _TYPED, _TYPED_DESCRIBED = b"B", b"T", b"D"
_PARTLY_SET = b"S"  # the fields that were set on each pydantic model, and then a typed body
_SHAPE_END = 17
_NATIVE = frozenset({bytes, float, bool, type(None)})
_BINARY = (bytes, bytearray)
_has_surrogate = re.compile("[\ud800-\udfff]").search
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
    (
        str,
        lambda it: it.encode(errors="surrogatepass"),
        lambda it: it.decode(errors="surrogatepass"),
    ),
]
_CODES = {kind: code for code, (kind, _, _) in enumerate(_EXTENSIONS)}


def _described(value: Any, wary: bool) -> Any:
    """Raises KeyError at a value that isn't built in. If `wary`, it looks out for surrogates."""
    kind = type(value)
    if kind is str and not (wary and _has_surrogate(value)):
        return value
    if kind in _NATIVE or (kind is int and -(2**63) <= value < 2**63):
        return value
    if kind is list:
        return [_described(item, wary) for item in value]
    if kind is dict and not wary and all(type(key) is str for key in value):
        return {key: _described(item, wary) for key, item in value.items()}
    code = _CODES[kind]
    return msgpack.Ext(code, msgpack.encode(_described(_EXTENSIONS[code][1](value), wary)))


def _encode_described(value: Any) -> bytes:
    try:
        return msgpack.encode(_described(value, wary=False))
    except UnicodeEncodeError:  # half an emoji, as JSON allows
        return msgpack.encode(_described(value, wary=True))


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
        # An attribute that is no field isn't stored. A cached property can be worked out again.
        lost = getattr(first, "__dict__", {}).keys() ^ getattr(second, "__dict__", {}).keys()
        return all(hasattr(kind, name) for name in lost) and all(
            _same(getattr(first, name), getattr(second, name)) for name in names
        )
    return bool(first == second) or (kind is float and first != first and second != second)


def _models_in(value: Any) -> Iterator[Any]:
    """The pydantic models in `value`, in an order that a round trip keeps."""
    parts: Iterable[Any] = ()
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
    elif hasattr(type(value), "model_fields_set"):
        yield value
        parts = [getattr(value, name, None) for name in sorted(type(value).model_fields)]
    elif dataclasses.is_dataclass(value):
        names = sorted(field.name for field in dataclasses.fields(value))
        parts = [getattr(value, name) for name in names]
    for part in parts:
        if type(part) is not str:
            yield from _models_in(part)


def _with_fields_set(data: bytes, value: Any) -> bytes:
    """Every field is stored, and `model_dump(exclude_unset=True)` must still leave some out."""
    models = list(_models_in(value)) if "pydantic" in sys.modules else []
    if all(it.model_fields_set.issuperset(type(it).model_fields) for it in models):
        return data
    return _PARTLY_SET + _encode_described([[list(it.model_fields_set) for it in models], data])


def _as_plain(value: Any) -> Any:
    """As text, a datetime keeps its offset."""
    return msgspec.to_builtins(value, builtin_types=_BINARY, enc_hook=_dump_model)


def _has_fields_of(stored: Any, value: Any) -> bool:
    """With no shape to go by: whether `value` has the very fields that were stored."""
    if not isinstance(stored, dict | list):
        return True
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, dict):  # whose keys may have been stored as text
        return isinstance(stored, dict) and _has_fields_of([*stored.values()], [*value.values()])
    elif not isinstance(value, list | tuple | set | frozenset):
        value = _as_plain(value)
    if isinstance(stored, list):
        return len(stored) == len(value) and all(map(_has_fields_of, stored, value))
    return stored.keys() == set(value) and all(_has_fields_of(stored[n], value[n]) for n in stored)


def _foreign_class(kind: types_info.Type) -> type | None:
    """A class that keeps every value of this type, but None and empty ones, out of a store."""
    if isinstance(kind, types_info.CustomType):
        cls: Any = typing.get_origin(kind.cls) or kind.cls
        # An abstract class, a protocol or `object` may well stand for built-in values.
        is_open = cls is object or inspect.isabstract(cls) or getattr(cls, "_is_protocol", False)
        return None if is_open or hasattr(cls, "model_validate") else cls
    if isinstance(kind, types_info.UnionType):
        found = [_foreign_class(it) for it in kind.types if it != types_info.NoneType()]
        return found[0] if found and all(found) else None
    inner = getattr(kind, "item_type", None) or getattr(kind, "value_type", None)
    parts = [inner] if inner else getattr(kind, "item_types", ())
    return next(filter(None, map(_foreign_class, parts)), None)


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
        kinds = types_info.multi_type_info([reader.type for reader in self._readers])
        if foreign := _foreign_class(types_info.UnionType(kinds)):
            raise TypeError(
                f"{foreign.__name__} is not a built-in type, a dataclass or a pydantic model"
            )
        self._shape = Shape.of(annotation)
        self._shape_bytes = b"".join(self._shape)
        self._own_builtin = _BUILTIN + self._shape_bytes

    @classmethod
    def for_function(cls, function: Any, narrow: Callable[[Any], Any] | None = None) -> Codec:
        if function is None:
            return cls()
        name = getattr(function, "__qualname__", "this function")
        try:
            annotation = signatures.read_signature(function).return_annotation
            if annotation is inspect.Signature.empty:
                return cls(Any, name)
            annotation = signatures.resolve(annotation, getattr(function, "func", function))
            return cls(narrow(annotation) if narrow else annotation, name)
        except (NameError, TypeError) as error:
            raise UnstorableError(f"the return type of {name} can't be stored: {error}") from None

    def dump(self, value: Any) -> bytes:
        try:
            try:
                data = self._own_builtin + _encode_described(value)
                if self._fits(value):
                    return data
            except KeyError:
                data = _with_fields_set(self._dump_typed(_as_plain(value)), value)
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

    def _dump_typed(self, plain: Any) -> bytes:
        try:
            return b"".join([_TYPED, self._shape_bytes, msgpack.encode(plain)])
        except UnicodeEncodeError:
            return b"".join([_TYPED_DESCRIBED, self._shape_bytes, _encode_described(plain)])

    def load(self, data: memoryview, exact: bool = False, lenient: bool = False) -> Any:
        """Functions that share a namespace need agree only on their classes, unless `exact`.

        With `lenient`, a format-1 value may lack fields that have a default.
        """
        if data[:_SHAPE_END] == self._own_builtin:  # by far the commonest, and checked when written
            return _decode_described(data[_SHAPE_END:])
        kind = bytes(data[:1])
        if kind == _PARTLY_SET:
            fields_set, typed = _decode_described(data[1:])
            value = self.load(memoryview(typed), exact)
            for model, names in zip(_models_in(value), fields_set, strict=True):
                model.model_fields_set.intersection_update(names)
            return value
        is_format_1 = kind.islower()
        body = data[1:] if is_format_1 else data[_SHAPE_END:]
        if is_format_1 or self._takes(bytes(data[1:_SHAPE_END]), kind, exact):
            if kind in b"bB":
                if self._fits(value := _decode_described(body)):
                    return value
            elif self._annotation is not Any:  # which would turn a dataclass into a dict
                for value in self._rebuilt(kind, body):
                    if lenient or not is_format_1 or _has_fields_of(msgpack.decode(body), value):
                        return value
        raise ValueError("the stored value doesn't fit the return type")

    def _takes(self, shape: bytes, kind: bytes, exact: bool) -> bool:
        if exact or shape == self._shape_bytes:
            return shape == self._shape_bytes
        theirs, ours = shape[len(NO_CLASSES) :], self._shape.classes
        return theirs == ours or (kind == _BUILTIN and NO_CLASSES in (theirs, ours))

    def _rebuilt(self, kind: bytes, body: memoryview) -> Iterator[Any]:
        for reader in self._readers:
            with suppress(msgspec.ValidationError):
                if kind != _TYPED_DESCRIBED:
                    yield reader.decode(body)
                    continue
                plain = _decode_described(body)
                yield msgspec.convert(
                    plain, reader.type, builtin_types=_BINARY, dec_hook=_load_model
                )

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
