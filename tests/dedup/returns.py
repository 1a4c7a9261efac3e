"""Return types that MCP servers validate, each with a value."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, Field

from fetchcache import deduped

TEXT = "the text " * 20


class Page(BaseModel):
    text: str


@dataclass
class Note:
    text: str


RETURNS = [
    (str, TEXT),
    (Any, {"text": TEXT}),
    (Page, Page(text=TEXT)),
    ("Page", Page(text=TEXT)),
    (Page | None, Page(text=TEXT)),
    (Annotated[Page, Field(description="A page.")], Page(text=TEXT)),
    (Note, Note(TEXT)),
    (list[Page], [Page(text=TEXT)]),
    (list[str], [TEXT]),
    (list, [TEXT]),
    (dict[str, str], {"text": TEXT}),
    (dict, {"text": TEXT}),
]


def returning(declared, value, **options):
    async def tool():
        return value

    tool.__annotations__ = {"return": declared}
    return deduped("tool", **options)(tool)
