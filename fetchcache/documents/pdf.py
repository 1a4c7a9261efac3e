"""The text layer and the title of a PDF, by PDFium."""

import os
import re
import threading
import unicodedata
from contextlib import closing
from itertools import accumulate, pairwise
from typing import Any

import pypdfium2

from fetchcache.documents.content import Content
from fetchcache.documents.pdf_form import filled_fields, form_of
from fetchcache.documents.pdf_page import LINE_END_HYPHEN, page_text

# PDFium is not thread-safe, and a child forked while it is busy would find it locked for ever.
_pdfium = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_pdfium.acquire, after_in_parent=_pdfium.release, after_in_child=_pdfium.release
    )

_LEFT_BY_A_TOOL = re.compile(
    r"\(?(?:untitled|unknown|anonymous|unspecified|none|no title|title|sans titre|unbenannt"
    r"|(?:new |untitled )?(?:do[ck]ument|presentation|book|layout|slide|folie|page|print|scan)o?"
    r"|powerpoint[ -]pr[eä]sentation|no job name|paper title.*|insert .*title.*)[ _-]?\d*\)?"
    r"|microsoft (?:office )?(?:word|powerpoint|excel) - .*|(?:pii|doi):? ?\S+|[a-z]:\\.*|\w+://\S+"
    r"|.*\.(?:docx?|rtf|odt|pdf|dvi|tex|e?ps|indd|qx[dp]|pptx?|xlsx?|txt|fm|cdr|ai|tiff?|jpe?g|png)"
    r"|\S+ \d+\.\.\d+|[^\s_]*_\S*[\d_]\S*|[\W\d_]*",
    re.IGNORECASE,
)
_WORD = re.compile(rf"[^\W\d_]+(?:[-{LINE_END_HYPHEN}][^\W\d_]+)*")
# A URL or a command's option, in which no typesetter adds a hyphen.
_LITERAL = re.compile(r"(?:://|\bwww\.|(?<!\S)--)[!-~]*\Z")
_LIGATURES = re.compile("[\ufb00-\ufb06]")


def read_pdf(body: bytes) -> Content:
    pages, unreadable = [], 0
    with _pdfium, closing(pypdfium2.PdfDocument(body)) as pdf, form_of(pdf) as form:
        title = _title(pdf)
        for number in range(len(pdf)):
            with closing(pdf[number]) as page:
                text = "\n".join(filter(None, [page_text(page), *filled_fields(form, page)]))
            pages.append(text)
            unreadable += text.count("\ufffd")
    visible = sum(len("".join(page.split())) for page in pages)
    if not visible:
        raise ValueError("it has no text layer")
    if unreadable > visible / 2:
        raise ValueError("its fonts don't say which characters their glyphs stand for")
    pages = _dehyphenated([_LIGATURES.sub(_spelled_out, page) for page in pages])
    starts = tuple(accumulate(len(page) + 2 for page in pages[:-1]))
    # Its creation time is when the file was made, which is not when the work was published.
    return Content("\n\n".join(pages), title, None, starts)


def _title(pdf: Any) -> str | None:
    try:
        title = " ".join(pdf.get_metadata_value("Title").replace("\0", "").split())
    except UnicodeError:
        return None
    is_garbled = any(unicodedata.category(it) == "Cc" or it == "\ufffd" for it in title)
    return None if is_garbled or _LEFT_BY_A_TOOL.fullmatch(title[:1000]) else title


def _spelled_out(ligature: re.Match[str]) -> str:
    return unicodedata.normalize("NFKC", ligature[0])


def _dehyphenated(pages: list[str]) -> list[str]:
    """Joins the words that a line's end broke. The rest of the text shows which keep a hyphen."""
    if not any(LINE_END_HYPHEN in page for page in pages):
        return pages
    known = {word for page in pages for word in _WORD.findall(page.lower())}

    def mended(page: str) -> str:
        pieces = page.split(LINE_END_HYPHEN)
        joints = [_joint(*pair, known) for pair in pairwise(pieces)]
        return "".join(map(str.__add__, pieces, [*joints, ""]))

    return list(map(mended, pages))


def _joint(before: str, after: str, known: set[str]) -> str:
    ending, beginning = _WORD.match(before[:-60:-1]), _WORD.match(after[:60])
    if not (ending and beginning):
        return "-"
    first, second = ending[0][::-1].lower(), beginning[0].lower()
    if _LITERAL.search(before[-200:]):
        return "-"
    if first + second in known:
        return ""
    if f"{first}-{second}" in known:
        return "-"
    if second in ("and", "und", "oder"):  # as in "pre- and post-war"
        return "- "
    # In a compound, it is the parts on either side of the break that may be words.
    first, second = first.rpartition("-")[2], second.partition("-")[0]
    if first + second in known:
        return ""
    changes_case = after[0].isupper() and before[-1].islower()
    shortest = 2 if "-" in ending[0] + beginning[0] else 3
    are_words = min(len(first), len(second)) >= shortest and {first, second} <= known
    return "-" if changes_case or are_words else ""
