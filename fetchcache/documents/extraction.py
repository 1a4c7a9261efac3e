"""From a body to its text. The parsers are imported at first use, off the event loop."""

import os
import threading
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from email.message import Message

from fetchcache.documents.dates import published_at
from fetchcache.errors import DocumentError
from fetchcache.keys.url import redact
from fetchcache.support import clock

MAX_BODY = 32 * 1024 * 1024

_HTML = ("text/html", "application/xhtml+xml")
_PDF = ("application/pdf", "application/x-pdf")
_TEXT = ("text/plain", "text/markdown")
_UNLABELLED = ("", "application/octet-stream", "binary/octet-stream")

# PDFium is not thread-safe, and a child forked while it is busy would find it locked for ever.
_pdfium = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_pdfium.acquire, after_in_parent=_pdfium.release, after_in_child=_pdfium.release
    )

_Content = tuple[str, str | None, datetime | None]


@dataclass(frozen=True, slots=True)
class Document:
    """`url` is the final one, after redirects. `published_at` is None unless the page states it."""

    url: str
    text: str
    title: str | None
    published_at: datetime | None
    fetched_at: datetime
    content_type: str


def media_type(content_type: str, url: str) -> str:
    """The bare type. Raises `DocumentError` for one that can't hold a document."""
    kind = content_type.partition(";")[0].strip().lower()
    if kind not in (*_HTML, *_PDF, *_TEXT, *_UNLABELLED):
        raise DocumentError(f"{redact(url)} is {kind!r}, not HTML, PDF or plain text")
    return kind


def check_size(size: int, url: str) -> None:
    if size > MAX_BODY:
        raise DocumentError(f"{redact(url)} is over the limit of {MAX_BODY >> 20} MiB")


def extract(body: bytes, *, url: str, content_type: str) -> Document:
    """The document in an HTML, PDF or plain-text body. `content_type` is the whole header."""
    if not isinstance(body, bytes):
        raise TypeError(f"body must be bytes, not {type(body).__name__}")
    url = str(url)
    check_size(len(body), url)
    kind = media_type(content_type, url)
    if kind in _UNLABELLED:  # as repositories often serve their PDFs
        if not body.startswith(b"%PDF-"):
            raise DocumentError(f"{redact(url)} has no usable Content-Type, and is not a PDF")
        kind = _PDF[0]
    try:
        if kind in _PDF:
            content = _from_pdf(body)
        else:
            text = _decoded(body, content_type, kind in _HTML)
            content = _from_html(text) if kind in _HTML else (text, None, None)
    except Exception as error:
        raise DocumentError(f"{redact(url)} can't be read as {kind}: {error}") from None
    return Document(url, *content, datetime.fromtimestamp(clock.wall(), UTC), kind)


def _decoded(body: bytes, content_type: str, is_html: bool) -> str:
    from w3lib.encoding import html_to_unicode

    header = Message()
    header["Content-Type"] = content_type
    # Plain text declares nothing itself, even if it quotes a <meta> tag.
    charset = header.get_content_charset("" if is_html else "utf-8")
    text = html_to_unicode(f"charset={charset}", body)[1]
    if "\0" in text[:1024]:
        raise ValueError("it is binary data")
    return text


def _from_html(html: str) -> _Content:
    import trafilatura

    tree = trafilatura.load_html(html if "<html" in html[:4096].lower() else f"<html>{html}")
    if tree is None:
        raise ValueError("there is no HTML in it")
    published = published_at(tree)
    title = trafilatura.metadata.extract_title(tree)
    text = trafilatura.extract(tree, include_comments=False)
    if not text:
        raise ValueError("it has no text")
    return text, title or None, published


def _from_pdf(body: bytes) -> _Content:
    import pypdfium2

    pages = []
    with _pdfium, closing(pypdfium2.PdfDocument(body)) as pdf:
        title = pdf.get_metadata_value("Title").strip()
        for number in range(len(pdf)):
            with closing(pdf[number]) as page, closing(page.get_textpage()) as text:
                pages.append(text.get_text_bounded().replace("\r\n", "\n"))
    if not any(page.strip() for page in pages):
        raise ValueError("it has no text layer")
    # Its creation time is when the file was made, which is not when the work was published.
    return "\n\n".join(pages), title or None, None
