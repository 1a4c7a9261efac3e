"""Writes the text of one paragraph or cell, with the marks that carry its meaning."""

import re
from functools import lru_cache
from itertools import islice

from fetchcache.documents.html import notation
from fetchcache.documents.html.formulas import FORMULA
from fetchcache.documents.html.parsing import BLOCK_TAGS, Element, collapsed, holds_blocks, text_of

NEVER_SHOWN = frozenset({
    "script", "style", "template", "title", "meta", "link", "svg", "iframe", "select", "datalist",
    "canvas", "audio", "video", "noembed", "noframes", "rp", "map",
})  # fmt: skip
_CONTROLS = frozenset({"button", "noscript", "object", "textarea"})
_UNSEEN_CLASS = re.compile(
    r"(?:^|\s)(?:sr-only|visually-?hidden|screen-reader-text|headerlink|hash-link|mw-editsection"
    r"|mw-jump-link|MathJax_Preview|anchor-link|doc-anchor|material-icons)(?:\s|$)"
)
# What a screen reader is told in place of layout, such as the bar of a fraction.
_LAYOUT_SIGN = re.compile(r"\s*[+/⁄]?\s*")
_STRUCK_STYLE = re.compile(r"text-decoration[^;]*line-through", re.IGNORECASE)
_UNSEEN_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_SCRIPT_STYLE = re.compile(r"vertical-align\s*:\s*(sup|sub)", re.IGNORECASE)
_SCRIPT_CLASS = re.compile(r"(?:^|\s)(?:(sup)|(sup|sub)(?:er)?script)(?:\s|$)", re.IGNORECASE)
_CODE = frozenset({"code", "kbd", "samp", "tt"})
_STRUCK = frozenset({"del", "s", "strike"})
_EMPHASIS = {"b": "**", "strong": "**", "i": "*", "em": "*"}
_FIXED_MARKS = {"q": ("“", "”"), "rt": ("(", ")")} | dict.fromkeys(_STRUCK, ("~~", "~~"))
_MARKED_IN_TEXT = frozenset({"sup", "sub", "a", *_FIXED_MARKS})
_MARKED_IN_MARKDOWN = _MARKED_IN_TEXT | _CODE | {*_EMPHASIS}
_PERMALINK_SIGNS = ("¶", "#", "§", "🔗", "\u200b")


def is_hidden(element: Element) -> bool:
    style = element.get("style")
    return element.get("hidden") not in (None, "until-found") or bool(
        style and _UNSEEN_STYLE.search(style)
    )


@lru_cache(4096)
def _tag_for_class(names: str) -> str | None:
    if _UNSEEN_CLASS.search(names):
        return "noscript"
    found = _SCRIPT_CLASS.search(names)
    return found and (found[1] or found[2]).lower()


def _acts_as(element: Element, tag: str) -> str:
    """The tag whose meaning the element's attributes give it. `noscript` stands for unseen."""
    for name, value in element.items():
        if name == "class":
            named = _tag_for_class(value)
            if named and (len(element) or not _LAYOUT_SIGN.fullmatch(element.text or "?")):
                tag = named
        elif name in ("style", "hidden"):
            if is_hidden(element):
                return "noscript"
            if found := _SCRIPT_STYLE.search(value):
                tag = found[1].lower()
            elif tag != "a" and _STRUCK_STYLE.search(value):
                tag = "s"
    return tag


def _is_a_heading(control: Element) -> bool:
    """Such a button unfolds a section, or the answer to its question."""
    is_question = control.tag == "button" and control.get("aria-expanded") is not None
    return control.getparent().tag in ("h2", "h3", "h4", "dt", "th") or (
        is_question and text_of(control).endswith("?")
    )


def _was_left_open(link: Element) -> bool:
    """Such a link holds what follows it, which is no menu for that."""
    return next(islice(link.iter("p", "br"), 3, None), None) is not None


class InlineWriter:
    """Gathers text until `take` is called. Any block inside it merely starts a new line."""

    def __init__(self, markdown: bool, base_url: str) -> None:
        self.markdown = markdown
        self._base_url = base_url
        self._marked = _MARKED_IN_MARKDOWN if markdown else _MARKED_IN_TEXT
        self._escaping = markdown
        self._parts: list[str] = []
        self._plain: list[str] = []
        self._linked = 0
        self._open: set[str] = set()
        self._urls: dict[str, str | None] = {}

    def take(self) -> tuple[list[str], str, int]:
        """The lines so far, their bare text, and how many of its characters are in links."""
        taken = notation.finished("".join(self._parts)), "".join(self._plain), self._linked
        self._parts, self._plain, self._linked = [], [], 0
        return taken

    def write_text(self, text: str) -> None:
        self._plain.append(text)
        self._parts.append(notation.escaped(text) if self._escaping else text)
        if "a" in self._open:
            self._linked += len(text.strip())

    def write_children(self, element: Element) -> None:
        if text := element.text:
            self.write_text(text)
        for child in element:
            self.write_element(child)
            if text := child.tail:
                self.write_text(text)

    def write_element(self, element: Element) -> None:
        tag = element.tag
        if tag in BLOCK_TAGS:
            self.write_block(element, tag)
        elif tag not in NEVER_SHOWN:
            self.write_inline(element, tag)

    def write_block(self, element: Element, tag: str) -> None:
        # A cell that was left open holds the cells after it, which are written in their turn.
        if tag not in ("tr", "td", "th") and not is_hidden(element):
            self._parts.append(notation.LINE_BREAK)
            self.write_children(element)
            self._parts.append(notation.LINE_BREAK)

    def write_inline(self, element: Element, tag: str) -> None:
        tag = _acts_as(element, tag)
        if tag in self._marked and (tag not in self._open or tag in ("sup", "sub")):
            self._write_marked(element, tag)
        elif tag == "br":
            self._parts.append(notation.LINE_BREAK)
            self.write_children(element)
        elif tag == "input":
            if element.get("type") == "checkbox" and element.get("disabled") is not None:
                self._parts.append("[ ] " if element.get("checked") is None else "[x] ")
        elif tag == "label":  # those of a set of tabs have no space between them
            self.write_children(element)
            self._parts.append(" " * (not element.tail))
        elif tag == "img":
            self._write_image(element)
        elif tag == FORMULA:
            self._parts.append(element.text)
            self._plain.append(element.text)
        elif tag not in _CONTROLS or _is_a_heading(element):
            if tag != "noscript":
                self.write_children(element)
        elif holds_blocks(element):
            self.write_block(element, "noscript" if tag == "noscript" else "form")

    def url_of(self, reference: str | None) -> str | None:
        """Where a link leads, if this format shows it. One within the page leads nowhere new."""
        if not self.markdown or not reference or reference.startswith("#"):
            return None
        if reference not in self._urls:
            self._urls[reference] = notation.absolute(self._base_url, reference)
        return self._urls[reference]

    def _write_marked(self, element: Element, tag: str) -> None:
        href = element.get("href") if tag == "a" else ""
        if href is None or (href and len(element) and _was_left_open(element)):
            return self.write_children(element)
        if href.startswith("#") and element.text in _PERMALINK_SIGNS:
            return None
        parts, start, escaping = self._parts, len(self._parts), self._escaping
        self._escaping = escaping and (tag not in _CODE or element.find(".//a") is not None)
        is_code = escaping and not self._escaping
        self._open.add(tag)
        self.write_children(element)
        self._open.discard(tag)
        self._escaping = escaping
        if parts is self._parts:  # or else a block inside has ended the paragraph
            text = "".join(parts[start:])
            before = parts[start - 1][-1:] if start else ""
            marked = notation.code_span(text) if is_code else self._mark(text, tag, before, element)
            if before == "!" and marked.startswith("[") and self.markdown:  # or it is a picture
                parts[start - 1] = parts[start - 1][:-1] + "\\!"
            parts[start:] = [marked]
        return None

    def _mark(self, text: str, tag: str, before: str, element: Element) -> str:
        if tag == "a":
            url = self.url_of(element.get("href"))
            if url and not text.strip():  # an icon, which may be all that leads to the PDF
                text += notation.escaped(element.get("aria-label") or element.get("title") or "")
            return notation.link(text, url) if url else text
        if tag in ("sup", "sub"):
            sign = "^" if tag == "sup" else "_"
            return notation.script(text, sign, before.isdigit(), self._escaping)
        if tag in _FIXED_MARKS:
            return notation.around(text, *_FIXED_MARKS[tag])
        words = text.strip()
        # Next to punctuation or other marks, Markdown may show the asterisks themselves.
        opens = words[:1].isalnum() or not before.strip()
        closes = words[-1:].isalnum() or (element.tail or "x")[0].isspace()
        if tag in _EMPHASIS and self._escaping and opens and closes and before != "*":
            return notation.around(text, _EMPHASIS[tag], _EMPHASIS[tag])
        return text

    def _write_image(self, image: Element) -> None:
        if not (words := collapsed(image.get("alt", ""))):
            return
        if len(words) <= 2 and not words.isascii():  # an emoji or a symbol, drawn as a picture
            self.write_text(words)
        elif url := self.url_of(image.get("data-src") or image.get("src")):
            self._parts.append(f"!{notation.link(notation.escaped(words), url)}")
