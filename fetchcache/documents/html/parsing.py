"""HTML to a tree, with none of its text left behind."""

import re
from collections import Counter
from itertools import islice
from typing import Any

from lxml import etree, html  # type: ignore[import-untyped, unused-ignore]

Element = Any  # lxml has no type annotations

BLOCK_TAGS = frozenset({
    "address", "article", "aside", "blockquote", "body", "caption", "center", "dd", "details",
    "dialog", "dir", "div", "dl", "dt", "fieldset", "figcaption", "figure", "footer", "form", "h1",
    "h2", "h3", "h4", "h5", "h6", "head", "header", "hgroup", "hr", "html", "legend", "li",
    "listing", "main", "menu", "nav", "ol", "p", "plaintext", "pre", "search", "section", "summary",
    "table", "tbody", "td", "tfoot", "th", "thead", "tr", "ul", "xmp",
})  # fmt: skip

_CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_CONTROL_BYTES = bytes({*range(32)} - {*b"\t\n\x0c\r"})
_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
# libxml2 gives up at a depth of 256, which a tag left open in each paragraph soon reaches.
# Ours is less, since the walk over the tree takes several of Python's frames for each level.
_DEEPEST, _DEEP, _SHALLOW = 100, 80, 50
_TOO_DEEP = "/*" * _DEEPEST
# In libxml2's tree, each of a tag's attributes takes time for all those before it.
_MOST_ATTRIBUTES = 256


def parse(source: str) -> Element:
    data = source.encode(errors="replace").translate(None, _CONTROL_BYTES)
    if (root := _tree_within_limits(data)) is None:
        root = etree.fromstring(data, _parser(huge_tree=True, target=_BoundedTree()))
    # What follows a stray </html> is parsed as another root, and a browser shows it.
    root.extend(list(root.itersiblings()))
    etree.strip_tags(root, "wbr")  # which would cut a word in two
    return root


def holds_blocks(element: Element) -> bool:
    return any(inner.tag in BLOCK_TAGS for inner in element.iterdescendants())


def collapsed(text: str) -> str:
    return " ".join(text.split())


def text_of(element: Element) -> str:
    return collapsed("".join(element.itertext()))


def without_controls(text: str) -> str:
    """A character reference can spell what lxml refuses to be given."""
    return _CONTROLS.sub(" ", text)


def _tree_within_limits(data: bytes) -> Element | None:
    """libxml2's own tree, which is the quickest to build, if it can hold the page."""
    if etree.fromstring(data, _parser(huge_tree=True, target=_CrowdedTagFinder())):
        return None
    parser = _parser()
    root = etree.fromstring(data, parser)
    # At one of its limits the parser stops, and returns what it has as if that were all.
    stopped = any(error.level_name == "FATAL" for error in parser.error_log)
    if root is None and not (stopped and data.strip()):
        raise ValueError("there is no HTML in it")
    return None if stopped or root.xpath(f"boolean({_TOO_DEEP})") else root


def _parser(**options: Any) -> Any:
    """A new one each time, since a parser can't be shared between threads."""
    parser = etree.HTMLParser(
        encoding="utf-8", remove_comments=True, remove_pis=True, collect_ids=False, **options
    )
    parser.set_element_class_lookup(etree.ElementDefaultClassLookup(element=html.HtmlElement))
    return parser


class _CrowdedTagFinder:
    """A parser's target that builds nothing, and says whether a tag has too many attributes."""

    _found = False

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if len(attributes) > _MOST_ATTRIBUTES:
            self._found = True

    def close(self) -> bool:
        return self._found


class _BoundedTree:
    """A parser's target that closes tags that pile up, and keeps a tag's first attributes."""

    def __init__(self) -> None:
        self._builder = etree.TreeBuilder(parser=_parser())
        self._builder.start("html", {})
        self._depth = 0  # in the source
        self._open: list[tuple[str, int]] = []  # in the tree, each with its depth in the source
        self._counts: Counter[str] = Counter()

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2]
        tag = tag if _PLAIN_NAME.fullmatch(tag) else "span"
        # Cutting at the tag that repeats spares the paragraph or table that is being read.
        repeats = self._counts[tag] >= 10 and len(self._open) >= _DEEP
        if repeats or len(self._open) >= _DEEPEST:
            while len(self._open) > _SHALLOW:
                self._close()
        self._depth += 1
        self._open.append((tag, self._depth))
        self._counts[tag] += 1
        kept = {
            name: without_controls(value)
            for name, value in islice(attributes.items(), _MOST_ATTRIBUTES)
            if _PLAIN_NAME.fullmatch(name)
        }
        self._builder.start(tag, kept)

    def end(self, tag: str) -> None:
        if self._open and self._open[-1][1] == self._depth:
            self._close()
        self._depth -= 1

    def data(self, text: str) -> None:
        self._builder.data(without_controls(text))

    def close(self) -> Element:
        while self._open:
            self._close()
        self._builder.end("html")
        return self._builder.close()

    def _close(self) -> None:
        tag = self._open.pop()[0]
        self._counts[tag] -= 1
        self._builder.end(tag)
