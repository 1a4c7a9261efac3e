"""The record of tool calls whose output a session has handed out, in memory."""

import os
import threading
from functools import cached_property
from typing import Any

from fetchcache.core.events import Meter

DEFAULT_WINDOW = 180.0
# Calls in one generation; two are kept. No agent's context holds this many outputs, and a call
# that is forgotten only gets its full output again.
GENERATION = 16_384


class Call:
    """The original of a call. Times are Unix time; `output` is a hash, or empty."""

    __slots__ = (
        "first",
        "last",
        "number",
        "output",
        "shown",
        "shown_age",
        "shown_by",
        "stubs",
        "tokens",
    )

    def __init__(
        self, number: int, tokens: int, output: str, first: float, last: float, stubs: int
    ) -> None:
        self.number = number
        self.tokens = tokens
        self.output = output
        self.first = first  # when the output was handed out
        self.last = last  # when it was last asked for
        self.stubs = stubs  # in a row since then
        self.shown: Any = None  # its latest stub, and the tokens that it saves
        self.shown_by: object = None
        self.shown_age = 0


def window_from_environment() -> float:
    text = os.environ.get("FETCHCACHE_DEDUP_WINDOW", "").strip()
    return float(text) if text.isascii() and text.isdigit() else DEFAULT_WINDOW


class CallHistory:
    """Every call takes a number, stubs too, so the numbers match the agent's own count."""

    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        # Frameworks run plain tools in threads. Hold it from finding a call to recording it.
        self.lock = threading.RLock()
        self._recent: dict[str, Call] = {}
        self._older: dict[str, Call] = {}
        self._count = 0

    @cached_property
    def window(self) -> float:
        return window_from_environment()

    def find(self, key: str) -> Call | None:
        return self._recent.get(key) or self._older.get(key)

    def add(self, key: str, call: Call) -> int | None:
        """Record a full output (`call.number` 0) or a stub. Returns its number, None on failure."""
        self._count += 1
        if self._recent.get(key) is not call:  # a stub's original is usually there already
            self._remember(key, call, self._count)
        return self._count

    def forget(self) -> None:
        with self.lock:
            self._recent, self._older = {}, {}

    def _remember(self, key: str, call: Call, number: int) -> None:
        call.number = call.number or number
        self._recent[key] = call
        if len(self._recent) >= GENERATION:
            self._recent, self._older = {}, self._recent
