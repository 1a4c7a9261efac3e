"""The text of a page or a paper, fetched and extracted once."""

from importlib.util import find_spec

from fetchcache.documents.extraction import Document, extract
from fetchcache.documents.fetching import fetch_document
from fetchcache.errors import DocumentError, missing_extra
from fetchcache.http.aiohttp.guard import PrivateAddressError

if not all(map(find_spec, ("trafilatura", "pypdfium2", "w3lib", "lxml"))):
    raise missing_extra("documents")

__all__ = ["Document", "DocumentError", "PrivateAddressError", "extract", "fetch_document"]
