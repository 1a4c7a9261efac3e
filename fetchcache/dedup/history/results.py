"""The calls and results of a history, apart from the format of its messages."""

from collections.abc import Callable, Mapping
from typing import Any

# From a tool's name, a call's arguments and the texts of its result, to the new texts.
Rewrite = Callable[[str, object, list[str]], list[str]]

_UNKNOWN_TOOL = "tool"
_TEXT_TYPES = ("text", "input_text", "output_text")


class Results:
    """Takes calls and results in order, and matches each result with the latest call of its id."""

    def __init__(self, start: Callable[[], Rewrite]) -> None:
        self._start = start
        self._rewrite = start()
        self._calls: dict[str, tuple[str, object]] = {}

    def called(self, call_id: object, tool: object, arguments: object) -> None:
        self._calls[str(call_id)] = str(tool or _UNKNOWN_TOOL), arguments

    def rewritten(self, call_id: object, content: Any) -> Any:
        """A result's content, a string or a list of parts. It is `content` itself if unchanged."""
        call = self._calls.get(str(call_id), (_UNKNOWN_TOOL, None))
        if type(content) is str:  # as most are
            (only,) = self._rewrite(*call, [content])
            return content if only == content else only
        parts = content if isinstance(content, list | tuple) else [content]
        texts = {at: text for at, part in enumerate(parts) if (text := _text_of(part)) is not None}
        old = [*texts.values()]
        new = self._rewrite(*call, old)
        if new == old:
            return content
        changed = list(parts)
        for at, text in zip(texts, new, strict=True):
            changed[at] = text if isinstance(parts[at], str) else {**parts[at], "text": text}
        return type(content)(changed) if parts is content else changed[0]

    def skip(self) -> None:
        """Count a result that must go back as it came, such as one that the provider made."""
        self._rewrite(_UNKNOWN_TOOL, None, [])

    def restart(self) -> None:
        """At a provider's compaction, which hides everything before it from the model."""
        self._rewrite = self._start()


def _text_of(part: object) -> str | None:
    if isinstance(part, Mapping) and part.get("type") in _TEXT_TYPES:
        part = part.get("text")
    return part if isinstance(part, str) else None
