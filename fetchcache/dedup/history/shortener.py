"""Shortens tool results one after another, whatever messages they came in."""

import re
from collections.abc import Iterator
from functools import lru_cache

from fetchcache.dedup.history.listings import number_of
from fetchcache.dedup.history.markers import Marker, Span, escape
from fetchcache.dedup.history.matching import LONG_LINE, LineIndex, Lines, Run
from fetchcache.dedup.history.shown import Calls, Text, part_number

# Roughly where tokenizers split. Lengths won't do: a marker has twice the tokens of as much code.
_TOKEN = re.compile(
    r" ?+[^A-Za-z0-9\s]?+[A-Za-z]{1,10}+| ?+[0-9]{1,3}+| ?+[!-/:-@\[-`{-~]{1,32}+\n*+"
    r"|\s\s++| ?+[^ ]",
    re.ASCII,
)
# In tokens. A marker costs its reader a look back, and splits the runs that later ones could name.
_LEAST_SAVING = 12
_ONE_DIGIT = bytes.maketrans(b"123456789", b"0" * 9)
_COUNTABLE = 20  # lines that a reader is trusted to count
_SHORTEST = 64  # characters, below which no marker pays


class Shortener:
    """Takes the tool results of one history in order. Each depends only on those before it."""

    def __init__(self) -> None:
        self._calls = Calls()
        self._index = LineIndex()
        self._whole: dict[str, Text] = {}  # the texts that hold no marker
        self._result = 0

    def __call__(self, tool: str, arguments: object, texts: list[str]) -> list[str]:
        """The next result's texts, shortened. A result with no text still has to be counted."""
        self._result = self._calls.add(tool, arguments)
        shortened = [self._shortened(escape(text)) for text in texts]
        # Only now, because a marker points at an earlier result and never within its own.
        for at, (text, shown) in enumerate(shortened):
            if shown is not None:
                source = Text(self._result, part_number(at, texts), shown.lines, shown.printed)
                self._index.add(source, shown)
                if not shown.has_markers:
                    self._whole[text] = source
        return [text for text, _ in shortened]

    def _shortened(self, text: str) -> tuple[str, Lines | None]:
        """The text to send, and its lines if any may be worth pointing at."""
        if len(text) < _SHORTEST:
            return text, None
        if source := self._whole.get(text):
            marker = str(Marker(*self._place(source, after=None), span=None))
            return marker if _pays(marker, text) else text, None
        new = Lines(text)
        if omissions := list(self._omissions(new)):
            new.omit(omissions)
            text = "\n".join(new.lines)
        return text, new

    def _omissions(self, new: Lines) -> Iterator[tuple[int, int, str]]:
        """Where each stretch of lines to omit starts and ends, and its marker."""
        searched = floor = 0
        previous = None
        for at in self._index.known(new.seeds):
            if at < searched:
                continue
            run = self._index.run_at(new, at, floor)
            searched = run.end
            start, end, opening = run.start, run.end, ""
            omitted = "\n".join(new.lines[start:end])
            if len(omitted) - (end - start - 1) < _SHORTEST:
                continue
            if (span := _printed(run, start, end)) is None:
                start, end, opening = _between_landmarks(run, new)
                if start == end:
                    continue
                span, omitted = _span(run, start, end), "\n".join(new.lines[start:end])
            now = number_of(new.printed[start]) if run.shift else None
            call, back, part = self._place(run.source, previous)
            marker = str(Marker(call, back, part, span, now, run.bare, opening))
            if _pays(marker, omitted):
                floor, previous = run.end, run.source
                yield start, end, marker

    def _place(self, source: Text, after: Text | None) -> tuple[str, int, int | None]:
        """How a marker names `source`, if the one before it in the same text named `after`."""
        labels = self._calls.labels(source.result)
        just_given = after is not None and self._calls.labels(after.result) == labels
        call = labels.tool if just_given else labels.call
        return call, self._result - source.result, source.part


def _pays(marker: str, omitted: str) -> bool:
    if len(omitted) <= len(encoded := marker.encode(errors="replace")):
        return False
    needed = _tokens_in(encoded.translate(_ONE_DIGIT)) + _LEAST_SAVING
    return _more_tokens_than(needed).match(omitted) is not None


@lru_cache(256)
def _more_tokens_than(count: int) -> re.Pattern[str]:
    return re.compile(f"(?>{_TOKEN.pattern}){{{count + 1}}}", re.ASCII)


@lru_cache(1024)
def _tokens_in(marker: bytes) -> int:
    """Most markers differ from an earlier one only in their digits."""
    return len(_TOKEN.findall(marker.decode()))


def _between_landmarks(run: Run, new: Lines) -> tuple[int, int, str]:
    """The lines of `run` to omit, and the first of them if the marker has to quote it.

    Where no printed numbers guide a reader, it finds a line more surely than it counts far. So a
    run's first and last lines stay in place, each unless it is a short count from the other or
    from the top of the source. A log's last line stays even then, since it is often the verdict.
    """
    start, end = run.start, run.end
    if end + run.offset > _COUNTABLE or not any(new.bodies[end : end + 2]):
        end -= _staying(new.bodies, range(end - 1, start - 1, -1))
    if start + run.offset < _COUNTABLE or (end < run.end and run.end - start <= _COUNTABLE):
        return start, end, ""
    start += _staying(new.bodies, range(start, end))
    return start, end, new.lines[start] if start == run.start and start < end else ""


def _staying(bodies: list[str], places: range) -> int:
    """How many lines it takes to reach one that isn't blank. A long line costs too much to stay."""
    for blanks, place in enumerate(places):
        if body := bodies[place].strip():
            return blanks + (len(body) <= LONG_LINE)
    return len(places)


def _span(run: Run, start: int, end: int) -> Span:
    first, last = start + run.offset + 1, end + run.offset
    return _printed(run, start, end) or Span(first, last, run.source.seems_numbered)


def _printed(run: Run, start: int, end: int) -> Span | None:
    """The source's numbers for these lines, if they count up by one and the first is unique."""
    source, start, end = run.source, start + run.offset, end + run.offset
    first = source.numbers[start] if source.printed[start] else None
    if first is None or source.place_of(first) != start:
        return None
    last = first + end - start - 1
    return Span(first, last) if source.numbers[start:end] == [*range(first, last + 1)] else None
