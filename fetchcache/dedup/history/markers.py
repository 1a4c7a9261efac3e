"""The line that stands in for repeated lines: how it is written, read back and escaped."""

import re
from dataclasses import dataclass

_QUOTE_WIDTH = 32

_START = "[same as "
_ANYWHERE = re.compile(re.escape(_START))  # quicker than `in`, which looks for the space first
_OPENING = r"\[same as .* results? back"
_LOOKALIKE = re.compile(rf"^(?=\\*{_OPENING})", re.MULTILINE)
_ESCAPE = re.compile(rf"^\\(?=\\*{_OPENING})", re.MULTILINE)
_IS_MARKER = re.compile(_OPENING)
_MARKER = re.compile(
    r"\[same as (?:lines? (?P<number>\d{1,9})(?:-(?P<last_number>\d{1,9}))?"
    r"|(?P<place>\d{1,9})[a-z]{2}(?:-(?P<last_place>\d{1,9})[a-z]{2})? lines?"
    r"|(?P<top>first line)|all)"
    r" of (?:part (?P<part>[1-9]\d{0,8}) of )?(?P<call>.*?), (?P<back>[1-9]\d{0,8}) results? back"
    r"(?:, now (?P<now>\d{1,9})(?:-\d+)?|(?P<bare>, unnumbered))?(?:, starting .{1,32}\.\.\.)?\]",
    re.ASCII,
)


@dataclass(slots=True)
class Span:
    """Lines `first` to `last`, by number. In a text with printed numbers that can't name them,
    they go by ordinals, which count from its top."""

    first: int
    last: int
    ordinal: bool = False

    def __str__(self) -> str:
        if not self.ordinal:
            return (
                f"lines {self.first}-{self.last}" if self.last > self.first else f"line {self.last}"
            )
        if self.last > self.first:
            return f"{_ordinal(self.first)}-{_ordinal(self.last)} lines"
        return "first line" if self.last == 1 else f"{_ordinal(self.last)} line"


@dataclass(slots=True)
class Marker:
    """Where omitted lines stand in full."""

    call: str
    back: int
    part: int | None  # from 1, in a result with several texts
    span: Span | None  # None is the whole text
    now: int | None = None  # the first line's number here, if a listing has moved
    bare: bool = False  # the lines are numbered there, and not here
    opening: str = ""  # the first line, if it is omitted and has to be found by its text

    def __str__(self) -> str:
        part = f"part {self.part} of " if self.part else ""
        notes = f"{self.back} result{'s' * (self.back > 1)} back"
        if self.span and self.now is not None:
            more = self.span.last - self.span.first
            notes += f", now {self.now}-{self.now + more}" if more else f", now {self.now}"
        if self.bare:
            notes += ", unnumbered"
        if self.opening:
            quote = " ".join(self.opening.lstrip()[:_QUOTE_WIDTH].split())
            notes += f", starting {quote}..."
        return f"{_START}{self.span or 'all'} of {part}{self.call}, {notes}]"


def parse(line: str) -> Marker | None:
    """The marker that `line` is, with what it takes to follow it. None for any other line."""
    if not _IS_MARKER.match(line):
        return None
    found = _MARKER.fullmatch(line)
    if found is None:
        raise ValueError("it is malformed")
    span = Span(1, 1, ordinal=True) if found["top"] else None
    if first := found["number"] or found["place"]:
        last = found["last_number"] or found["last_place"] or first
        span = Span(int(first), int(last), ordinal=bool(found["place"]))
    part, now = (int(found[name]) if found[name] else None for name in ("part", "now"))
    return Marker(found["call"], int(found["back"]), part, span, now, bool(found["bare"]))


def may_hold_marker(text: str) -> bool:
    return _ANYWHERE.search(text) is not None


def escape(text: str) -> str:
    """`text` with a backslash before each line that reads like a marker, escaped or not."""
    return _LOOKALIKE.sub(r"\\", text) if may_hold_marker(text) else text


def unescape(text: str) -> str:
    return _ESCAPE.sub("", text)


def _ordinal(number: int) -> str:
    endings = {} if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}
    return f"{number}{endings.get(number % 10, 'th')}"
