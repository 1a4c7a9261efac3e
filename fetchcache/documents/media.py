"""Which bodies hold a document, and how their bytes become text."""

import re

from fetchcache.errors import DocumentError
from fetchcache.http.aiohttp.fetching import MAX_BODY
from fetchcache.keys.url import redact

XHTML = "application/xhtml+xml"
HTML = ("text/html", XHTML)
PDF = ("application/pdf", "application/x-pdf")

_TEXT = re.compile(
    r"text/.+|message/rfc822|.+\+(?:json|xml|yaml|json-seq)|application/(?:x-)?(?:json|ndjson"
    r"|jsonl|jsonlines|json-seq|xml|xml-dtd|yaml|toml|csv|javascript|ecmascript|typescript|sql"
    r"|graphql|sh|shellscript|python|perl|ruby|httpd-php|tex|latex|bibtex|research-info-systems"
    r"|endnote-refer|markdown|n-triples|n-quads|trig|sparql-query|subrip|mbox|rtf)"
)
_UNLABELLED = re.compile(
    r"|\*/\*|(?:unknown|application)/unknown"
    r"|(?:application|binary)/(?:x-|force-)?(?:octet-stream|download|binary)"
)
# The signature may follow a little rubbish, but a page that quotes it is no PDF.
_PDF_SIGNATURE = re.compile(rb"(?:\xef\xbb\xbf)?[\s\0]*%PDF-\d")
_HTML_SIGNATURE = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype html|html|head|body)\b", re.I)
_XML_ENCODING = re.compile(rb"\s*<\?xml[^>]*encoding")
SIGNATURE_LENGTH = 1024
_LASTING = "fetchcache_is_lasting"


def _refusal(message: str, is_lasting: bool = True) -> DocumentError:
    error = DocumentError(message)
    vars(error)[_LASTING] = is_lasting
    return error


def is_lasting(error: DocumentError) -> bool:
    """Whether a body was refused for its type or size, and not for damage that may pass."""
    return bool(vars(error).get(_LASTING))


def check_size(size: int, url: str) -> None:
    if size > MAX_BODY:
        raise _refusal(f"{redact(url)} is over the limit of {MAX_BODY >> 20} MiB")


def media_type(content_type: str, start: bytes, url: str) -> str:
    """The bare type of a body that begins with `start`, or a `DocumentError` if it isn't text."""
    label = content_type.partition(";")[0].partition(",")[0].strip().lower()
    start = start[:SIGNATURE_LENGTH]
    if _PDF_SIGNATURE.match(start):
        return label if label in PDF else PDF[0]
    unlabelled = _UNLABELLED.fullmatch(label)
    # A publisher's sign-in page often comes under the label of the PDF that was asked for.
    if (unlabelled or label in PDF) and b"%PDF-" not in start and _HTML_SIGNATURE.match(start):
        return HTML[0]
    if unlabelled:
        if b"%PDF-" in start:
            return PDF[0]
        message = f"{redact(url)} has no usable Content-Type, and is not a PDF or a page"
        raise _refusal(message, is_lasting=bool(start))
    if label in PDF or _TEXT.fullmatch(label):
        return label
    raise _refusal(f"{redact(url)} is {label[:100]!r}, not HTML, PDF or text")


def decoded(body: bytes, content_type: str, kind: str) -> str:
    from w3lib.encoding import html_encoding, html_to_unicode

    if kind not in HTML and not (kind.endswith("xml") and _XML_ENCODING.match(body)):
        # Other text may quote a tag, which declares nothing there.
        content_type = f"charset={html_encoding(content_type, body.replace(b'<', b' '))}"
    text = html_to_unicode(content_type, body)[1]
    if "\0" in text[:1024]:
        raise ValueError("it is binary data")
    return text
