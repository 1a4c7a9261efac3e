"""What the reader of each type of body returns."""

from datetime import datetime
from typing import Literal, NamedTuple

Format = Literal["text", "markdown"]
Span = tuple[int, int]


class Content(NamedTuple):
    """The parts of a `Document` that come from the body. Offsets are into `text`."""

    text: str
    title: str | None = None
    published_at: datetime | None = None
    section_starts: tuple[int, ...] = ()
    unbroken_spans: tuple[Span, ...] = ()
