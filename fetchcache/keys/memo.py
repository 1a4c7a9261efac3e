"""The size limit and the bounded memo that the built-in key functions share."""

from collections.abc import Callable
from typing import Any

MAX_INPUT = 64 * 1024
_BUDGET = 8 * 1024 * 1024
_ENTRY_BYTES = 150
_LONGEST_REMEMBERED = 1024

# The memo behind each built-in key function, which `cached_artifact` reads without a call.
MEMOS: dict[Callable[..., str], dict[Any, str]] = {}


def checked(text: str, what: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"a {what} must be a string, not {type(text).__name__}")
    if len(text) > MAX_INPUT // 4 and (
        len(text) > MAX_INPUT or len(text.encode("utf-8", "surrogatepass")) > MAX_INPUT
    ):
        raise ValueError(f"this {what} is over the limit of 64 KiB")
    return text


class Memo:
    """Keys by spelling. It starts afresh when full: cheaper than tracking use on each read."""

    __slots__ = ("_bytes", "known")

    def __init__(self) -> None:
        self.known: dict[Any, str] = {}
        self._bytes = 0

    def add(self, text: str, key: str) -> str:
        size = len(text) + len(key)
        if size <= _LONGEST_REMEMBERED:
            self._bytes += size + _ENTRY_BYTES
            if self._bytes > _BUDGET:
                self.known.clear()
                self._bytes = 0
            self.known[text] = key
        return key
