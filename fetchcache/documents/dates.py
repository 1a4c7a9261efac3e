"""The publication date that a page states in its markup.

htmldate isn't used: even without its extensive search it takes a date from a footer's prose,
an image's path or a modification time. No date is better than a guessed one.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

# In order of trust.
_META_NAMES = (
    "article:published_time", "citation_publication_date", "citation_date", "datepublished",
    "og:published_time", "og:article:published_time", "prism.publicationdate", "dcterms.issued",
    "dc.date.issued", "citation_online_date", "pubdate", "publishdate", "publish_date",
    "publish-date", "publication_date", "parsely-pub-date", "sailthru.date", "dc.date",
    "dcterms.date", "date",
)  # fmt: skip
_LINKED_DATA = re.compile(r'"datePublished"\s*:\s*"([^"]{8,60})"')
_MARKED = (
    "//*[@itemprop='datePublished'] | //time[@pubdate or contains(@class, 'published')"
    " or contains(@class, 'entry-date')] | //article//header//time[not(@itemprop or @class)]"
)
_WRITTEN_FORMS = ("%Y/%m/%d", "%Y-%m-%d", "%B %d, %Y", "%b %d, %Y", "%d %B %Y", "%d %b %Y")


def published_at(tree: Any) -> datetime | None:
    """A date with no zone is taken as UTC. A bare year or month is no date."""
    for text in _statements(tree):
        if (moment := _parsed(text.strip()[:60])) and moment.year > 1600:
            return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None


def _statements(tree: Any) -> Iterator[str]:
    metas = {
        (tag.get("property") or tag.get("name") or tag.get("itemprop") or "").lower(): tag
        for tag in reversed(list(tree.iter("meta")))
    }
    yield from (metas[name].get("content", "") for name in _META_NAMES if name in metas)
    for script in tree.iter("script"):
        if script.get("type") == "application/ld+json":
            yield from _LINKED_DATA.findall(script.text or "")[:1]
    # Several different ones are a list of articles, and none is the page's own.
    marked = {
        it.get("datetime") or it.get("content") or it.text or "" for it in tree.xpath(_MARKED)
    }
    if len(marked) == 1:
        yield from marked


def _parsed(text: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    for form in _WRITTEN_FORMS:
        with suppress(ValueError):
            return datetime.strptime(text, form)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(text)
    return None
