"""What can be told of a call's arguments: whether they can change, match, or have been closed."""

import asyncio
import inspect
import types
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import Context
from functools import partial
from itertools import islice
from numbers import Number
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any

from fetchcache.core.survey import SCALARS, closure_of, frozen_fields, is_frozen, is_leaf
from fetchcache.keys.memo import MEMOS

CONTAINERS = frozenset({dict, list, set, bytearray})

_MAX_COPIED = 2_000  # items, so that a crawler's whole `seen` set isn't copied on each call
_MAX_DEPTH, _MAX_WIDTH, _MAX_OBJECTS = 4, 64, 500  # of a look for clients inside an object
_COLLECTIONS = (Mapping, list, tuple, set, frozenset, deque)
_RECORD_MARKS = ("__dataclass_fields__", "__attrs_attrs__", "__struct_fields__", "model_fields")
_CLOSERS = ("close", "aclose", "shutdown", "disconnect")
_CLOSED_FLAGS = ("closed", "is_closed", "is_closing")
_NEVER_CLIENTS = (
    "asyncio",
    "logging",
    "threading",
    "_thread",
    "_asyncio",
    "uvloop",
    "builtins",
    "fetchcache",
)


def is_immutable(value: Any) -> bool:
    kind = type(value)
    if kind in SCALARS or isinstance(value, str):
        return True
    if kind is FunctionType:
        return value.__closure__ is None
    if kind is BuiltinMethodType:
        return isinstance(value.__self__, ModuleType) or is_immutable(value.__self__)
    if kind is frozenset:
        return all(map(is_immutable, value))
    return is_leaf(kind) or (is_frozen(kind) and all(map(is_immutable, frozen_fields(value))))


class TooLarge(Exception):
    """A container has too many items to be copied in passing."""


def private_copy(value: Any) -> Any:
    """A copy of the built-in containers in `value`. Other objects in them are the very same."""
    left = _MAX_COPIED

    def copied(item: Any) -> Any:
        nonlocal left
        kind = type(item)
        if kind not in CONTAINERS and kind is not tuple:
            return item
        if (left := left - (1 if kind is bytearray else len(item))) < 0:
            raise TooLarge
        if kind is dict:
            return {name: copied(part) for name, part in item.items()}
        return item.copy() if kind is set or kind is bytearray else kind(map(copied, item))

    try:
        return copied(value)
    except RecursionError:
        raise TooLarge from None


def held_objects(values: Iterable[Any]) -> Iterator[Any]:
    """The mutable objects that `private_copy` leaves as they are."""
    for value in values:
        if type(value) in CONTAINERS or type(value) is tuple:
            yield from held_objects(value.values() if type(value) is dict else value)
        elif not is_immutable(value):
            yield value


def identity_of(value: Any) -> Any:
    """Equal for two arguments only if either could be passed for the other. Keep `value` alive."""
    kind = type(value)
    if kind is list or kind is tuple:
        return kind, *map(identity_of, value)
    if kind is dict:
        return kind, *map(identity_of, value.items())
    if kind is set or kind is frozenset:
        return kind, frozenset(map(identity_of, value))
    if kind is MethodType:
        return kind, id(value.__self__), value.__func__
    if kind is str or kind is bytes or kind is bytearray:
        return kind, bytes(value) if kind is bytearray else value
    if is_frozen(kind):
        return kind, *map(identity_of, frozen_fields(value))
    if kind in SCALARS or (is_leaf(kind) and kind.__hash__ is not None):
        return kind, value, repr(value)  # since 0.0 == -0.0, and noon here is 11 o'clock elsewhere
    return id(value)


def are_alike(first: Any, second: Any) -> bool:
    """Whether they are the same, or two spellings that a built-in key function has matched."""
    if first is second:
        return True
    if type(first) is str and type(second) is str and first != second:
        # A fragment is no part of a key, and OAuth puts tokens there.
        return "=" not in first.partition("#")[2] and any(
            memo.get(first, 0) == memo.get(second, 1) for memo in MEMOS.values()
        )
    try:
        return bool(identity_of(first) == identity_of(second))
    except RecursionError:
        return False


def contexts_differ(first: Context, second: Context) -> bool:
    """Whether a context variable that isn't fetchcache's own holds something else in each."""
    return any(
        not are_alike(first.get(variable), second.get(variable))
        for variable in {*first, *second}
        if not variable.name.startswith("fetchcache")
    )


def is_closed(item: Any) -> bool | None:
    """What a client, a pool or a file says of itself. None if it doesn't say."""
    if not _can_be_closed(type(item)):
        return None
    for name in _CLOSED_FLAGS:
        with suppress(Exception):
            flag = getattr(item, name)
            if callable(flag) and not inspect.iscoroutinefunction(flag):
                flag = flag()
            if isinstance(flag, bool):
                return flag
    return None


def _can_be_closed(kind: type) -> bool:
    return any(callable(getattr(kind, name, None)) for name in _CLOSERS)


def clients_held_by(function: Any) -> list[Any]:
    """What can be closed among the things that a closure, a partial or a bound method holds."""
    parts = parts_of(function)
    holds_client = [it for it in parts if any(_can_be_closed(type(x)) for x in (it, *parts_of(it)))]
    return [it for it in holds_client if not isinstance(it, FunctionType)]


class Condition:
    """The outward state of some objects, in which a closing or a change of settings shows.

    Plain data counts in full. Of a working object, such as a crawler, it leaves out numbers and
    the contents of containers, which counters and queues keep moving.
    """

    def __init__(self, objects: Iterable[Any]) -> None:
        self.signs: list[object] = []
        self.is_telling = True  # False if something here could be closed with no sign of it
        self._seen: set[int] = set()
        for item in objects:
            self._look(item, _MAX_DEPTH, in_data=True)

    def _look(self, item: Any, depth: int, in_data: bool) -> bool:
        """Note the signs in `item`, and return whether one of them is a flag."""
        if type(item) in SCALARS:
            return False
        if id(item) in self._seen:
            return True
        if len(self._seen) >= _MAX_OBJECTS:
            self.is_telling = False
            return False
        self._seen.add(id(item))
        parts, closed = parts_of(item), is_closed(item)
        is_container = isinstance(item, _COLLECTIONS)
        is_data = in_data and (is_container or _is_record(item, parts))
        counted = (str, bytes, Number, NoneType) if is_data else (str, bytes, bool, NoneType)
        settings = [it for it in parts if isinstance(it, counted) and (is_data or not is_container)]
        if settings or closed is not None:
            self.signs.append((closed, settings))
        if closed is not None:  # its own word is enough, and its connections come and go
            return True
        inner = [self._look(part, depth - 1, is_data) for part in parts] if depth else []
        has_flag = any(inner) or any(type(it) is bool for it in settings)
        if _can_be_closed(type(item)) and not has_flag and not _is_never_a_client(item):
            self.is_telling = False
        return has_flag


class Watch:
    """Notices a change while a coroutine is suspended. Its own changes are its own business."""

    def __init__(self, state: Callable[[], object], on_change: Callable[[], None]) -> None:
        self._state = state
        self._on_change: Callable[[], None] | None = on_change
        self._before: object = None

    def check(self) -> None:
        if self._on_change is not None and self._state() != self._before:
            on_change, self._on_change = self._on_change, None
            on_change()

    async def run_and_poll(self, work: Awaitable[Any], seconds: float) -> Any:
        """As `run`, and it also checks this often: a fetch on a closed client may never wake."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def look() -> None:
            nonlocal timer
            timer = loop.call_later(seconds, look)
            self.check()

        timer = loop.call_later(seconds, look)
        try:
            return await self.run(work)
        finally:
            timer.cancel()

    @types.coroutine
    def run(self, work: Awaitable[Any]) -> Generator[Any, Any, Any]:
        steps = work.__await__()
        advance: Callable[[Any], Any] = steps.send
        received: Any = None
        while True:
            try:
                awaited = advance(received)
            except StopIteration as end:
                return end.value
            self._before = self._state()
            try:
                advance, received = steps.send, (yield awaited)
            except BaseException as error:
                advance, received = steps.throw, error
            self.check()


def _is_record(item: Any, parts: list[Any]) -> bool:
    """Whether it is a dataclass or a model with nothing in it to close."""
    is_declared = any(hasattr(type(item), name) for name in _RECORD_MARKS)
    return is_declared and not any(_can_be_closed(type(it)) for it in (item, *parts))


def _is_never_a_client(item: Any) -> bool:
    return type(item).__module__.partition(".")[0] in _NEVER_CLIENTS


def parts_of(item: Any) -> list[Any]:
    """The objects that `item` holds directly."""
    if isinstance(item, FunctionType):
        return closure_of(item)
    if isinstance(item, partial):
        return [item.func, *item.args, *item.keywords.values()]
    if isinstance(item, MethodType | BuiltinMethodType):
        return [item.__self__]
    if isinstance(item, _COLLECTIONS):
        with suppress(RuntimeError):  # another thread changed it
            return list(islice(item.values() if isinstance(item, Mapping) else item, _MAX_WIDTH))
    if type(item) in SCALARS or is_leaf(type(item)) or _is_never_a_client(item):
        return []
    with suppress(Exception):
        state: Any = object.__getstate__(item)  # its attributes, and with them any slots
        halves = state if isinstance(state, tuple) else (state,)
        return [part for half in halves if half for part in half.values()]
    return []
