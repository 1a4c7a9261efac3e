"""Looks through a value once: how large it is, whether it can change, and what needs care."""

import builtins
import gc
import re
import sys
import types
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta, tzinfo
from enum import Enum
from functools import lru_cache
from typing import Any

from fetchcache.core import libraries

UNMEASURED_BYTES = 1024 * 1024

SCALARS = frozenset({str, bytes, int, float, bool, complex, type(None)})
MUTABLE_CONTAINERS = frozenset({list, dict, set})
_IMMUTABLE_LEAVES = frozenset({date, datetime, time, timedelta, range, re.Pattern})
# By name, so that nothing is imported for the sake of a check.
_IMMUTABLE_NAMES = frozenset({
    "decimal.Decimal", "fractions.Fraction", "uuid.UUID", "yarl.URL",
    "pydantic_core._pydantic_core.Url", "pydantic_core._pydantic_core.MultiHostUrl",
})  # fmt: skip
# The standard library's types that hold memory and don't report it.
_OPAQUE_NAMES = frozenset({"StringIO", "PyCapsule", "mmap", "Connection", "Cursor"})
# Shared by the whole program: neither copied nor charged to an entry.
_GLOBAL = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, Enum, tzinfo)
# What a frozen class may have and still keep nothing on an instance. Any other descriptor might.
_PLAIN_DESCRIPTORS = (
    classmethod,
    staticmethod,
    types.MemberDescriptorType,
    types.GetSetDescriptorType,
)
_WAYS_AROUND_FROZEN = frozenset({"__setattr__", "__dict__", "vars"})
_CONSTRUCTORS = frozenset({"__init__", "__post_init__", "__setstate__", "__setattr__"})
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


class Survey:
    """What one value consists of."""

    def __init__(self, root: object, enters_closures: bool = False) -> None:
        self._bytes = 0
        self.mutables = 0
        self.memoizers = 0  # the mutables that are frozen, but may keep what they work out
        self.plain = True  # whether it is all of built-in types
        self.contains_itself = False
        self.has_views = False
        # What `deepcopy` would get wrong.
        self.sentinels: list[object] = []
        self.strings: list[str] = []
        self.nodes: list[Any] = []
        self.tables: list[Any] = []
        self.responses: list[Any] = []
        self._unmeasured = False
        # A closure is never copied, so what it holds counts toward the size alone.
        self._enters_closures = enters_closures
        self._enclosed: list[Any] = []
        self._walk(root)

    @property
    def size(self) -> int:
        """Its bytes. Trees take long to weigh, so they wait until they are asked for."""
        size = self._bytes + (libraries.size_of_trees(self.nodes) if self.nodes else 0)
        if self._enclosed:
            try:
                size += Survey(self._enclosed, enters_closures=True).shared_size
            except Exception:  # it may hold anything, and none of that is the value's fault
                self._unmeasured = True
        return max(size, UNMEASURED_BYTES) if self._unmeasured else size

    @property
    def shared_size(self) -> int:
        """Its bytes if it isn't copied, so that a parser's strings keep their trees."""
        return self.size + libraries.size_of_trees(libraries.parents(self.strings))

    def _walk(self, root: object) -> None:
        size = 0
        seen: dict[int, object] = {}  # holds each one, so that no id is used twice
        stack: list[Any] = [root]
        while stack:
            item = stack.pop()
            if id(item) in seen:
                self.contains_itself |= item is root
                continue
            seen[id(item)] = item
            kind = type(item)
            if kind in SCALARS:
                size += item.__sizeof__()
            elif kind in MUTABLE_CONTAINERS or kind is tuple or kind is frozenset:
                size += sys.getsizeof(item)
                self.mutables += kind in MUTABLE_CONTAINERS
                stack += item
                if kind is dict:
                    stack += item.values()
            else:
                self.plain = False
                stack += _visitor(kind)(self, item)
        self._bytes += size

    # Each of these notes one object, and returns the objects that it holds.

    def leaf(self, item: Any) -> Iterable[Any]:
        self._bytes += sys.getsizeof(item)
        return ()

    def sentinel(self, item: Any) -> Iterable[Any]:
        self.sentinels.append(item)
        return self.leaf(item)

    def string(self, item: Any) -> Iterable[Any]:
        self.strings.append(item)
        return self.leaf(item)

    def node(self, item: Any) -> Iterable[Any]:
        self.mutables += 1
        self.nodes.append(item)
        self._unmeasured |= libraries.is_lxml(item)
        return ()

    def table(self, item: Any) -> Iterable[Any]:
        self.mutables += 1
        self._bytes += sys.getsizeof(item)  # pandas counts the cells, but not what they hold
        cells = [cell for cell in libraries.object_cells(item) if type(cell) not in SCALARS]
        if cells:
            self.tables.append(item)
        return [*cells, item.attrs]

    def response(self, item: Any) -> Iterable[Any]:
        self.responses.append(item)
        return self.other(item)

    def array(self, item: Any) -> Iterable[Any]:
        self.mutables += 1
        base = item.obj if type(item) is memoryview else getattr(item, "base", None)
        if base is not None:  # a view keeps all that it is a view of
            self.has_views = True
            return [base, *self.leaf(item)]
        reported = item.nbytes
        self._bytes += max(sys.getsizeof(item), reported if isinstance(reported, int) else 0)
        holds_objects = getattr(getattr(item, "dtype", None), "hasobject", False)
        return [item.tolist()] if holds_objects else ()

    def frozen(self, item: Any) -> Iterable[Any]:
        self.leaf(item)
        return frozen_fields(item)

    def memoizing(self, item: Any) -> Iterable[Any]:
        self.mutables += 1
        self.memoizers += 1
        return self.frozen(item)

    def mock(self, item: Any) -> Iterable[Any]:
        """Asked for its size, it would make another mock to hold, and so on without end."""
        self.mutables += 1
        return gc.get_referents(item)

    def function(self, item: Any) -> Iterable[Any]:
        if "<locals>" in item.__qualname__:  # any other belongs to the whole program
            held = [*closure_of(item), item.__defaults__, item.__kwdefaults__]
            if self._enters_closures:
                return [*held, *self.leaf(item)]
            self._enclosed += held
        return self.leaf(item)

    def opaque(self, item: Any) -> Iterable[Any]:
        self._unmeasured = True
        with suppress(TypeError, ValueError, BufferError), memoryview(item) as buffer:
            self._bytes += buffer.nbytes
        return self.other(item)

    def other(self, item: Any) -> Iterable[Any]:
        self.mutables += 1
        self.leaf(item)
        # An event loop or a session leads to everything.
        kind = type(item)
        is_hub = hasattr(kind, "run_forever") or kind.__module__ == "fetchcache.session"
        return () if is_hub else gc.get_referents(item)


def _choose_visitor(kind: type) -> Callable[[Survey, Any], Iterable[Any]]:
    if kind is object:
        return Survey.sentinel
    if kind is types.FunctionType:
        return Survey.function
    if is_leaf(kind):
        return Survey.leaf
    if libraries.is_parser_string(kind):
        return Survey.string
    if libraries.is_node(kind):
        return Survey.node
    if libraries.is_table(kind):
        return Survey.table
    if libraries.is_response(kind):
        return Survey.response
    if libraries.is_mock(kind):
        return Survey.mock
    if is_frozen(kind):
        return Survey.memoizing if _memoizes(kind) else Survey.frozen
    if hasattr(kind, "nbytes"):
        return Survey.array
    return Survey.opaque if _hides_memory(kind) else Survey.other


_visitor: Callable[[Any], Callable[[Survey, Any], Iterable[Any]]] = lru_cache(1024)(_choose_visitor)


def is_leaf(kind: type) -> bool:
    """Whether its instances can't change, or belong to the whole program."""
    return (
        kind in _IMMUTABLE_LEAVES
        or issubclass(kind, _GLOBAL)
        or kind.__module__.startswith("pathlib")
        or f"{kind.__module__}.{kind.__name__}" in _IMMUTABLE_NAMES
    )


def is_frozen(kind: type) -> bool:
    """Whether it is a named tuple or a frozen dataclass."""
    if issubclass(kind, tuple):
        return not kind.__dictoffset__
    declared = vars(kind).get("__dataclass_params__")
    return bool(declared and declared.frozen) and not issubclass(kind, list | dict | set)


def _memoizes(kind: type) -> bool:
    """Whether a frozen instance can gain state after it is made, as by a `cached_property`."""
    return not issubclass(kind, tuple) and any(
        _may_write(member)
        for base in kind.__mro__[:-1]
        for name, member in vars(base).items()
        if name not in _CONSTRUCTORS
    )


def _may_write(member: Any) -> bool:
    if type(member) is property:
        member = member.fget
    if isinstance(member, types.FunctionType):
        return not _WAYS_AROUND_FROZEN.isdisjoint(member.__code__.co_names)
    return hasattr(type(member), "__get__") and not isinstance(member, _PLAIN_DESCRIPTORS)


def frozen_fields(item: Any) -> list[Any]:
    if isinstance(item, tuple):
        return list(item)
    fields = [getattr(item, name, None) for name in item.__dataclass_fields__]
    return [*fields, *getattr(item, "__dict__", {}).values()]


def closure_of(function: types.FunctionType) -> list[Any]:
    held = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet set
            held.append(cell.cell_contents)
    return held


def _hides_memory(kind: Any) -> bool:
    """Whether it is built on a C type that has state of its own, and doesn't report its size."""
    if kind.__sizeof__ is not object.__sizeof__ or issubclass(kind, date | timedelta):
        return False
    for base in kind.__mro__:
        has_c_constructor = isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
        is_c = has_c_constructor or base.__flags__ & _IMMUTABLE_TYPE
        if is_c and base.__basicsize__ > object.__basicsize__:
            package = base.__module__.partition(".")[0]
            # An extension's class that names no module is said to be a built-in.
            is_standard = package in sys.stdlib_module_names and (
                package != "builtins" or _is_built_in(base)
            )
            return base.__name__ in _OPAQUE_NAMES if is_standard else package != "numpy"
    return False


def _is_built_in(kind: type) -> bool:
    """The interpreter names its own like `list_iterator`, `ValueError` or `NoneType`."""
    name = kind.__name__
    return not kind.__flags__ & _HEAP_TYPE and (
        name.islower() or name.endswith("Type") or hasattr(builtins, name)
    )
