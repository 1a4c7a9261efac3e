"""The identity of a tool call: the same in every process, whatever order things were built in."""

import dataclasses
from collections.abc import Mapping, Set
from datetime import date, time, timedelta
from enum import Enum
from functools import lru_cache
from hashlib import sha256
from pathlib import Path, PurePath
from typing import Any, get_args

from fetchcache.support.hashing import digest

_SCALARS = frozenset({str, int, float, bool, complex, type(None)})
_SMALL = frozenset({int, bool, type(None)})
_NAMED_BY_TEXT = frozenset({"Decimal", "Fraction", "UUID", "URL", "AnyUrl", "IPv4Address"})
# What frameworks hand a tool beside its arguments. It is new on each call, and no part of what is
# asked. Classes go by name and package, so that none has to be imported.
_CONTEXTS = {
    "Context": ("mcp.", "fastmcp.", "workflows.", "llama_index."),
    "RunContext": ("pydantic_ai.",),
    "RunContextWrapper": ("agents.",),
    "ReadonlyContext": ("google.adk.",),
    "ToolRuntime": ("langgraph.", "langchain."),
    "Runtime": ("langgraph.",),
    "BaseCallbackManager": ("langchain_core.",),
    "BaseRunManager": ("langchain_core.",),
}
# LangChain's others are plain dicts and strings, so only their annotations tell.
_CONTEXT_ANNOTATIONS = {
    "RunnableConfig": ("langchain_core.",),
    "InjectedToolCallId": ("langchain_core.",),
    "InjectedState": ("langgraph.",),
    "InjectedStore": ("langgraph.",),
}


def call_key(tool: str, names: str, values: tuple[Any, ...]) -> str:
    """A hash of a tool, the names of its parameters and the values bound to them."""
    for value in values:
        if not (type(value) in _SMALL or (type(value) is str and len(value) < 256)):
            return _hashed(tool, names, *map(value_form, values))
    return _remembered(tool, names, *values)


def _hashed(tool: str, names: str, *forms: Any) -> str:
    return digest(f"{tool!r}{names}{forms!r}")


_remembered = lru_cache(maxsize=4096, typed=True)(_hashed)


def marks_context(annotation: Any) -> bool:
    """Whether a parameter so annotated is a framework's context, though its value won't say so."""
    if getattr(annotation, "field", None):
        return False  # InjectedState("name") is one value, which the call may well be about
    kind = annotation if isinstance(annotation, type) else type(annotation)
    return _is_listed(kind, _CONTEXT_ANNOTATIONS) or any(map(marks_context, get_args(annotation)))


def _is_listed(kind: type, classes: Mapping[str, tuple[str, ...]]) -> bool:
    return any(base.__module__.startswith(classes.get(base.__name__, ())) for base in kind.__mro__)


def value_form(value: Any) -> Any:
    try:
        return _form(value)
    except RecursionError:
        raise TypeError("a value that contains itself has no stable value") from None


def _form(value: Any) -> Any:
    """Scalars and tagged tuples, whose `repr` is the same only for the same value."""
    kind = type(value)
    if kind in _SCALARS:
        return value
    if isinstance(value, Enum):
        return "enum", kind.__qualname__, _form(value.value)
    if isinstance(value, list | tuple):
        return kind.__qualname__, *map(_form, value)
    if isinstance(value, Mapping):
        # Sorted by key alone, so a multi-dict keeps the order of a repeated key.
        items = [(repr(_form(key)), _form(item)) for key, item in value.items()]
        return "mapping", *sorted(items, key=lambda pair: pair[0])
    if isinstance(value, Set):
        return "set", *sorted(repr(_form(item)) for item in value)
    if isinstance(value, bytes | bytearray | memoryview):
        return "bytes", sha256(value).hexdigest()
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, PurePath):
        return _path_form(value)
    return _object_form(value)


def _path_form(path: PurePath) -> Any:
    if not isinstance(path, Path):
        return "path", str(path)
    try:
        found = path.stat()
    except (OSError, ValueError):
        return "path", str(path.absolute()), None
    # ctime and the inode catch an edit that kept the size and put the mtime back.
    stamp = (found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)
    return "path", str(path.absolute()), stamp


def _object_form(value: Any) -> Any:
    kind = type(value)
    if _is_listed(kind, _CONTEXTS):
        return None
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return "record", kind.__qualname__, _form(fields)
    for base in kind.__mro__:
        package = base.__module__.partition(".")[0]
        if base.__name__ == "BaseModel" and package == "pydantic":
            return "record", kind.__qualname__, _form(dict(value))
        if base.__name__ in _NAMED_BY_TEXT:
            return base.__name__, str(value)
    if isinstance(value, date | time | timedelta | range):
        return "value", repr(value)
    raise TypeError(f"a {kind.__name__} has no stable value")
