"""Puts back the lines that markers stand for."""

from fetchcache.dedup.history.listings import renumbered, split_lines
from fetchcache.dedup.history.markers import Marker, may_hold_marker, parse, unescape
from fetchcache.dedup.history.shown import Calls, Text, part_number


class Restorer:
    """Takes the shortened tool results of one history in order."""

    def __init__(self) -> None:
        self._calls = Calls()
        self._texts: dict[tuple[int, int | None], Text] = {}
        self._result = 0

    def __call__(self, tool: str, arguments: object, texts: list[str]) -> list[str]:
        self._result = self._calls.add(tool, arguments)
        for at, text in enumerate(texts):
            part = part_number(at, texts)
            lines, printed, _ = split_lines(text)
            self._texts[self._result, part] = Text(self._result, part, lines, printed)
        return [self._restored(text) if may_hold_marker(text) else text for text in texts]

    def _restored(self, text: str) -> str:
        lines = []
        for line in text.split("\n"):
            try:
                marker = parse(line)
                lines += [line] if marker is None else self._omitted(marker)
            except ValueError as error:
                raise ValueError(
                    f"can't follow a marker in tool result {self._result + 1}: {error}. Pass"
                    " restore_history what dedupe_history returned, with nothing trimmed."
                ) from None
        return unescape("\n".join(lines))

    def _omitted(self, marker: Marker) -> list[str]:
        source = self._texts.get((self._result - marker.back, marker.part))
        if source is None or marker.call not in self._calls.labels(source.result):
            raise ValueError("the result that it names isn't there")
        lines = source.lines
        if marker.span is not None:
            first, last = marker.span.first, marker.span.last
            start = first - 1 if marker.span.ordinal else source.place_of(first)
            if start is None or not 0 <= start <= start + last - first < len(lines):
                raise ValueError("the lines that it names aren't there")
            lines = lines[start : start + last - first + 1]
            if marker.now is not None:
                shift = marker.now - (source.numbers[start] or 0)
                return [
                    renumbered(line, source.printed[at], shift)
                    for at, line in enumerate(lines, start)
                ]
        return split_lines("\n".join(lines))[2] if marker.bare else lines
