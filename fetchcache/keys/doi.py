"""DOI identity. A suffix is opaque: only its ASCII case folds."""

import re
import string
from urllib.parse import unquote

from fetchcache.keys.memo import MEMOS, Memo, checked
from fetchcache.keys.url import redact

_PREFIX = r"10\.[0-9]++(?:\.[0-9]++)*+"
_NAME = re.compile(rf"{_PREFIX}/[^\s\x00-\x1f]+")
_UNESCAPED_NAME = re.compile(rf"{_PREFIX}/(?:[^\s\x00-\x1f]| )*[^\s\x00-\x1f]")
_LABEL = re.compile(r"doi(?::\s*|\s+)", re.IGNORECASE)
_RESOLVER = re.compile(
    r"(?:https?://)?(?:dx\.|www\.)?doi\.org(?::443|:80)?/(?:doi:)?([^?#]*)", re.IGNORECASE
)
_URI = re.compile(r"urn:doi:|info:doi/", re.IGNORECASE)
_URN_COLON = re.compile(rf"\A({_PREFIX}):")
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_memo = Memo()


def find_doi(text: str) -> str | None:
    """The bare DOI that `text` spells, in its own case, or None."""
    name = checked(text, "DOI").strip()
    if label := _LABEL.match(name):
        name = name[label.end() :]
    if resolver := _RESOLVER.match(name):
        name = resolver[1]
    form = _NAME
    if resolver or _URI.match(name):
        # A space that was escaped is part of the name. A bare one is where the name ended.
        form = _NAME if " " in name else _UNESCAPED_NAME
        try:
            name = unquote(name, errors="strict")
        except UnicodeDecodeError:
            return None
    if uri := _URI.match(name):
        name = _URN_COLON.sub(r"\1/", name[uri.end() :])
    return name if form.fullmatch(name) else None


def resolver_query(text: str) -> str:
    """The query of a resolver's URL, which may choose among a DOI's locations."""
    name = text.strip()
    label = _LABEL.match(name)
    resolver = _RESOLVER.match(name, label.end() if label else 0)
    return name[resolver.end() :].partition("#")[0][1:] if resolver else ""


def normalize_doi(text: str) -> str:
    name = find_doi(text)
    if name is None:
        raise ValueError(f"not a DOI (10.prefix/suffix): {redact(text.strip())[:100]!r}")
    return name.lower() if name.isascii() else name.translate(_ASCII_LOWER)


def doi_key(doi: str) -> str:
    """One key for a DOI as a bare name, labelled, as a URN or as a resolver's URL."""
    return _memo.known.get(doi) or _memo.add(doi, f"doi:{normalize_doi(doi)}")


MEMOS[doi_key] = _memo.known
