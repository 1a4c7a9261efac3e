"""The publication date that a page states in its markup.

htmldate isn't used: even without its extensive search it takes a date from a footer's prose,
an image's path or a modification time. No date is better than a guessed one.
"""

import re
from collections.abc import Iterator
from datetime import datetime
from itertools import islice

from fetchcache.documents.html.parsing import Element, collapsed
from fetchcache.documents.html.statements import Statements
from fetchcache.documents.html.timestamps import parse_timestamp

# Each in order of trust. The vague names come after JSON-LD, since some sites put "now" in them.
_META_NAMES = (
    "article:published_time", "citation_publication_date", "citation_date", "datepublished",
    "og:published_time", "og:article:published_time", "prism.publicationdate", "dcterms.issued",
    "dc.date.issued", "dc.issued", "citation_online_date", "citation_cover_date", "prism.coverdate",
    "bepress_citation_date", "bepress_citation_online_date", "eprints.date", "dcterms.available",
    "article:published", "article.published", "published_time", "og:pubdate", "pubdate",
    "publishdate", "publish_date", "publish-date", "published_date", "published-date",
    "publication_date", "publication-date", "originalpublicationdate", "parsely-pub-date",
    "sailthru.date", "cxenseparse:recs:publishtime", "cxenseparse:publishtime",
)  # fmt: skip
_OTHER_META_NAME = re.compile(r"pub(?:lish(?:ed)?|lication)?[-_.]?(?:date|time|at)$")
_VAGUE_META_NAMES = ("dc.date", "dcterms.date", "dc.date.created", "dcterms.created", "date")
_IN_BROKEN_JSON = re.compile(r'"datePublished"\s*:\s*"([^"]{8,60})"')
_CANDIDATES = (
    "descendant::*[self::time or @itemprop[contains(., 'datePublished')]"
    " or @class[contains(., 'publish') or contains(., 'entry-date')] and not(*/*)]"
)
_PUBLISHED = re.compile(r"publish|entry-date|pubdate|post-?date", re.IGNORECASE)
_CHANGED = re.compile(r"updat|modif|edited|revis|aktualis|actualiz|mis à jour", re.IGNORECASE)
_ELSEWHERE = re.compile(
    r"(?<![a-z])(?:comments?|reply|related|sidebar|widget|teaser|recent|popular|trending|latest"
    r"|recommend\w*|events?|tweet|card|promo|citation|references?)(?![a-z])",
    re.IGNORECASE,
)
_BYLINE = re.compile(r"byline|dateline|meta|posted|publish|author|date", re.IGNORECASE)
_OTHER_ITEM = re.compile(r"(?:Comment|Review|Answer|Event|ImageObject|VideoObject|ListItem)$")
_MOST_CANDIDATES = 200


def published_at(root: Element, statements: Statements) -> datetime | None:
    for texts in _statements(root, statements):
        moments = [moment for text in texts if (moment := parse_timestamp(text))]
        # Several different ones are a list of articles, and none is the page's own.
        if len({moment.date() for moment in moments}) == 1:
            return _in_local_time(moments[0], statements)
    return None


def _in_local_time(moment: datetime, statements: Statements) -> datetime:
    """Near midnight the day in UTC isn't the page's, so prefer its own zone if it gives that."""
    others = () if moment.utcoffset() else map(parse_timestamp, statements.linked("datePublished"))
    return next((it for it in others if it and it == moment), moment)


def _statements(root: Element, statements: Statements) -> Iterator[list[str]]:
    yield from ([text] for text in statements.named(_META_NAMES))
    yield statements.linked("datePublished")
    yield [date for text in statements.unparsed for date in _IN_BROKEN_JSON.findall(text)]
    yield [text for name, text in statements.meta.items() if _OTHER_META_NAME.search(name)]
    heading = _main_heading(root)
    candidates = root.xpath(_CANDIDATES)[:_MOST_CANDIDATES]
    own = [it for it in candidates if not _belongs_elsewhere(it, heading)]
    marked = [it for it in own if _is_marked_published(it)]
    yield [_value(it) for it in marked]
    yield from ([text] for text in statements.named(_VAGUE_META_NAMES))
    if not any(parse_timestamp(_value(it)) for it in marked):
        yield [_value(it) for it in own if it.tag == "time" and _is_in_byline(it, heading)]


def _value(element: Element) -> str:
    stated = element.get("datetime") or element.get("content")
    return stated or (element.tag == "abbr" and element.get("title")) or _start_of(element)


def _start_of(element: Element) -> str:
    return collapsed("".join(text[:500] for text in islice(element.itertext(), 20)))[:200]


def _names(element: Element) -> str:
    return f"{element.get('class', '')} {element.get('id', '')} {element.get('itemprop', '')}"


def _main_heading(root: Element) -> Element | None:
    headings = list(islice(root.iter("h1"), 10))
    inside = (it for it in headings if next(it.iterancestors("article", "main"), None) is not None)
    return next(inside, headings[-1] if headings else None)


def _belongs_elsewhere(element: Element, heading: Element | None) -> bool:
    """Whether it is in a comment, a teaser or the like, short of what also holds the heading."""
    shared = set() if heading is None else set(heading.iterancestors())
    articles = 0
    for ancestor in element.iterancestors():
        tag = ancestor.tag
        articles += tag == "article"
        if ancestor in shared or tag == "body":
            break
        names = _names(ancestor)
        if (
            tag in ("nav", "blockquote", "figure")
            or (tag == "aside" and "meta" not in names)
            or _ELSEWHERE.search(names)
            or _OTHER_ITEM.search(ancestor.get("itemtype", ""))
        ):
            return True
    return articles > 1 or (articles == 1 and tag != "article" and _in_article(heading))


def _in_article(element: Element | None) -> bool:
    return element is not None and next(element.iterancestors("article"), None) is not None


def _is_marked_published(element: Element) -> bool:
    if "datePublished" in element.get("itemprop", "") or element.get("pubdate") is not None:
        return True
    names = _names(element)
    if _CHANGED.search(_start_of(element)):
        return False
    return "published" in names or bool(_PUBLISHED.search(names) and not _CHANGED.search(names))


def _is_in_byline(time: Element, heading: Element | None) -> bool:
    """Whether an unmarked `time` stands by the headline, and is neither an update nor prose."""
    parent = time.getparent()
    previous = time.getprevious()
    label = parent.text if previous is None else f"{_start_of(previous)[-30:]}{previous.tail or ''}"
    if _CHANGED.search(f"{_names(time)} {_names(parent)} {(label or '')[-40:]} {_start_of(time)}"):
        return False
    words = len(_start_of(parent)) - len(_start_of(time))
    is_named = any(_BYLINE.search(_names(it)) for it in islice(time.iterancestors(), 2))
    if parent.tag in ("li", "td", "dd", "p") and not is_named:
        before = parent.getprevious()
        follows_heading = before is not None and before.tag == "h1"
        is_labelled = _PUBLISHED.search(label or "") or "posted" in (label or "").lower()
        in_header = next(parent.iterancestors("header"), None) is not None
        if words > 80 or not (follows_heading or is_labelled or in_header):
            return False
    shared = set() if heading is None else set(heading.iterancestors())
    for ancestor in islice(time.iterancestors(), 6):
        if ancestor.tag in ("body", "a") and ancestor.get("rel") != "bookmark":
            return False
        if ancestor.tag == "article" or (ancestor in shared and not _is_masthead(ancestor)):
            return True
    return False


def _is_masthead(element: Element) -> bool:
    """The top of a site shows today's date beside the site's name."""
    return bool(element.tag == "header" and element.getparent().tag == "body")
