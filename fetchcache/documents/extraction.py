"""From a body to its text. The parsers are imported at first use, off the event loop."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from fetchcache.documents import media
from fetchcache.documents.content import Content, Format, Span
from fetchcache.documents.paging import markdown_outline, split_pages
from fetchcache.errors import DocumentError
from fetchcache.keys.url import redact
from fetchcache.support import clock


@dataclass(frozen=True, slots=True)
class Document:
    """`url` is the final one, after redirects. `published_at` is None unless the page states it."""

    url: str
    text: str
    title: str | None
    published_at: datetime | None
    fetched_at: datetime
    content_type: str
    # For `pages`: where in `text` a heading or a PDF's page begins, and where code and tables lie.
    section_starts: tuple[int, ...] = field(default=(), repr=False, compare=False)
    unbroken_spans: tuple[Span, ...] = field(default=(), repr=False, compare=False)

    def pages(self, max_tokens: int) -> list[str]:
        """The text in pieces of at most `max_tokens`, by dedup's estimate. They join to `text`."""
        return split_pages(self.text, max_tokens, self.section_starts, self.unbroken_spans)


def check_format(format: str) -> None:
    if format not in ("text", "markdown"):
        raise ValueError(f"format must be 'text' or 'markdown', not {format!r}")


def extract(body: bytes, *, url: str, content_type: str, format: Format = "text") -> Document:
    """The document in an HTML, PDF or text body. `content_type` is the whole header."""
    if not isinstance(body, bytes):
        raise TypeError(f"body must be bytes, not {type(body).__name__}")
    check_format(format)
    url = str(url)
    media.check_size(len(body), url)
    kind = media.media_type(content_type, body, url)
    try:
        text, title, published, sections, spans = _content(body, url, content_type, kind, format)
    except Exception as error:
        raise DocumentError(f"{redact(url)} can't be read as {kind}: {error}") from None
    fetched = datetime.fromtimestamp(clock.wall(), UTC)
    return Document(url, text, title, published, fetched, kind, sections, spans)


def _content(body: bytes, url: str, content_type: str, kind: str, format: Format) -> Content:
    if kind in media.PDF:
        from fetchcache.documents.pdf import read_pdf

        return read_pdf(body)
    text = media.decoded(body, content_type, kind)
    if kind in media.HTML:
        from fetchcache.documents.html import read_html
        from fetchcache.documents.html.xhtml import without_cdata

        return read_html(without_cdata(text) if kind == media.XHTML else text, url, format)
    # Markdown is as often served as plain text as under its own name.
    outline = markdown_outline(text) if kind.endswith(("markdown", "plain")) else ((), ())
    return Content(text, None, None, *outline)
