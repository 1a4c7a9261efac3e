"""Code blocks: which elements are one, and their lines exactly as a browser shows them."""

import re
from functools import lru_cache
from itertools import islice

from fetchcache.documents.html.inline import is_hidden
from fetchcache.documents.html.notation import around
from fetchcache.documents.html.parsing import Element, text_of

CODE_TAGS = frozenset({"pre", "xmp", "listing", "plaintext"})

_CODE_CLASS = re.compile(
    r"(?:^|\s)(?:code|code-?block|w3-code|source-?code|(?:syntax|code)?-?highlight(?:er|table)?"
    r"|(?:codehilite|rouge-|ln|diff-)table|programlisting|ltx_listing|cm-content|fragment)(?:\s|$)",
    re.IGNORECASE,
)
_PREFORMATTED = re.compile(r"white-space\s*:\s*pre(?!-)|pre-wrap.*monospace|monospace.*pre-wrap")
_GUTTER = re.compile(
    r"(?:^|\s)(?:linenos?|linenodiv|line-?numbers?|line-numbers-rows|ln|lnt|gutter|rouge-gutter"
    r"|source-?line-?no|src-line-numbers|blob-num|lntd|hljs-ln-numbers|react-syntax-highlighter-line-number|ltx_tag_listingline)(?:\s|$)",
    re.IGNORECASE,
)
_UNSELECTABLE = re.compile(r"user-select\s*:\s*none")
_BLOCK = re.compile(r"display\s*:\s*block")
_NUMBERS = re.compile(r"[\d\s.:]*")
_LINE = re.compile(r"(?:^|\s)(?:code-|token-|ec-)?line(?:\s|$)")
_LINE_TAGS = frozenset({"div", "p", "tr", "li", "pre"})
_LANGUAGE = re.compile(r"(?:^|\s)(?:language-|lang-|highlight-(?:source-)?|brush:\s*)([\w+#-]+)")
_NO_LANGUAGE = ("default", "none", "text", "plaintext")


@lru_cache(4096)
def _is_code_class(names: str) -> bool:
    return bool(_CODE_CLASS.search(names))


def is_code_container(element: Element) -> bool:
    """Whether a `div` or a `table` is laid out as code."""
    if not (
        _is_code_class(element.get("class", "")) or _PREFORMATTED.search(element.get("style", ""))
    ):
        return False
    if next(element.iter("p", "h1", "h2", "h3", "h4", "ul"), None) is not None:
        return False
    if element.tag == "table":  # "highlight" may as well be a table of data's
        cells = (it.get("class", "") for it in islice(element.iter("td"), 2))
        return "split" not in element.get("class", "") and "gutter" in map(_role, cells)
    if element.find(".//th") is not None:
        return False
    if element.find(".//pre") is not None:  # a wrapper leaves the job to it
        return False
    if element.get("class") in ("highlight", "fragment") and element.find("div") is None:
        return False  # a pull quote, or part of a slide
    return "\n" in code_of(element)


def is_code_of_several_lines(code: Element) -> bool:
    """Whether a `code` element outside a `pre` stands as a block."""
    if len(code) and code.find(".//br") is not None:
        return True
    if code.getprevious() is not None or code.getnext() is not None:
        return False
    alone = not f"{code.getparent().text or ''}{code.tail or ''}".strip()
    return alone and "\n" in "".join(code.itertext()).strip()


def code_of(element: Element) -> str:
    if _is_left_out(element, _role(element.get("class", ""))) and element.getnext() is not None:
        return ""  # the line numbers of the block beside it
    parts = [_shown(element.text, element.tag)]
    _collect(element, parts)
    code = "".join(parts).replace("\xa0", " ").rstrip()
    indent = code[: len(code) - len(code.lstrip())]
    return code[indent.rfind("\n") + 1 :]


def language_of(element: Element) -> str:
    nearby = [*element[:1], element]
    nearby += islice(element.iterancestors(), 2)
    for holder in nearby:
        if found := _LANGUAGE.search(holder.get("class", "")):
            return "" if found[1] in _NO_LANGUAGE else found[1]
    return ""


@lru_cache(4096)
def _role(names: str) -> str:
    if "twoslash-popup" in names:
        return "unseen"
    return "gutter" if _GUTTER.search(names) else "line" if _LINE.search(names) else ""


def _role_of(element: Element) -> str:
    """Some highlighters write styles or attributes in place of classes."""
    role = ""
    for name, value in element.items():
        if name == "class":
            role = _role(value) or role
        elif name == "data-nosnippet" or (name == "style" and _UNSELECTABLE.search(value)):
            return "gutter" if text_of(element) else role
        elif name in ("style", "hidden") and is_hidden(element) and text_of(element):
            return "unseen"
        elif name == "data-line" or (name == "style" and _BLOCK.search(value)):
            role = role or "line"
    return role


def _shown(text: str | None, within: str) -> str:
    """The spaces between a table's cells are the markup's own."""
    return "" if not text or (within in ("table", "tbody", "tr") and text.isspace()) else text


def _is_left_out(element: Element, role: str) -> bool:
    is_numbers = role == "gutter" and _NUMBERS.fullmatch("".join(element.itertext()))
    return role == "unseen" or bool(is_numbers)


def _collect(element: Element, parts: list[str]) -> None:
    for child in element:
        tag, role = child.tag, _role_of(child)
        tail = child.tail
        if tag == "br":
            parts.append("\n")
        elif tag in ("button", "script", "style", "svg") or _is_left_out(child, role):
            pass
        elif tag in ("del", "s") and (text := "".join(child.itertext())).strip():
            parts.append(around(text, "~~", "~~"))
        elif tag in ("sup", "sub") and (text := "".join(child.itertext()).strip()):
            parts.append(f"{'^' if tag == 'sup' else '_'}{{{text}}}")
        elif tag in _LINE_TAGS or role == "line":
            _collect_line(child, parts)
            if tail and tag in _LINE_TAGS and element.tag not in ("pre", "code"):
                tail = tail.lstrip()  # the markup's own indentation
            tail = tail and tail.removeprefix("\n")
        else:
            if sign := child.get("data-code-marker"):  # of a line in a diff, which a style shows
                parts.append(sign)
            if text := _shown(child.text, tag):
                parts.append(text)
            if len(child):
                _collect(child, parts)
        if tail := _shown(tail, element.tag):
            parts.append(tail)


def _collect_line(line: Element, parts: list[str]) -> None:
    if line.tag == "tr" and line.find("td") is None:  # a file's name, or the columns' headings
        return
    if parts and not parts[-1].strip(" \t"):
        parts.pop()
    if parts and not parts[-1].endswith("\n"):
        parts.append("\n")
    before = len(parts)
    if text := _shown(line.text, line.tag):
        parts.append(text)
    _collect(line, parts)
    if len(parts) == before or not parts[-1].endswith("\n"):
        parts.append("\n")
