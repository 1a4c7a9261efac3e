"""The tool results so far, as the model sees them. Markers are written and read against these."""

from functools import cached_property

from fetchcache.dedup.history.labels import Labels, labels_of
from fetchcache.dedup.history.listings import number_of, seems_numbered


class Text:
    """One text of a result, with its markers in place."""

    def __init__(
        self, result: int, part: int | None, lines: list[str], printed: list[str | None]
    ) -> None:
        self.result = result
        self.part = part
        self.lines = lines
        self.printed = printed  # each line's number, with its padding
        self.has_numbers = any(printed)

    @cached_property
    def seems_numbered(self) -> bool:
        """Whether a reader might take "line 12" for another line than the twelfth."""
        return self.has_numbers or seems_numbered(self.lines)

    @cached_property
    def numbers(self) -> list[int | None]:
        """The number printed on each line."""
        return list(map(number_of, self.printed))

    @cached_property
    def _places(self) -> dict[int | None, int | None]:
        places: dict[int | None, int | None] = {}
        for place, number in enumerate(self.numbers):
            places[number] = None if number in places else place
        return places

    def place_of(self, number: int) -> int | None:
        """The index of the line printed with `number`, unless several or none are. In a text
        with no printed numbers, lines count from 1."""
        return self._places.get(number) if self.has_numbers else number - 1


class Calls:
    """The call behind each result. Few are ever named in a marker, so labels are made late."""

    def __init__(self) -> None:
        self._calls: list[tuple[str, object]] = []
        self._labels: dict[int, Labels] = {}

    def add(self, tool: str, arguments: object) -> int:
        """Returns the index of the call's result."""
        self._calls.append((tool, arguments))
        return len(self._calls) - 1

    def labels(self, result: int) -> Labels:
        if result not in self._labels:
            self._labels[result] = labels_of(*self._calls[result])
        return self._labels[result]


def part_number(index: int, texts: list[str]) -> int | None:
    return index + 1 if len(texts) > 1 else None
