"""Tables of data, a row on each line, with every cell in its own column."""

import re
from collections.abc import Iterator

from fetchcache.documents.html.inline import NEVER_SHOWN, InlineWriter, is_hidden
from fetchcache.documents.html.parsing import Element, collapsed, text_of

_DIGITS = re.compile(r"\s*([0-9]{1,5})")
_IN_PLACE = NEVER_SHOWN | {"td", "th", "caption", "input"}
_ARIA_TAGS = {
    "table": "table", "grid": "table", "rowgroup": "tbody", "row": "tr", "cell": "td",
    "gridcell": "td", "columnheader": "th", "rowheader": "th",
}  # fmt: skip
_EQUATIONS = re.compile(r"(?:^|\s)(?:ltx_eqn_table|equation)(?:\s|$)")
_SPOKEN = re.compile(r"sr-only|visually-?hidden|screen-reader-text|material-icons")
_FILE = re.compile(r"\.(?:png|gif|jpe?g|svg|webp)$", re.IGNORECASE)
_WIDEST_SPAN = 1000  # as in a browser
_LONGEST_CELL = 1500
_LONGEST_NAME = 30
_LONGEST_REPEAT = 80


def adopt_aria_tables(root: Element) -> None:
    """Gives a table that is built of other elements, each with its role, the usual tags."""
    for table in root.xpath("descendant::div[@role='table' or @role='grid']"):
        for element in table.iter("div", "span"):
            element.tag = _ARIA_TAGS.get(element.get("role"), element.tag)


def holds_equations(table: Element) -> bool:
    """Such a table only aligns them, and the escape of a bar in a cell would change one."""
    return bool(_EQUATIONS.search(table.get("class", ""))) and table.find(".//table") is None


def holds_data(table: Element) -> bool:
    """False for a table that lays out a page, or whose cells can't each be one line."""
    if table.get("role") in ("presentation", "none"):
        return False
    for inner in table.iterdescendants("table", "pre", "h1", "article"):
        if inner.tag != "pre" or "\n" in "".join(inner.itertext()).strip():
            return False
    if has_header(table):
        return True
    if not table.xpath("boolean(descendant::td[following-sibling::td][1])"):
        return False
    return not table.xpath(
        "boolean(descendant::td[*][descendant::h2 or descendant::p[4]"
        " or string-length(normalize-space()) > $most][1])",
        most=_LONGEST_CELL,
    )


def has_header(table: Element) -> bool:
    return any(table.find(path) is not None for path in ("thead", "caption", "tr/th", "*/tr/th"))


def write_table(table: Element, writer: InlineWriter) -> tuple[str, str, int]:
    """The table's text, its bare words, and how many of their characters are in links."""
    grid = _Grid()
    plain, linked = [], 0
    separator = "<br>" if writer.markdown else " "
    for cells in _rows(table):
        row = []
        for cell in cells:
            writer.write_children(cell)
            lines, words, in_links = writer.take()
            if not lines and len(cell):
                writer.write_text(_name_of_icon(cell))
                lines = writer.take()[0]
            row.append((separator.join(lines).replace("|", "\\|"), cell))
            plain.append(words)
            linked += in_links
        grid.add(row)
    return grid.text(writer.markdown), " ".join(plain), linked


def _name_of_icon(cell: Element) -> str:
    """What a screen reader says of a cell that shows only a tick, a cross or a flag."""
    for inner in cell.iterdescendants():
        name = inner.get("alt") or inner.get("aria-label") or inner.get("title")
        if inner.tag == "title" or _SPOKEN.search(inner.get("class", "")):
            name = text_of(inner)
        if name and len(name) <= _LONGEST_NAME and not (_FILE.search(name) or is_hidden(inner)):
            return collapsed(name)
    return ""


def strays(parent: Element) -> Iterator[Element | str]:
    """What stands among the rows but in no cell, as all does that follows an unclosed table."""
    if (parent.text or "").strip():
        yield parent.text
    for child in parent:
        if child.tag not in _IN_PLACE:
            if child.tag == "tr" or next(child.iter("td", "th"), None) is not None:
                yield from strays(child)
            else:
                yield child
        if (child.tail or "").strip():
            yield child.tail


def _rows(table: Element) -> Iterator[list[Element]]:
    cells: list[Element] = []
    shown = True
    for element in table.iter("tr", "td", "th"):
        if element.tag == "tr":
            if cells:
                yield cells
            cells, shown = [], not is_hidden(element)
        elif shown:
            cells.append(element)
    if cells:
        yield cells


def _span(cell: Element, name: str) -> int:
    found = _DIGITS.match(cell.get(name, ""))
    return int(found[1]) if found else 1


class _Grid:
    """Lays out rows. A cell that spans rows is repeated in each, so that a row reads by itself."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._widths: list[int] = []
        self._above: dict[int, tuple[str, int]] = {}  # by column: the text, and the rows to come
        # Spans multiply, so a small page could ask for a vast grid. Each real cell earns some room.
        self._room = 100_000

    def add(self, cells: list[tuple[str, Element]]) -> None:
        row: list[str] = []
        self._room += 20 * len(cells)
        for text, cell in cells:
            self._fill_from_above(row)
            if not cell.keys() or self._room <= 0:
                row.append(text)
                continue
            spanned = [text, *[""] * (min(_span(cell, "colspan"), _WIDEST_SPAN) - 1)]
            if (rows := _span(cell, "rowspan")) != 1:
                for column, it in enumerate(spanned, len(row)):
                    repeated = it if len(it) <= _LONGEST_REPEAT else "(as above)"
                    self._above[column] = (repeated, rows - 1)  # 0 rows means to the end
            row += spanned
            self._room -= len(spanned)
        last = max(self._above, default=-1)
        while len(row) <= last and self._room > 0:
            self._fill_from_above(row)
            row += [""] * (len(row) <= last)
            self._room -= 1
        if any(row):
            self._lines.append(f"| {' | '.join(row)} |")
            self._widths.append(len(row))

    def _fill_from_above(self, row: list[str]) -> None:
        if self._room <= 0:
            self._above.clear()
        while len(row) in self._above:
            text, left = self._above.pop(len(row))
            if left != 1:
                self._above[len(row)] = (text, left - 1)
            row.append(text)
            self._room -= 1

    def text(self, markdown: bool) -> str:
        if markdown and self._lines:
            # Markdown drops the cells that are beyond the first row's last.
            width = max(self._widths)
            self._lines[0] += "  |" * (width - self._widths[0]) + "\n|" + " --- |" * width
        return "\n".join(self._lines)
