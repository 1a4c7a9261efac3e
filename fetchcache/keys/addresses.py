"""From what a user typed, a URL, a DOI or an arXiv id, to the address to fetch."""

import re
from urllib.parse import quote, urlsplit

from yarl import URL

from fetchcache.keys.doi import find_doi, normalize_doi, resolver_query
from fetchcache.keys.url import redact

DOI_RESOLVER = "https://doi.org/"

_UNDECODED = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_UNSENDABLE = re.compile(r'[^!-~]+|["<>]')  # what a browser escapes, and no more
_DOT_SEGMENT = re.compile(r"/\.\.?(?:/|$)")
_ARXIV = re.compile(
    r"(?:arxiv(?::\s*|\s+))?"
    r"(?:(?P<new>\d\d(?:0[1-9]|1[0-2])\.\d{4,5})"
    r"|(?P<archive>[a-z]+(?:-[a-z]+)?)(?:\.[a-z]{2})?/(?P<number>\d\d(?:0[1-9]|1[0-2])\d{3}))"
    r"(?P<version>v\d+)?(?:\s*\[[a-z.-]+\])?",
    re.IGNORECASE | re.ASCII,
)


def address_of(url_or_doi: str | URL, resolver: str | URL = DOI_RESOLVER) -> URL:
    text = str(url_or_doi) if isinstance(url_or_doi, URL) else url_or_doi
    is_doi = find_doi(text) is not None
    if _UNDECODED.search(text):  # yarl would drop those bytes, and fetch another page
        raise ValueError("this input is not valid UTF-8")
    if is_doi:
        return _resolved(normalize_doi(text), resolver_query(text), resolver)
    if arxiv := _ARXIV.fullmatch(text.strip()):
        name = arxiv["new"] or f"{arxiv['archive'].lower()}/{arxiv['number']}"
        if arxiv["version"]:  # the DOI leads to the latest version, which is another text
            return URL(f"https://arxiv.org/abs/{name}{arxiv['version'].lower()}")
        return _resolved(f"10.48550/arxiv.{name}", "", resolver)
    return web_url(url_or_doi, "an http(s) URL or a DOI")


def _resolved(doi: str, query: str, resolver: str | URL) -> URL:
    base = web_url(resolver, "an http(s) URL, as a resolver must be")
    # The suffix is data: none of it may act as a query, a fragment or a dot segment.
    path = f"{base.raw_path.rstrip('/')}/{quote(doi).replace('/.', '%2F.')}"
    query = "&".join(filter(None, (base.raw_query_string, sendable(query))))
    return _with_target(base, path, query)


def web_url(text: str | URL, expected: str) -> URL:
    """A URL whose path and query keep their spelling, since a signature may cover it."""
    if isinstance(text, str) and _CONTROL.search(text.strip()):  # yarl would drop a tab
        raise ValueError(f"not {expected}, as it has a tab or a control character in it")
    try:
        url = text if isinstance(text, URL) else _as_given(text.strip())
        if url.scheme in ("http", "https") and url.raw_host:
            return url
    except ValueError:
        pass
    raise ValueError(f"not {expected}: {redact(str(text))[:200]!r}")


def sendable(text: str) -> str:
    """Escapes what can't stand in a request line, and leaves every other character alone."""
    return _UNSENDABLE.sub(lambda found: quote(found[0], errors="surrogateescape"), text)


def _as_given(text: str) -> URL:
    url = URL(text)
    if str(url) == text:
        return url
    given = urlsplit(text)
    path = url.raw_path if _DOT_SEGMENT.search(given.path) else sendable(given.path)
    return _with_target(url, path, sendable(given.query))


def _with_target(url: URL, path: str, query: str) -> URL:
    return URL.build(
        scheme=url.scheme,
        authority=url.raw_authority,
        path=path,
        query_string=query,
        fragment=url.raw_fragment,
        encoded=True,
    )
