"""The rules of dedup, written once for `@deduped`, `Guard` and the command."""

from __future__ import annotations

from typing import Any

from fetchcache.dedup.calls import Call, CallHistory
from fetchcache.dedup.stub import DEFAULT_HINT, Stub
from fetchcache.dedup.tokens import Tokenizer, as_text, count_tokens
from fetchcache.keys.call import call_key
from fetchcache.support import clock, options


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

    def window_in(self, history: CallHistory) -> float:
        return history.window if self.window is None else self.window

    def original(
        self, history: CallHistory, key: str, window: float, output: str | None = None
    ) -> Call | None:
        """The call that this one repeats. With `output`, only if that hash is the same too."""
        call = history.find(key)
        if call is None or call.stubs >= self.max_stubs:
            return None
        if output is not None and not (output and output == call.output):
            return None
        # Below 0, the clock has jumped back and the age is unknown.
        return call if 0.0 <= clock.wall() - call.last < window else None

    def stub_for(self, call: Call, now: float) -> tuple[Stub, int]:
        """The stub and the tokens that it saves. Repeats within one second share them."""
        age = int(now - call.first) if now > call.first else 0
        if call.shown_by is not self or call.shown_age != age:
            stub = Stub(self.name, call.number, age, call.tokens, self.hint)
            call.shown = stub, max(0, call.tokens - count_tokens(stub, self.tokenizer))
            call.shown_by, call.shown_age = self, age
        shown: tuple[Stub, int] = call.shown
        return shown

    def is_no_longer(self, stub: Any, output: Any, tokens: int) -> bool:
        """Whether `stub` is within both the length and the `tokens` of `output`."""
        fits = len(as_text(stub, compact=True)) <= len(as_text(output, compact=True))
        return fits and count_tokens(stub, self.tokenizer) <= tokens

    def record_full(
        self, history: CallHistory, key: str, tokens: int, output: str = ""
    ) -> Call | None:
        now = clock.wall()
        call = Call(0, tokens, output, now, now, 0)
        return call if history.add(key, call) else None

    def record_stub(
        self, history: CallHistory, key: str, of: Call, counts: bool = True
    ) -> Stub | None:
        """The stub, or None if it couldn't be recorded: the limit on stubs would never come."""
        of.last = clock.wall()
        if counts:
            of.stubs += 1
        if not history.add(key, of):
            return None
        stub, saved = self.stub_for(of, of.last)
        meter = history.meter
        meter.stubs += 1
        meter.tokens_saved += saved
        if meter.hook is not None:
            meter.emit("stub", self.name, key, tokens=saved)
        return stub


def output_hash(output: Any, text: str = "") -> str:
    """Empty if the output has no stable value, and so can't be shown to be unchanged.

    A structure's `text` counts too, as a reader sees what its value leaves out: the order of a
    mapping, or a model's computed fields.
    """
    try:
        return call_key("", "", (output,) if isinstance(output, str | bytes) else (output, text))
    except TypeError:
        return ""
