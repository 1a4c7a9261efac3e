"""Some tools leave to styles or scripts what others say with tags. This adds the tags."""

import re

from fetchcache.documents.html.parsing import Element, text_of, without_controls

_TABLE_TAGS = {"ltx_tabular": "table", "ltx_tr": "tr", "ltx_td": "td"}
_SPAN = re.compile(r"ltx_(colspan|rowspan)_(\d+)")
_ONE_FACTOR = re.compile(r"[\d.,]+|[^\W\d_]+|\([^()]*\)")
_KEEPS_BREAKS = (
    "contains(@style, 'pre-wrap') or contains(@style, 'pre-line')"
    " or contains(@class, 'whitespace-pre-')"
)
# In one step, since libxml2 takes quadratic time to merge the results of several.
_TEXT_WITH_BREAKS = (
    f"descendant::text()[contains(., '\n')][ancestor::*[{_KEEPS_BREAKS}]]"
    "[not(ancestor::pre or ancestor::code or ancestor::script or ancestor::textarea)]"
)


def adopt_dialects(root: Element, source: str) -> None:
    if "ltx_" in source:
        _adopt_latexml(root)
    if "mw-parser-output" in source:
        _adopt_mediawiki(root)
    if 'hidden id="S:' in source:
        _adopt_react(root)
    if "pre-wrap" in source or "pre-line" in source:
        _adopt_line_breaks(root)
    for area in root.iter("textarea"):
        if area.get("readonly") is not None and "\n" in (area.text or "").strip():
            area.tag = "pre"  # it is there to be copied, and not to be filled in


def _kind(element: Element) -> str:
    return str(element.get("class", "")).partition(" ")[0]


def _adopt_latexml(root: Element) -> None:
    for span in list(root.iter("span")):
        if (kind := _kind(span)) in _TABLE_TAGS:
            span.tag = _TABLE_TAGS[kind]
            span.attrib.update(_SPAN.findall(span.get("class")))
        elif kind == "ltx_note":  # a footnote stands in its sentence, with its mark three times
            for inner in span.iterdescendants():
                if _kind(inner) in ("ltx_note_mark", "ltx_tag"):
                    inner.set("hidden", "")
            _enclose(span, " (note: ", ")")
        elif kind == "ltx_tag" and span.text == "•":
            span.set("hidden", "")
    # LaTeX breaks a cell's line by putting a table of one column in it.
    for table in root.xpath("descendant::table[ancestor::td or ancestor::th]"):
        if _kind(table) == "ltx_tabular" and all(len(row) == 1 for row in table.iter("tr")):
            for element in list(table.iter("table", "tbody", "tr", "td")):
                element.tag = "div"


def _adopt_mediawiki(root: Element) -> None:
    for span in list(root.iter("span")):
        kind = _kind(span)
        if kind in ("num", "den") and not _ONE_FACTOR.fullmatch(text_of(span)):
            _enclose(span, "(", ")")
        elif kind == "template-chem2-su" and len(span) == 2:
            span[0].tag, span[1].tag = "sup", "sub"
        elif len(span) == 3 and [it.tag for it in span] == ["sup", "br", "sub"]:
            span[1].tag = "span"  # it only stacks the one over the other


def _adopt_react(root: Element) -> None:
    """React sends the slow parts of a page last, hidden, and a script moves each to its place."""
    places = {it.get("id"): it for it in root.iter("template")}
    for part in root.xpath("descendant::div[@hidden][starts-with(@id, 'S:')]"):
        number = part.get("id").removeprefix("S:")
        place = places.get(f"B:{number}", places.get(f"P:{number}"))
        if place is not None and part not in place.iterancestors():
            part.attrib.clear()
            place.addprevious(part)


def _adopt_line_breaks(root: Element) -> None:
    """Posts and chats keep their authors' line breaks by a style."""
    for text in root.xpath(_TEXT_WITH_BREAKS):
        first, *others = without_controls(text).split("\n")
        holder = text.getparent()
        setattr(holder, "tail" if text.is_tail else "text", first)
        for line in reversed(others):
            line_break = holder.makeelement("br")
            line_break.tail = line
            holder.addnext(line_break) if text.is_tail else holder.insert(0, line_break)


def _enclose(element: Element, before: str, after: str) -> None:
    # In elements of their own, since lxml refuses to set some of the text that it has parsed.
    first, last = element.makeelement("span"), element.makeelement("span")
    first.text, last.text = before, after
    element.addprevious(first)
    element.append(last)
