"""Shortens tool results one after another, whatever messages they came in."""

import re
from collections.abc import Iterator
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
_LEAST_SAVING = 16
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
            marker = str(self._marker(source, None, after=None))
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
            start, end = run.start, run.end
            if not _span(run, start, end).printed:
                start, end = _between_landmarks(run, new.bodies)
            if start == end:
                continue
            span = _span(run, start, end)
            unmarked = start == run.start and span.first > 1 and not span.printed
            marker = str(
                self._marker(run.source, span, previous)._replace(
                    now=number_of(new.lines[start]) if run.shift else None,
                    bare=run.bare,
                    opening=new.lines[start] if unmarked else "",
                )
            )
            if _pays(marker, "\n".join(new.lines[start:end])):
                floor, previous = run.end, run.source
                yield start, end, marker

    def _marker(self, source: Text, span: Span | None, after: Text | None) -> Marker:
        """`after` is the source of the marker before this one in the same text."""
        labels = self._calls.labels(source.result)
        just_given = after is not None and self._calls.labels(after.result) == labels
        call = labels.tool if just_given else labels.call
        return Marker(call, self._result - source.result, source.part, span)


def _pays(marker: str, omitted: str) -> bool:
    if len(omitted) <= len(marker.encode(errors="replace")):
        return False
    if len(omitted.split(maxsplit=len(marker))) > len(marker):  # saves counting, when it is plain
        return True
    needed = len(_TOKEN.findall(marker)) + _LEAST_SAVING
    return any(islice(_TOKEN.finditer(omitted), needed, None))


def _between_landmarks(run: Run, bodies: Bodies) -> tuple[int, int]:
    """`run` without its first and last lines that aren't blank, since a reader can find those in
    the source more surely than it can count lines. A long line is omitted all the same."""

    def staying(places: range) -> int:
        for blanks, place in enumerate(places):
            if body := (bodies[place] or "").strip():
                return blanks + (len(body) <= LONG_LINE)
        return len(places)

    from_the_top = run.start + run.offset == 0
    start = run.start if from_the_top else run.start + staying(range(run.start, run.end))
    return start, run.end - staying(range(run.end - 1, start - 1, -1))


def _span(run: Run, start: int, end: int) -> Span:
    """By printed numbers if they count up by one and the first is on no other line."""
    source, start, end = run.source, start + run.offset, end + run.offset
    first = number_of(source.lines[start])
    if first is not None and source.place_of(first) == start:
        last = first + end - start - 1
        if source.numbers[start:end] == [*range(first, last + 1)]:
            return Span(first, last, printed=True)
    return Span(start + 1, end, printed=False)
