"""Shortens tool results one after another, whatever messages they came in."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from fetchcache.dedup.history.listings import number_of, unnumbered
from fetchcache.dedup.history.markers import Marker, Span, escape
from fetchcache.dedup.history.matching import LONG_LINE, Bodies, LineIndex, Lines, Run
from fetchcache.dedup.history.shown import Calls, Text, part_number

# Roughly where tokenizers split. Lengths won't do: a marker has twice the tokens of as much code.
_TOKEN = re.compile(
    r"[^A-Za-z0-9\s]?[A-Za-z]{1,10}| ?[0-9]{1,3}|[!-/:-@\[-`{-~]{1,32}\n*|\s\s+|[^ ]", re.ASCII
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
                source = Text(self._result, part_number(at, texts), shown.lines)
                self._index.add(source, shown)
                if None not in shown.bodies:
                    self._whole[text] = source
        return [text for text, _ in shortened]

    def _shortened(self, text: str) -> tuple[str, Lines | None]:
        """The text to send, and its lines if any may be worth pointing at."""
        if len(text) < _SHORTEST:
            return text, None
        if source := self._whole.get(text):
            marker = str(Marker(*self._place(source, after=None), span=None))
            return marker if _pays(marker, text) else text, None
        new = Lines(text.split("\n"), [*unnumbered(text)])
        lines: list[str] = []
        bodies: Bodies = []
        done = 0
        for start, end, marker in self._omissions(new):
            lines += *new.lines[done:start], marker
            bodies += *new.bodies[done:start], None
            done = end
        if not done:
            return text, new
        shown = Lines(lines + new.lines[done:], bodies + new.bodies[done:])
        return "\n".join(shown.lines), shown

    def _omissions(self, new: Lines) -> Iterator[tuple[int, int, str]]:
        """Where each stretch of lines to omit starts and ends, and its marker."""
        searched = floor = 0
        previous = None
        for at in self._index.known(new.seeds):
            if at < searched:
                continue
            run = self._index.run_at(new, at, floor)
            searched = run.end
            if sum(map(len, new.lines[run.start : run.end])) < _SHORTEST:
                continue
            start, end, opening = _to_omit(run, new)
            if start == end:
                continue
            now = number_of(new.lines[start]) if run.shift else None
            place = self._place(run.source, previous)
            marker = str(Marker(*place, _span(run, start, end), now, run.bare, opening))
            if _pays(marker, "\n".join(new.lines[start:end])):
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
    if len(omitted.split(maxsplit=needed)) > needed:  # saves counting, when it is plain
        return True
    return any(islice(_TOKEN.finditer(omitted), needed, None))


@lru_cache(1024)
def _tokens_in(marker: bytes) -> int:
    """Most markers differ from an earlier one only in their digits."""
    return len(_TOKEN.findall(marker.decode()))


def _to_omit(run: Run, new: Lines) -> tuple[int, int, str]:
    """The lines of `run` to omit, and the first of them if the marker has to quote it.

    Where no printed numbers guide a reader, it finds a line more surely than it counts far. So a
    run's first and last lines stay in place, each unless it is a short count from the other or
    from the top of the source. A log's last line stays even then, since it is often the verdict.
    """
    start, end = run.start, run.end
    if _printed(run.source, start + run.offset, end + run.offset):
        return start, end, ""
    if end + run.offset > _COUNTABLE or not any(new.bodies[end : end + 2]):
        end -= _staying(new.bodies, range(end - 1, start - 1, -1))
    if start + run.offset < _COUNTABLE or (end < run.end and run.end - start <= _COUNTABLE):
        return start, end, ""
    start += _staying(new.bodies, range(start, end))
    return start, end, new.lines[start] if start == run.start and start < end else ""


def _staying(bodies: Bodies, places: range) -> int:
    """How many lines it takes to reach one that isn't blank. A long line costs too much to stay."""
    for blanks, place in enumerate(places):
        if body := (bodies[place] or "").strip():
            return blanks + (len(body) <= LONG_LINE)
    return len(places)


def _span(run: Run, start: int, end: int) -> Span:
    start, end = start + run.offset, end + run.offset
    return _printed(run.source, start, end) or Span(start + 1, end, run.source.seems_numbered)


def _printed(source: Text, start: int, end: int) -> Span | None:
    """These lines' printed numbers, if they count up by one and the first is on no other line."""
    first = number_of(source.lines[start])
    if first is None or source.place_of(first) != start:
        return None
    last = first + end - start - 1
    return Span(first, last) if source.numbers[start:end] == [*range(first, last + 1)] else None
