"""The one line that stands in for output that the caller already has."""

import json
from typing import Literal, NoReturn, Self

from fetchcache.core.copying import Pointer

DEFAULT_HINT = "pass force=true to repeat"


class Stub(Pointer):
    """The line itself, with the original's `call` number, `age` in seconds and cost in `tokens`."""

    tool: str
    call: int
    age: int
    tokens: int
    hint: str

    def __new__(cls, tool: str, call: int, age: int, tokens: int, hint: str = DEFAULT_HINT) -> Self:
        line = f"# {tool}: already returned in call #{call} (~{_readable(age)} ago); {hint}"
        stub = super().__new__(cls, line)
        vars(stub).update(tool=tool, call=call, age=age, tokens=tokens, hint=hint)
        return stub

    def __getnewargs__(self) -> tuple[str, int, int, int, str]:  # type: ignore[override]
        return self.tool, self.call, self.age, self.tokens, self.hint

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Stub is frozen")

    def render(self, format: Literal["text", "json"] = "text") -> str:
        if format == "text":
            return str.__str__(self)
        if format == "json":
            age = _readable(self.age)
            return json.dumps(
                {"dedup": True, "dup_of_call": self.call, "age": age, "hint": self.hint}
            )
        raise ValueError(f"format must be 'text' or 'json', not {format!r}")


def _readable(seconds: int) -> str:
    if seconds < 120:
        return f"{seconds}s"
    return f"{seconds // 60}m" if seconds < 7200 else f"{seconds // 3600}h"
