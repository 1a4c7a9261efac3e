"""`Guard`: dedup for code that isn't one function."""

from __future__ import annotations

from fetchcache.dedup.current import recording
from fetchcache.dedup.rules import Tool
from fetchcache.keys.call import call_key, value_form
from fetchcache.support import clock, options


class Guard:
    """Dedup without the decorator. Make one with `begin`.

    If `hit` is a `Stub`, hand that out and call `commit_stub`. Otherwise do the work, hand out
    the output and call `commit_full`. A call that is never committed records nothing.
    """

    def __init__(self, tool: Tool, key: str, force: bool) -> None:
        _, history = recording() or (None, None)
        self._history = history if history and tool.window_in(history) else None  # until committed
        self._tool, self._key = tool, key
        repeats = None
        if self._history and not force:
            with self._history.lock:
                repeats = tool.original(self._history, key, tool.window_in(self._history))
        self._original = repeats
        self.hit = tool.stub_for(repeats, clock.wall())[0] if repeats else None

    @classmethod
    def begin(
        cls,
        tool: str,
        *parts: object,
        force: bool = False,
        window: clock.Duration | None = None,
        max_stubs: int = 5,
    ) -> Guard:
        """Look a call up. Label each part (`"path=a.py"`): their order doesn't matter."""
        forms = sorted(repr(value_form(part)) for part in parts)
        return cls(Tool(tool, window, max_stubs), call_key(tool, "parts", tuple(forms)), force)

    def commit_full(self, tokens: int) -> int | None:
        """Record that output of this cost was handed out. Returns its number, if recorded."""
        options.whole_number("tokens", tokens, least=0)
        history, self._history = self._history, None
        if history is None:
            return None
        with history.lock:
            call = self._tool.record_full(history, self._key, tokens)
        return call.number if call else None

    def commit_stub(self) -> bool:
        """Record that `hit` was handed out. Returns whether that could be recorded."""
        if self._original is None:
            raise RuntimeError("there is no stub to commit: guard.hit is None")
        if self._history is None:
            return False
        with self._history.lock:
            if not self._tool.record_stub(self._history, self._key, self._original):
                return False
        self._history = None
        return True
