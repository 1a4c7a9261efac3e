"""What a result costs a model to read."""

import dataclasses
import json
from collections.abc import Callable, Sized
from typing import Any

from fetchcache.core.events import log

Tokenizer = Callable[[str], int | Sized]


def count_tokens(result: Any, tokenizer: Tokenizer | None = None) -> int:
    """By `tokenizer`, or else ASCII bytes / 4 plus one for each other character."""
    text = as_text(result)
    if tokenizer is not None:
        try:
            counted = tokenizer(text)
            return len(counted) if isinstance(counted, Sized) else max(0, int(counted))
        except Exception as error:  # the tool has run, and its output must not be lost to this
            log.warning("tokens= raised %s; using the estimate", type(error).__name__)
    plain = len(text) if text.isascii() else len(text.encode("ascii", "ignore"))
    return (plain + 3) // 4 + len(text) - plain


def as_text(result: Any, compact: bool = False) -> str:
    """About what a model is shown: text as it is, and anything else as JSON."""
    if isinstance(result, str):
        return result
    if isinstance(result, bytes | bytearray | memoryview):
        return str(result, "utf-8", "replace")
    separators = (",", ":") if compact else None
    try:
        return json.dumps(result, ensure_ascii=False, separators=separators, default=_as_json)
    except (TypeError, ValueError, RecursionError):
        return repr(result)


def _as_json(value: Any) -> Any:
    if isinstance(value, bytes | bytearray | memoryview):
        return as_text(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, set | frozenset):
        return list(value)
    return value.model_dump() if hasattr(value, "model_dump") else str(value)
