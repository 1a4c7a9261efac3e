"""What a `key=` function may return, in a form where equal means the same."""

from typing import Any

Key = str | tuple[Any, ...]
PlainKey = Key | list[Any] | dict[Any, Any]

_EXACT = frozenset({str, int, bytes, type(None)})


def canonical(key: object) -> Key:
    if isinstance(key, tuple):
        for part in key:
            if type(part) not in _EXACT:
                break
        else:
            return tuple(key)
    elif isinstance(key, str):
        return str.__str__(key)
    elif not isinstance(key, list | dict):
        raise TypeError(
            "a key must be a string, or a tuple, list or dict of plain values,"
            f" not {type(key).__name__}"
        )
    try:
        form: Key = _form(key)
    except RecursionError:
        raise TypeError("a key can't contain itself, or be nested this deeply") from None
    return form


def _form(part: object) -> Any:
    """A type marks what isn't a tuple. No key may hold one, so no tuple can pass for it."""
    if type(part) in _EXACT:
        return part
    if type(part) in (bool, float):
        return type(part), repr(part)  # Python holds 1, 1.0 and True equal
    if isinstance(part, str):
        return str.__str__(part)
    if isinstance(part, tuple):
        return tuple([_form(item) for item in part])
    if isinstance(part, list):
        return list, *[_form(item) for item in part]
    if isinstance(part, dict):
        pairs = [(_form(name), _form(item)) for name, item in part.items()]
        return dict, *sorted(pairs, key=lambda pair: ascii(pair[0]))
    raise TypeError(
        "a key may hold only strings, bytes, numbers, booleans, None, and tuples, lists and dicts"
        f" of them, not {type(part).__name__}"
    )
