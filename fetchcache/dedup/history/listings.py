"""Line numbers as tools print them: `cat -n`, `grep -n` and the file viewers of agents."""

import re

_NUMBER = r"( {0,12}+[0-9]{1,9}+)(?:\t|→| ?[|│]|[:.] ?|-| |(?=\r?$))"
_AT_START = re.compile(_NUMBER)
_AFTER_NEWLINE = re.compile(f"\n{_NUMBER}", re.MULTILINE)
_EACH_LINE = re.compile(f"\n(?:{_NUMBER})?", re.MULTILINE)
# What a reader may take for a line number besides: `a.py:12:`, `L12`, `Line 12`, `[12]`, `> 12`.
_LIKE_A_NUMBER = re.compile(
    r"[^:]{1,300}+:\d+[:-]|\S{1,300}-\d+-|\W{0,16}(?:[Ll]|[Ll]ine )?\d", re.ASCII
)


def unnumbered(text: str) -> list[str]:
    """The lines of `text` without their printed numbers, which an edit further up would change."""
    return _AFTER_NEWLINE.sub("\n", f"\n{text}").split("\n")[1:]


def has_numbers(lines: list[str]) -> bool:
    return _AFTER_NEWLINE.search("\n".join(["", *lines])) is not None


def seems_numbered(lines: list[str]) -> bool:
    return any(map(_LIKE_A_NUMBER.match, lines))


def number_of(line: str) -> int | None:
    found = _AT_START.match(line)
    return int(found[1]) if found else None


def numbers_of(lines: list[str]) -> list[int | None]:
    """As `number_of` for each line, in one search."""
    return [int(it) if it else None for it in _EACH_LINE.findall("\n".join(["", *lines]))]


def renumbered(line: str, shift: int) -> str | None:
    """`line` with `shift` added to its number, padded as it was. None if it has no number."""
    found = _AT_START.match(line)
    if found is None:
        return None
    old = found[1]
    new = str(int(old) + shift)
    if old[0] in " 0":
        new = new.rjust(len(old), old[0])
    return new + line[len(old) :]
