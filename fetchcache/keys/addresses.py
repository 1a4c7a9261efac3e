"""From what a user typed, a URL or a DOI, to the address to fetch."""

import re
from urllib.parse import quote

from yarl import URL

from fetchcache.keys.doi import find_doi, normalize_doi
from fetchcache.keys.url import redact

DOI_RESOLVER = "https://doi.org/"
_UNDECODED = re.compile("[\ud800-\udfff]")


def address_of(url_or_doi: str | URL, resolver: str | URL = DOI_RESOLVER) -> URL:
    text = str(url_or_doi) if isinstance(url_or_doi, URL) else url_or_doi
    name = find_doi(text)
    if _UNDECODED.search(text):  # yarl would drop those bytes, and fetch another page
        raise ValueError("this input is not valid UTF-8")
    if name is None:
        return web_url(url_or_doi, "an http(s) URL or a DOI")
    base = web_url(resolver, "an http(s) URL, as a resolver must be")
    # The suffix is data: none of it may act as a query, a fragment or a dot segment.
    name = quote(normalize_doi(text)).replace("/.", "%2F.")
    return base.with_path(f"{base.raw_path.rstrip('/')}/{name}", encoded=True)


def web_url(text: str | URL, expected: str) -> URL:
    try:
        url = text if isinstance(text, URL) else URL(text.strip())
        if url.scheme in ("http", "https") and url.raw_host:
            return url
    except ValueError:
        pass
    raise ValueError(f"not {expected}: {redact(str(text))[:200]!r}")
