"""A page as a flat list of blocks, each written out, and the elements that they stand in."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from fetchcache.documents.html import code, notation, tables
from fetchcache.documents.html.inline import InlineWriter
from fetchcache.documents.html.numbering import Numbering
from fetchcache.documents.html.parsing import Element, text_of

Kind = Literal["text", "heading", "item", "code", "table"]

_HEADINGS = {f"h{level}": level for level in range(1, 7)}
_LISTS = frozenset({"ul", "ol", "menu", "dir"})
_ROW_GROUPS = ("thead", "tbody", "tfoot")
_DEEPEST_INDENT = 12


@dataclass(slots=True)
class Block:
    """A paragraph, heading, list item, code block or table."""

    kind: Kind
    text: str
    plain: str  # without marks or spaces, and so the same in each format
    linked: int  # how many of its characters are in links


class Region(NamedTuple):
    """An element, and the range of the blocks that it holds."""

    element: Element
    tag: str
    start: int
    end: int


@dataclass(slots=True)
class _Margin:
    """What an open list item or quotation puts before its first line, and before the rest."""

    first: str
    rest: str


class BlockWriter(InlineWriter):
    """Walks a tree once. `regions` lists each element after those inside it."""

    def __init__(self, markdown: bool, base_url: str) -> None:
        super().__init__(markdown, base_url)
        self.blocks: list[Block] = []
        self.regions: list[Region] = []
        self._cells = InlineWriter(markdown, base_url)
        self._margins: list[_Margin] = []
        self._lists: list[Numbering] = []  # those that are open
        self._level = 0
        self._card: str | None = None

    def write_block(self, element: Element, tag: str) -> None:
        self._end_paragraph()
        start, level = len(self.blocks), self._level
        if tag != "div":
            self._level = _HEADINGS.get(tag, 0)
        if tag in code.CODE_TAGS or (tag in ("div", "table") and code.is_code_container(element)):
            for name in element.xpath("*/th | */*/th") if tag == "table" else ():
                self.write_block(name, "th")
            self._write_code(element)
        elif tag == "table":
            self._write_table(element)
        elif tag in _LISTS:
            self._lists.append(Numbering(element))
            self.write_children(element)
            self._lists.pop()
        elif tag == "li":
            self._write_within(element, self._item_margin(element))
        elif tag == "blockquote" and self.markdown:
            self._write_within(element, _Margin("> ", "> "))
        else:
            self.write_children(element)
        self._end_paragraph()
        self._level = level
        if len(self.blocks) > start:
            self.regions.append(Region(element, tag, start, len(self.blocks)))

    def write_inline(self, element: Element, tag: str) -> None:
        if tag == "code" and code.is_code_of_several_lines(element):
            self.write_block(element, "pre")
        elif tag == "a" and self.markdown and len(element):
            # A link around whole blocks is written on the first of them.
            self._card = self.url_of(element.get("href"))
            super().write_inline(element, tag)
            self._card = None
        else:
            super().write_inline(element, tag)

    def _end_paragraph(self) -> None:
        if not self._parts:
            return
        lines, plain, linked = self.take()
        if not lines:
            return
        if self._card and linked and "](" not in lines[-1]:
            lines[-1], self._card = notation.link(lines[-1], self._card), None
        if self._level:
            text = " ".join(lines)
            text = notation.heading(text, self._level) if self.markdown else text
            self._add("heading", text, plain, linked)
        elif self.markdown:
            self._add("text", notation.escaped_line_starts("  \n".join(lines)), plain, linked)
        else:
            self._add("text", "\n".join(lines), plain, linked)

    def _add(self, kind: Kind, text: str, plain: str, linked: int) -> None:
        if margins := self._margins[-_DEEPEST_INDENT:]:
            first, rest = "".join(it.first for it in margins), "".join(it.rest for it in margins)
            if kind == "text" and first != rest:
                kind = "item"
            text = first + text.replace("\n", f"\n{rest}")
            for margin in margins:
                margin.first = margin.rest
        self.blocks.append(Block(kind, text, "".join(plain.split()), linked))

    def _write_within(self, element: Element, margin: _Margin) -> None:
        self._margins.append(margin)
        self.write_children(element)
        self._end_paragraph()
        self._margins.pop()

    def _item_margin(self, item: Element) -> _Margin:
        label = self._lists[-1].label_of(item) if self._lists else ""
        marker = f"{label}. " if label.isdecimal() else "- "
        # An item that was left open holds the next one, which is no deeper for that.
        if item.getparent().tag not in _LISTS and self._margins:
            self._margins[-1].first = self._margins[-1].rest = ""
        # Markdown has only numbers, so any other label follows a bullet.
        first = f"- {label}. " if label and not label.isdecimal() else marker
        return _Margin(first, " " * len(marker))

    def _write_code(self, element: Element) -> None:
        if not (lines := code.code_of(element)):
            return
        # Code stands at the left edge even in a list, so that it can be copied as it is. In
        # Markdown that ends the list, and what follows would be misread if it were indented.
        for margin in self._margins if self.markdown else ():
            if margin.rest != "> ":
                margin.first = margin.rest = ""
        text = notation.fenced(lines, code.language_of(element)) if self.markdown else lines
        self.blocks.append(Block("code", text, "".join(lines.split()), 0))

    def _write_table(self, table: Element) -> None:
        if tables.holds_equations(table):
            for row in table.iter("tr"):
                for cell in row:
                    self.write_children(cell)
                    self.write_text(" ")
                self._end_paragraph()
        elif tables.holds_data(table):
            for caption in table.iterchildren("caption"):
                self.write_block(caption, "caption")
            text, plain, linked = tables.write_table(table, self._cells)
            if text:
                self._add("table", text, plain, linked)
            for stray in tables.strays(table):
                if isinstance(stray, str):
                    self.write_text(stray)
                else:
                    self.write_element(stray)
        elif tables.has_header(table):
            self._write_records(table)
        else:
            self.write_children(table)

    def _write_records(self, table: Element) -> None:
        """Cells that hold code or tables: each row is an item, and each cell has its heading."""
        names: list[str] = []
        for row in (it for part in table for it in (part if part.tag in _ROW_GROUPS else [part])):
            if row.tag != "tr":
                self.write_element(row)
            elif not names and len(row) and all(cell.tag == "th" for cell in row):
                names = [text_of(cell)[:80].rstrip(":") for cell in row]
                self.write_text(" | ".join(map(text_of, row)))
                self._end_paragraph()
            else:
                self._margins.append(_Margin("- ", "  "))
                for column, cell in enumerate(row):
                    if len(row) == len(names) and names[column]:
                        self.write_text(f"{names[column]}: ")
                    self.write_children(cell)
                    self._end_paragraph()
                self._margins.pop()
