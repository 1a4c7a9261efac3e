"""Cuts a text into pages that fit a budget of tokens, at the places that do the least harm."""

import re
from bisect import bisect_right
from collections.abc import Sequence

from fetchcache.dedup.tokens import count_tokens
from fetchcache.documents.content import Span

_FENCE_OR_HEADING = re.compile(r"(?m)^ {0,3}(?:(`{3,}|~{3,})(.*)|#{1,6} )")
_SEPARATORS = ("\n\n", "\r\n\r\n", "\n", ". ", "。", " ")


def markdown_outline(text: str) -> tuple[tuple[int, ...], tuple[Span, ...]]:
    """Where the headings start, and where the fenced code lies."""
    headings, code = [], []
    opening = None
    for line in _FENCE_OR_HEADING.finditer(text):
        if opening is None and line[1]:
            opening = None if "`" in line[2] else line
        elif opening is None:
            headings.append(line.start())
        elif line[1] and line[1].startswith(opening[1]) and not line[2].strip():
            code.append((opening.start(), line.end()))
            opening = None
    return tuple(headings), tuple(code)


def split_pages(
    text: str, max_tokens: int, sections: Sequence[int], unbroken: Sequence[Span]
) -> list[str]:
    if not isinstance(max_tokens, int) or isinstance(max_tokens, bool):
        raise TypeError(f"max_tokens must be a whole number, not {type(max_tokens).__name__}")
    if max_tokens < 1:
        raise ValueError(f"max_tokens must be at least 1, not {max_tokens}")
    pages, start = [], 0
    while (limit := _reach(text, start, max_tokens)) < len(text):
        end = _Cutter(text, max_tokens, sections, unbroken).best(start, limit)
        pages.append(text[start:end])
        start = end
    return [*pages, text[start:]]


def _reach(text: str, start: int, max_tokens: int) -> int:
    """The furthest that a page from `start` can go. A token is one to four characters."""
    most = text[start : start + 4 * max_tokens]
    if count_tokens(most) <= max_tokens:
        return start + len(most)
    lengths = range(1, len(most))
    return start + bisect_right(lengths, max_tokens, key=lambda n: count_tokens(most[:n]))


class _Cutter:
    """Chooses where one page ends."""

    def __init__(
        self, text: str, max_tokens: int, sections: Sequence[int], unbroken: Sequence[Span]
    ) -> None:
        self._text = text
        self._max_tokens = max_tokens
        self._sections = sections
        self._unbroken = unbroken

    def best(self, start: int, limit: int) -> int:
        # A better kind of place is worth a shorter page, but not a nearly empty one.
        least = start + (limit - start) // 4
        index = bisect_right(self._sections, limit)
        if index and self._sections[index - 1] > least:
            return self._sections[index - 1]
        if span := self._span_around(limit):
            if span[0] > start and (span[0] > least or self._fits(span[0], span[1])):
                return span[0]
            return self._last_separator(max(start, span[0]), least, limit, in_span=True)
        return self._last_separator(start, least, limit, in_span=False)

    def _last_separator(self, start: int, least: int, limit: int, in_span: bool) -> int:
        # The middle of a line is worse than a short page, unless that line can fit on none.
        for separator in _SEPARATORS:
            floor = start if separator == "\n" and self._line_fits(start, limit) else least
            end = limit
            while (found := self._text.rfind(separator, floor, end)) >= 0:
                cut = found + len(separator)
                if in_span or not (span := self._span_around(cut)):
                    return cut
                end = span[0]
        span = None if in_span else self._span_around(least)
        return span[1] if span else limit

    def _line_fits(self, start: int, within: int) -> bool:
        begins = max(start, self._text.rfind("\n", start, within) + 1)
        ends = self._text.find("\n", within, begins + 4 * self._max_tokens)
        return self._fits(begins, len(self._text) if ends < 0 else ends + 1)

    def _fits(self, start: int, end: int) -> bool:
        return _reach(self._text, start, self._max_tokens) >= end

    def _span_around(self, offset: int) -> Span | None:
        index = bisect_right(self._unbroken, (offset, 0))
        span = self._unbroken[index - 1] if index else None
        return span if span and offset < span[1] else None
