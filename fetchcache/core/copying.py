"""Keeps callers' values apart: measures a value once and picks the cheapest safe way to copy it."""

import copy
import gc
import marshal
import re
import sys
import types
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, tzinfo
from enum import Enum
from typing import Any

from fetchcache.errors import UncopyableError

Thaw = Callable[[Any], Any]

_SCALARS = frozenset({str, bytes, int, float, bool, complex, type(None)})
_MUTABLE_CONTAINERS = frozenset({list, dict, set})
_IMMUTABLE_LEAVES = frozenset({date, datetime, time, timedelta, range, object, re.Pattern})
# By name, so that nothing is imported for the sake of a check.
_IMMUTABLE_NAMES = frozenset({"decimal.Decimal", "fractions.Fraction", "uuid.UUID", "yarl.URL"})
# Shared by the whole program: neither copied nor charged to an entry.
_GLOBAL = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, Enum, tzinfo)


class Pointer(str):
    """Text that stands in for a value, and so is never stored as one."""


def freeze(value: Any, isolate: bool = True) -> tuple[Any, Thaw | None, int]:
    """Return a private snapshot, the function that makes a caller's copy of it, and its size.

    The function is None if the snapshot itself can be handed out.
    """
    kind = type(value)
    if kind is bytes or (kind is str and value.isascii()):
        return value, None, len(value)
    if kind in _SCALARS:
        return value, None, sys.getsizeof(value)
    size, mutables, plain = _survey(value)
    if not (mutables and isolate):
        return value, None, size
    if mutables == 1 and kind in _MUTABLE_CONTAINERS:
        return value.copy(), kind.copy, size
    try:
        if plain:
            # Several times faster than deepcopy. These bytes never leave the process.
            snapshot = marshal.dumps(value)
            return snapshot, marshal.loads, len(snapshot)
        return copy.deepcopy(value), copy.deepcopy, size
    except Exception as error:
        raise UncopyableError(
            f"a {kind.__name__} value can't be copied for each caller ({type(error).__name__})."
            " Return plain data, or pass copy=False to cached_artifact to share the one object."
        ) from error


def _survey(root: object) -> tuple[int, int, bool]:
    """The bytes that `root` holds, its count of mutable objects, and whether all is built-in."""
    size = mutables = 0
    plain = True
    seen = set()
    stack: list[Any] = [root]
    while stack:
        item = stack.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        kind = type(item)
        if kind in _SCALARS:
            size += item.__sizeof__()
            continue
        size += item.nbytes if kind is memoryview else sys.getsizeof(item)
        if kind in _MUTABLE_CONTAINERS or kind is tuple or kind is frozenset:
            mutables += kind in _MUTABLE_CONTAINERS
            stack += item
            if kind is dict:
                stack += item.values()
            continue
        plain = False
        if isinstance(item, _GLOBAL) or _is_immutable_leaf(kind):
            continue
        if (fields := _frozen_fields(item)) is not None:
            stack += fields
            continue
        mutables += 1
        if not hasattr(kind, "run_forever"):  # an event loop leads to everything
            stack += gc.get_referents(item)
    return size, mutables, plain


def _is_immutable_leaf(kind: type) -> bool:
    return (
        kind in _IMMUTABLE_LEAVES
        or kind.__module__.startswith("pathlib")
        or f"{kind.__module__}.{kind.__name__}" in _IMMUTABLE_NAMES
    )


def _frozen_fields(item: Any) -> list[Any] | None:
    """The contents of a named tuple or a frozen dataclass; None for any other object."""
    if isinstance(item, tuple) and not hasattr(item, "__dict__"):
        return list(item)
    declared = vars(type(item)).get("__dataclass_params__")
    if declared is None or not declared.frozen or isinstance(item, list | dict | set):
        return None
    fields = [getattr(item, name, None) for name in item.__dataclass_fields__]
    return [*fields, *getattr(item, "__dict__", {}).values()]
