"""From a page to its main text, title and date.

One walk writes every block of the page from its own markup. Then `selection` says which of them
are the content, so no heuristic ever rewrites a block: it can only keep it or leave it out.
"""

import re

from fetchcache.documents.content import Content, Format
from fetchcache.documents.html import notation
from fetchcache.documents.html.blocks import Block, BlockWriter
from fetchcache.documents.html.dates import published_at
from fetchcache.documents.html.dialects import adopt_dialects
from fetchcache.documents.html.formulas import replace_formulas
from fetchcache.documents.html.layout import Layout
from fetchcache.documents.html.parsing import Element, parse
from fetchcache.documents.html.selection import main_blocks
from fetchcache.documents.html.statements import Statements
from fetchcache.documents.html.tables import adopt_aria_tables
from fetchcache.documents.html.titles import title_of

_LINK = re.compile(r"\[([^\[\]]{0,200})\]\(([^()\s]+)\)")
_PDF = re.compile(r"\bpdf\b", re.IGNORECASE)
_MOST_PDF_LINKS = 5
_STUB = 600  # characters


def read_html(source: str, url: str, format: Format) -> Content:
    root = parse(source)
    statements = Statements(root, url)
    title, published = title_of(root, statements), published_at(root, statements)
    replace_formulas(root)
    adopt_aria_tables(root)
    adopt_dialects(root, source)
    writer = BlockWriter(format == "markdown", _base_url(root, url))
    writer.write_block(root, "html")
    layout = Layout(root, writer.blocks, writer.regions, statements)
    blocks = main_blocks(layout, statements, keep_links=writer.markdown)
    if (shown := sum(len(block.plain) for block in blocks)) < _STUB:
        blocks = _stated_body(statements, 2 * shown, format, url) or blocks
    if writer.markdown:
        blocks += _links_to_pdf(writer, blocks, statements)
    if not blocks:
        raise ValueError("it has no text")
    return _joined(blocks, format)._replace(title=title, published_at=published)


def _base_url(root: Element, url: str) -> str:
    base = next((it.get("href") for it in root.iter("base") if it.get("href")), None)
    return (base and notation.absolute(url, base)) or url


def _stated_body(statements: Statements, least: int, format: Format, url: str) -> list[Block]:
    """A page that scripts fill in may still have its article in its JSON-LD, as text or HTML."""
    bodies = statements.linked("articleBody")
    if len(bodies) != 1 or len(bodies[0].strip()) <= least:
        return []
    writer = BlockWriter(format == "markdown", url)
    source = bodies[0] if "</" in bodies[0] else bodies[0].replace("<", "&lt;").replace("\n", "<p>")
    writer.write_block(parse(f"<body>{source}"), "html")
    return writer.blocks


def _links_to_pdf(writer: BlockWriter, kept: list[Block], statements: Statements) -> list[Block]:
    """A landing page has the link to its paper in a sidebar, or only in a meta tag."""
    text = "\n".join(block.text for block in kept)
    links = {
        url: label
        for block in writer.blocks
        if block.linked and _PDF.search(block.text)
        for label, url in _LINK.findall(block.text)
        if _PDF.search(label) or url.partition("?")[0].lower().endswith(".pdf")
    }
    if len(links) > _MOST_PDF_LINKS:  # a list of other papers
        links.clear()
    if stated := writer.url_of(statements.meta.get("citation_pdf_url")):
        links.setdefault(stated, "PDF")
    missing = (f"[{label}]({url})" for url, label in links.items() if f"({url})" not in text)
    return [Block("text", link, "", 0) for link in missing]


def _joined(blocks: list[Block], format: Format) -> Content:
    pieces, sections, unbroken = [], [], []
    offset, previous = 0, None
    for block in blocks:
        if previous:
            tight = format == "text" or previous == block.kind == "item"
            pieces.append("\n" if tight else "\n\n")
            offset += len(pieces[-1])
        if block.kind == "heading" and previous != "heading":
            sections.append(offset)
        elif block.kind in ("code", "table"):
            unbroken.append((offset, offset + len(block.text)))
        pieces.append(block.text)
        offset, previous = offset + len(block.text), block.kind
    return Content("".join(pieces), None, None, tuple(sections), tuple(unbroken))
