"""Finds the runs of a text's lines that earlier texts show, in time linear in its length.

Every three lines in a row, and every long line, is a seed. The index holds the first and the
latest place of each seed. A known seed grows into a run from both places, and the search goes on
after the longer run, so no line is compared more than a few times.
"""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import compress, count, zip_longest
from typing import NamedTuple

from fetchcache.dedup.history.listings import number_of, renumbered, split_lines
from fetchcache.dedup.history.shown import Text

LONG_LINE = 100  # characters: worth a marker alone, and too dear to leave as a landmark
_REACH_BACK = 16  # lines before its seed that a run may start
_NO_SEED = -1  # which `hash` never gives


class Run(NamedTuple):
    """Lines `start` up to `end` stand in `source` too, `offset` lines further on."""

    start: int
    end: int
    source: Text
    offset: int
    shift: int  # to add to the numbers printed in `source`
    bare: bool  # only `source` has numbers


class Lines:
    """A text, ready to be matched. Seeds only suggest where to look: lines are then compared."""

    def __init__(self, text: str) -> None:
        self.lines, self.printed, self.bodies = split_lines(text)
        self.has_markers = False
        bodies = self.bodies
        self.seeds = list(map(hash, zip_longest(bodies, bodies[1:], bodies[2:], fillvalue="")))
        for at in [at for at, body in enumerate(bodies) if len(body) > LONG_LINE]:
            self.seeds[at] = hash(bodies[at])

    def omit(self, omissions: list[tuple[int, int, str]]) -> None:
        """Put each marker in the place of its lines. No seed may reach into a marker."""
        lines: list[str] = []
        printed: list[str | None] = []
        bodies: list[str] = []
        seeds: list[int] = []
        done = 0
        for start, end, marker in omissions:
            for at in (start - 2, start - 1):
                if at >= done and len(self.bodies[at]) <= LONG_LINE:
                    self.seeds[at] = _NO_SEED
            lines += *self.lines[done:start], marker
            printed += *self.printed[done:start], None
            bodies += *self.bodies[done:start], marker
            seeds += *self.seeds[done:start], _NO_SEED
            done = end
        self.lines, self.printed = lines + self.lines[done:], printed + self.printed[done:]
        self.bodies, self.seeds = bodies + self.bodies[done:], seeds + self.seeds[done:]
        self.has_markers = True


class LineIndex:
    """The lines that stand in full so far. A place counts lines through all the texts."""

    def __init__(self) -> None:
        self._texts: list[Text] = []
        self._starts: list[int] = []
        self._bodies: list[str] = []
        self._first: dict[int, int] = {}
        self._latest: dict[int, int] = {}

    def add(self, text: Text, shown: Lines) -> None:
        start = len(self._bodies)
        self._texts.append(text)
        self._starts.append(start)
        self._bodies += shown.bodies
        # Backwards, so that of equal lines in one text the first wins, and has the longest run.
        places = dict(zip(reversed(shown.seeds), count(len(self._bodies) - 1, -1)))
        for seed in places.keys() & self._latest.keys():
            self._first.setdefault(seed, self._latest[seed])
        self._latest.update(places)

    def known(self, seeds: list[int]) -> Iterator[int]:
        """The lines whose seeds are in the index."""
        return compress(count(), map(self._latest.__contains__, seeds))

    def run_at(self, new: Lines, at: int, floor: int) -> Run:
        """The longest run through the known line `at` that starts at `floor` or later."""
        seed, floor = new.seeds[at], max(floor, at - _REACH_BACK)
        run = self._grown(new, at, floor, self._latest[seed])
        if seed not in self._first or (run.start == floor and run.end == len(new.lines)):
            return run
        other = self._grown(new, at, floor, self._first[seed])
        return other if other.end - other.start > run.end - run.start else run

    def _grown(self, new: Lines, at: int, floor: int, place: int) -> Run:
        which = bisect_right(self._starts, place) - 1
        source, offset = self._texts[which], place - self._starts[which] - at
        lines, theirs = new.lines, source.lines
        floor, ceiling = floor if floor > -offset else -offset, len(theirs) - offset
        if ceiling > len(lines):  # `min` and `max` would cost as much as a short run does
            ceiling = len(lines)
        start = end = at
        shift, bare = 0, False
        if lines[at] == theirs[at + offset]:
            # No line equals a marker, since one that reads like a marker has been escaped.
            while end < ceiling and lines[end] == theirs[end + offset]:
                end += 1
            while start > floor and lines[start - 1] == theirs[start - 1 + offset]:
                start -= 1
        elif (there := source.numbers[at + offset]) is not None:
            here = number_of(new.printed[at])
            shift, bare = 0 if here is None else here - there, here is None
            bodies, numbers, printed, edges = new.bodies, source.numbers, source.printed, []
            for line, stop, step in ((at, ceiling, 1), (at - 1, floor - 1, -1)):
                while line != stop and bodies[line] == self._bodies[line + place - at]:
                    other = line + offset
                    # Numbers may differ only in a listing, where they count up by one.
                    if numbers[other] != there + line - at or lines[line] != (
                        bodies[line] if bare else renumbered(theirs[other], printed[other], shift)
                    ):
                        break
                    line += step
                edges.append(line)
            if edges[0] > at and (shift or bare):
                end, start = edges[0], edges[1] + 1
        return tuple.__new__(Run, (start, end, source, offset, shift, bare))
