"""What a page states about itself, in its meta tags and its JSON-LD."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from fetchcache.documents.html.parsing import Element, collapsed

# Other things that a page's JSON-LD describes have titles and dates of their own.
_OWN_PARTS = ("@graph", "mainEntity", "mainEntityOfPage")
_NOT_THE_PAGE = frozenset({
    "WebSite", "Organization", "NewsMediaOrganization", "Person", "ImageObject", "Comment",
    "BreadcrumbList", "ItemList", "ListItem", "Event", "Product", "Answer", "Periodical",
})  # fmt: skip
_EMBEDDED = frozenset({"VideoObject", "AudioObject", "Review"})
_MANUAL_TOOL = re.compile(
    r"asciidoc|docbook|docutils|doxygen|gtk-doc|javadoc|latex|makeinfo|mediawiki|mkdocs|pandoc"
    r"|rustdoc|sphinx|tex4ht|texi2|hevea",
    re.IGNORECASE,
)
_THREAD_TYPE = re.compile(r"\b(?:DiscussionForumPosting|QAPage)\b")
_THREAD_URL = re.compile(
    r"[^?#]*/(?:forums?[./]|(?:threads?|comments|discussions?)/|(?:questions|issues|pull)/\d"
    r"|(?:viewtopic|showthread)\.|news\.ycombinator\.com/item)"
)


class Statements:
    """`meta` has the first content that is given for each name, which is in lower case."""

    def __init__(self, root: Element, url: str) -> None:
        self.meta: dict[str, str] = {}
        for tag in root.iter("meta"):
            if content := collapsed(tag.get("content", "")):
                for name in (tag.get("property"), tag.get("name"), tag.get("http-equiv")):
                    self.meta.setdefault((name or "").strip().lower(), content)
        self._scripts = [
            script.text
            for script in root.iter("script")
            if script.text and "ld+json" in script.get("type", "").lower()
        ]
        types = [*self._scripts, *root.xpath("descendant::*/@itemtype")]
        self.is_thread = bool(_THREAD_URL.match(url)) or any(map(_THREAD_TYPE.search, types))

    def named(self, names: tuple[str, ...]) -> Iterator[str]:
        return (self.meta[name] for name in names if name in self.meta)

    def linked(self, name: str) -> list[str]:
        """The values of a property of the work itself, or failing that of the page around it."""
        for things in self._things:
            if values := [it[name] for it in things if isinstance(it.get(name), str) and it[name]]:
                return values
        return []

    @property
    def is_article(self) -> bool:
        """Whether the page calls itself a news story or a post."""
        said = self.meta.get("og:type", "").lower().endswith("article")
        return said or "article:published_time" in self.meta or bool(self.linked("datePublished"))

    @property
    def is_generated(self) -> bool:
        """Whether a tool for manuals and papers wrote the page."""
        return bool(_MANUAL_TOOL.search(self.meta.get("generator", "")))

    @property
    def unparsed(self) -> list[str]:
        """The JSON-LD that isn't valid JSON, as much of it is not."""
        return [text for text, value in self._parsed if value is None]

    @cached_property
    def _parsed(self) -> list[tuple[str, Any]]:
        return [(text, _json(text)) for text in self._scripts]

    @cached_property
    def _things(self) -> tuple[list[dict[str, Any]], ...]:
        works, pages, embedded = [], [], []
        pending = [value for _, value in self._parsed]
        for thing in pending:
            if isinstance(thing, list):
                pending += thing
            elif isinstance(thing, dict):
                pending += [thing[part] for part in _OWN_PARTS if part in thing]
                kind = thing.get("@type")
                kind = str(kind[0] if isinstance(kind, list) and kind else kind)
                if kind in _EMBEDDED:
                    embedded.append(thing)
                elif kind.endswith("Page"):
                    pages.append(thing)
                elif kind not in _NOT_THE_PAGE:
                    works.append(thing)
        # A video is the page's subject only if the page says that it is a video's page.
        is_video = self.meta.get("og:type", "").startswith("video")
        return works, pages, embedded if is_video else []


def _json(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text, strict=False)
    return None
