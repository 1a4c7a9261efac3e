"""Checks that make a bad option fail where it is given."""

import inspect
from collections.abc import Iterable


def whole_number(name: str, value: int, *, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be a whole number, not {type(value).__name__}")
    if value < least:
        raise ValueError(f"{name} must be {least} or more, not {value}")
    return value


def plain_functions(**options: object) -> None:
    """Each option must be None or a synchronous callable."""
    for name, value in options.items():
        if inspect.iscoroutinefunction(value):
            raise TypeError(f"{name} must be a plain function, not an async one")
        if value is not None and not callable(value):
            raise TypeError(f"{name} must be a function, not {type(value).__name__}")


def names(name: str, value: Iterable[str]) -> tuple[str, ...]:
    """A collection of names. A lone string would silently act as its letters."""
    if not isinstance(value, str) and isinstance(value, Iterable):
        found = tuple(value)
        if all(isinstance(item, str) for item in found):
            return found
    raise TypeError(f"{name} must be a list of names, such as ['a', 'b']")


def text(name: str, value: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {type(value).__name__}")
    return value
