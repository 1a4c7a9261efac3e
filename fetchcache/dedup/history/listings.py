"""Line numbers as tools print them: `cat -n`, `grep -n` and the file viewers of agents."""

import re
from functools import lru_cache

_NUMBER = r"( {0,12}+[0-9]{1,9}+)(?:[\t→|│-]|[:.] ?| [|│]?|(?=\r?$))"
_NUMBERED_LINE = re.compile(f"\n{_NUMBER}", re.MULTILINE)
_ANY_LINE = re.compile(f"\n(?:{_NUMBER}|)", re.MULTILINE)
# What a reader may take for a line number besides: `a.py:12:`, `L12`, `Line 12`, `[12]`, `> 12`.
_LIKE_A_NUMBER = re.compile(
    r"[^:]{1,300}+:\d+[:-]|\S{1,300}-\d+-|\W{0,16}(?:[Ll]|[Ll]ine )?\d", re.ASCII
)


def split_lines(text: str) -> tuple[list[str], list[str | None], list[str]]:
    """The lines, their printed numbers, which an edit further up would change, and the rest."""
    lines, text = text.split("\n"), f"\n{text}"
    if not _NUMBERED_LINE.search(text):
        return lines, [None] * len(lines), lines
    pieces = _ANY_LINE.split(text)
    return lines, pieces[1::2], pieces[2::2]


@lru_cache(4096)
def number_of(printed: str | None) -> int | None:
    """Every listing has the same few, and a look-up is quicker than parsing one."""
    return int(printed) if printed else None


def seems_numbered(lines: list[str]) -> bool:
    return any(map(_LIKE_A_NUMBER.match, lines))


def renumbered(line: str, printed: str | None, shift: int) -> str:
    """`line` with `shift` added to its `printed` number, if it has one, padded as it was."""
    if printed is None:
        return line
    new = str(int(printed) + shift)
    if printed[0] in " 0":
        new = new.rjust(len(printed), printed[0])
    return new + line[len(printed) :]
