"""Finds the runs of a text's lines that earlier texts show, in time linear in its length.

Every three lines in a row, and every long line, is a seed. The index holds the first and the
latest place of each seed. A known seed grows into a run from both places, and the search goes on
after the longer run, so no line is compared more than a few times.
"""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import compress, count, repeat, zip_longest
from operator import lt
from typing import NamedTuple

from fetchcache.dedup.history.listings import number_of, renumbered
from fetchcache.dedup.history.shown import Text

LONG_LINE = 100  # characters: worth a marker alone, and too dear to leave as a landmark
_REACH_BACK = 16  # lines before its seed that a run may start

# Lines without their printed numbers. None is a marker, which nothing may point at.
Bodies = list[str | None]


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

    def __init__(self, lines: list[str], bodies: Bodies) -> None:
        self.lines = lines
        self.bodies = bodies
        self.seeds = list(map(hash, zip_longest(bodies, bodies[1:], bodies[2:], fillvalue="")))
        for at in compress(count(), map(lt, repeat(LONG_LINE), map(len, lines))):
            if len(bodies[at] or "") > LONG_LINE:
                self.seeds[at] = hash(bodies[at])


class LineIndex:
    """The lines that stand in full so far. A place counts lines through all the texts."""

    def __init__(self) -> None:
        self._texts: list[Text] = []
        self._starts: list[int] = []
        self._bodies: Bodies = []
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
        if seed not in self._first:
            return run
        other = self._grown(new, at, floor, self._first[seed])
        return other if other.end - other.start > run.end - run.start else run

    def _grown(self, new: Lines, at: int, floor: int, place: int) -> Run:
        which = bisect_right(self._starts, place) - 1
        source, offset = self._texts[which], place - self._starts[which] - at
        lines, theirs = new.lines, source.lines
        bodies, their_bodies, distance = new.bodies, self._bodies, place - at
        shift, bare, there = 0, False, None
        if lines[at] != theirs[at + offset]:
            here, there = number_of(lines[at]), number_of(theirs[at + offset])
            shift = 0 if here is None or there is None else here - there
            bare = here is None and there is not None
        ceiling, edges = min(len(lines), len(theirs) - offset), []
        for line, stop, step in ((at, ceiling, 1), (at - 1, max(floor, -offset) - 1, -1)):
            while line != stop and bodies[line] == their_bodies[line + distance]:
                expected: str | None = theirs[line + offset]
                if shift or bare:
                    # Numbers may differ only in a listing, where they count up by one.
                    if source.numbers[line + offset] != (there or 0) + line - at:
                        break
                    expected = bodies[line] if bare else renumbered(theirs[line + offset], shift)
                if lines[line] != expected:
                    break
                line += step
            edges.append(line)
        end, start = edges[0], edges[1] + 1
        return tuple.__new__(Run, (start if end > at else at, end, source, offset, shift, bare))
