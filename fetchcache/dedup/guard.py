"""The rules of dedup, written once for `@deduped`, `Guard` and the command."""

from __future__ import annotations

import os
from functools import lru_cache
from typing import Any

from fetchcache import clock, options
from fetchcache.dedup.stub import DEFAULT_HINT, Stub
from fetchcache.dedup.tokens import Tokenizer, count_tokens
from fetchcache.flight import current_flight
from fetchcache.keys.call import call_key, value_form
from fetchcache.ledger import Call
from fetchcache.session import Session, open_session


def recording_session() -> Session | None:
    """The session that records this call, or None if the call must not be deduplicated."""
    session = open_session()
    if session is None and (name := os.environ.get("FETCHCACHE_SESSION_ID")):
        settings = os.environ.get("FETCHCACHE_STATE_DIR"), os.environ.get("FETCHCACHE_DEDUP_WINDOW")
        session = _session_from_environment(name, settings)
    # Inside a fetcher or another tool, output goes to that code, and the agent never sees it.
    inside = current_flight.get()
    return None if inside and session and session._cache.flights.runs(inside) else session


@lru_cache(maxsize=8)
def _session_from_environment(name: str, settings: object) -> Session:
    return Session(name, journal=True)


class Tool:
    """One tool's settings, and the steps of a call to it."""

    def __init__(
        self,
        name: str,
        window: clock.Duration | None = None,
        max_stubs: int = 5,
        tokenizer: Tokenizer | None = None,
        hint: str = DEFAULT_HINT,
    ) -> None:
        if not (options.text("tool", name) and name.isprintable()):
            raise ValueError("tool must be a name on one line")
        self.name = name
        self.window = clock.optional_seconds("window", window, zero=True)
        self.max_stubs = options.whole_number("max_stubs", max_stubs, least=0)
        self.tokenizer = tokenizer
        self.hint = hint

    def window_in(self, session: Session) -> float:
        return session._ledger.window if self.window is None else self.window

    def original(
        self, session: Session, key: str, window: float, output: str | None = None
    ) -> Call | None:
        """The call that this one repeats. With `output`, only if that hash is the same too."""
        call = session._ledger.find(key)
        if call is None or call.stubs >= self.max_stubs:
            return None
        if output is not None and not (output and output == call.output):
            return None
        # Below 0, the clock has jumped back and the age is unknown.
        return call if 0 <= clock.wall() - call.last < window else None

    def stub_for(self, call: Call, now: float) -> tuple[Stub, int]:
        """The stub and the tokens that it saves. Repeats within one second share them."""
        age = int(now - call.first) if now > call.first else 0
        shown: tuple[Tool, Stub, int] | None = call.shown
        if shown is None or shown[0] is not self or shown[1].age != age:
            stub = Stub(self.name, call.number, age, call.tokens, self.hint)
            saved = max(0, call.tokens - count_tokens(stub, self.tokenizer))
            shown = call.shown = self, stub, saved
        return shown[1:]

    def record_full(self, session: Session, key: str, tokens: int, output: str = "") -> Call | None:
        now = clock.wall()
        call = Call(0, tokens, output, now, now, 0)
        return call if session._ledger.add(key, call) else None

    def record_stub(self, session: Session, key: str, of: Call, counts: bool = True) -> Stub | None:
        """The stub, or None if it couldn't be recorded: the limit on stubs would never come."""
        of.last = clock.wall()
        of.stubs += counts
        if not session._ledger.add(key, of):
            return None
        stub, saved = self.stub_for(of, of.last)
        meter = session._cache.meter
        meter.stubs += 1
        meter.tokens_saved += saved
        if meter.hook is not None:
            meter.emit("stub", self.name, key, tokens=saved)
        return stub


def output_hash(output: Any) -> str:
    """Empty if the output has no stable value, and so can't be shown to be unchanged."""
    try:
        return call_key("", "", (output,))
    except TypeError:
        return ""


class Guard:
    """Dedup without the decorator, for synchronous code.

    If `hit` is a `Stub`, hand that out and call `commit_stub`. Otherwise do the work, hand out
    the output and call `commit_full`. A call that is never committed records nothing.
    """

    def __init__(
        self, tool: Tool, key: str, force: bool = False, output: str | None = None
    ) -> None:
        session = recording_session()
        self._session = session if session and tool.window_in(session) else None
        self._tool, self._key, self._output = tool, key, output
        self._original = None
        if self._session is not None and not force:
            self._original = tool.original(
                self._session, key, tool.window_in(self._session), output
            )
        self.hit = tool.stub_for(self._original, clock.wall())[0] if self._original else None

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
        session, self._session = self._session, None
        call = session and self._tool.record_full(session, self._key, tokens, self._output or "")
        return call.number if call else None

    def commit_stub(self) -> bool:
        """Record that `hit` was handed out. Returns whether that could be recorded."""
        if self._original is None:
            raise RuntimeError("there is no stub to commit: guard.hit is None")
        if self._session is None or not self._tool.record_stub(
            self._session, self._key, self._original
        ):
            return False
        self._session = None
        return True
