"""What a `key=` function may return, in a form where equal means the same."""

from typing import Any

Key = str | tuple[Any, ...]

_EXACT = frozenset({str, int, bytes, type(None)})


def canonical(key: object) -> Key:
    if isinstance(key, tuple):
        for part in key:
            if type(part) not in _EXACT:
                return tuple([_part(part) for part in key])
        return tuple(key)
    if isinstance(key, str):
        return str.__str__(key)
    raise TypeError(f"a key must be a string or a tuple of plain values, not {type(key).__name__}")


def _part(part: object) -> object:
    if type(part) in _EXACT:
        return part
    if type(part) in (bool, float):
        return type(part), repr(part)  # Python holds 1, 1.0 and True equal
    if isinstance(part, tuple | str):
        return canonical(part)
    raise TypeError(
        "a key may hold only strings, bytes, numbers, booleans, None and tuples of them,"
        f" not {type(part).__name__}"
    )
