"""The title that a page states for itself, without the name of its site."""

import re
from collections.abc import Iterator
from html import unescape
from itertools import islice

from fetchcache.documents.html.inline import InlineWriter
from fetchcache.documents.html.parsing import Element, collapsed, parse, text_of
from fetchcache.documents.html.statements import Statements

_SCHOLARLY = ("citation_title", "bepress_citation_title", "eprints.title", "prism.title")
_SOCIAL = ("og:title", "twitter:title", "dc.title", "dcterms.title")
_SITE = ("og:site_name", "application-name", "citation_journal_title")
_SEPARATOR = re.compile(r"\s(?:[-–—|·•»«/]|::|--)\s|[|｜]")
_PLACEHOLDER = re.compile(
    r"untitled(?: document| page)?(?: ?\d+)?|no title|<no title>|new page ?\d*|document|title"
    r"|react app|index|default|null|undefined|none|\{\{.*\}\}|\W*",
    re.IGNORECASE,
)
_STYLING = "(?:i|em|italic|b|strong|sub|sup|scp)>"
_ENTITY = re.compile(r"&#?\w+;")
_WORD = re.compile(r"\w+")
_LONGEST = 1000


def title_of(root: Element, statements: Statements) -> str | None:
    for title in statements.named(_SCHOLARLY):
        return _without_markup(title[:_LONGEST])
    sites = {_words(name) for name in statements.named(_SITE)}
    headings = [it for it in islice(root.iter("h1"), 10) if _heading_text(it)]
    own = {_words(_heading_text(it)) for it in headings if _is_the_pages_own(it)}
    stated = [it[:_LONGEST] for it in _stated(root, statements) if not _PLACEHOLDER.fullmatch(it)]
    if len(stated) > 1 and (parts := _SEPARATOR.split(stated[-1]))[1:]:
        # One social title for a whole site is that site's name, with which <title> ends.
        sites |= {_words(parts[-1])} if _words(parts[0]) in own else set()
    for title in stated:
        if _words(title) not in sites:
            return _without_site(title, sites, own)
    texts = map(_as_shown, sorted(headings, key=_is_the_pages_own, reverse=True))
    return next(iter([*(it for it in texts if it and _words(it) not in sites), *stated]), None)


def _stated(root: Element, statements: Statements) -> Iterator[str]:
    yield from map(_unescaped, statements.named(_SOCIAL))
    for title in root.iter("title"):
        if next(title.iterancestors("svg"), None) is None and (text := text_of(title)):
            yield text
            return
    if len(headlines := statements.linked("headline")) == 1:
        yield collapsed(_unescaped(headlines[0]).encode(errors="replace").decode())


def _unescaped(title: str) -> str:
    """Many are escaped twice. With no semicolon, as in "Cut&copy", it is no entity."""
    return _ENTITY.sub(lambda found: unescape(found[0]), title)


def _without_markup(title: str) -> str:
    """Publishers leave the tags of a species or a formula in a paper's title."""
    if not re.search(f"</{_STYLING}", title):
        return _unescaped(title)
    return _as_shown(parse("<p>" + re.sub(f"<(?!/?{_STYLING})", "&lt;", title))) or title


def _as_shown(element: Element) -> str:
    writer = InlineWriter(markdown=False, base_url="")
    writer.write_children(element)
    return " ".join(writer.take()[0])[:_LONGEST].rstrip("¶ ")


def _heading_text(heading: Element) -> str:
    return text_of(heading)[:_LONGEST].rstrip("¶ ")


def _is_the_pages_own(heading: Element) -> bool:
    """One outside the marked content is as likely to be the name of the site."""
    ancestors = heading.iterancestors()
    return any(it.tag in ("main", "article") or it.get("role") == "main" for it in ancestors)


def _without_site(title: str, sites: set[str], headings: set[str]) -> str:
    """Cuts only where the page itself shows which part is which, since titles have dashes too."""
    if _words(title) in headings:
        return title
    cuts = list(_SEPARATOR.finditer(title))
    for cut in reversed(cuts):
        before, after = title[: cut.start()].strip(), title[cut.end() :].strip()
        is_headed = _words(before) in headings
        if _words(before) not in {*sites, ""} and (is_headed or _words(after) in sites):
            return before
    for cut in cuts:
        if _words(title[: cut.start()]) in sites and (after := title[cut.end() :].strip()):
            return after
    return title


def _words(text: str) -> str:
    return " ".join(_WORD.findall(text.casefold()))
