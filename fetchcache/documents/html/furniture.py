"""Which elements a page marks as something other than its content: menus, adverts, comments."""

import re
from enum import IntEnum
from functools import lru_cache

from fetchcache.documents.html.blocks import Region
from fetchcache.documents.html.inline import is_hidden
from fetchcache.documents.html.parsing import Element, text_of


class Furniture(IntEnum):
    """How sure the mark is. Manuals name their own parts "menu", "author" or "sidebar" too."""

    NO = 0
    CAPTION = 1
    PERHAPS = 2
    SURELY = 3
    COMMENT = 4  # a reader's, or in a reference of an API the one that documents it
    COMMENTS = 5


_TAGS = frozenset({"nav", "dialog", "noscript", "search"})
_ROLES = frozenset({
    "navigation", "banner", "contentinfo", "search", "dialog", "alertdialog", "menu", "menubar",
    "toolbar",
})  # fmt: skip
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SURELY = frozenset({
    "ad", "ads", "advert", "advertisement", "advertising", "adsbygoogle", "sponsored", "promo",
    "outbrain", "taboola", "share", "sharing", "sharedaddy", "social", "newsletter", "subscribe",
    "signup", "breadcrumb", "breadcrumbs", "navbar", "navbox", "navheader", "navfooter", "consent",
    "gdpr", "popup", "modal", "related", "relatedposts",
    "recommended", "trending", "popular", "pagination", "pager", "skip",
})  # fmt: skip
_PERHAPS = frozenset({
    "nav", "navigation", "menu", "footer", "sidebar", "widget", "banner", "cookie", "cookies",
    "tags", "byline", "author", "bio", "meta", "timestamp",
    "gallery", "slideshow", "toolbar", "masthead", "copyright", "subscription", "login",
    "video", "player", "carousel", "slider", "date", "dateline", "recirc", "rail", "prev", "next",
})  # fmt: skip
_CAPTIONS = frozenset({"caption", "credit", "credits"})
_COMMENTS = frozenset({"comments", "commentlist", "disqus", "kommentare", "respond"})
_NAMES = {
    Furniture.COMMENTS: _COMMENTS,
    Furniture.COMMENT: {"comment"},
    Furniture.SURELY: _SURELY,
    Furniture.PERHAPS: _PERHAPS,
    Furniture.CAPTION: _CAPTIONS,
}
# These describe what an element holds or how it looks, and not what it is.
_DESCRIPTIVE = re.compile(
    r"^(?:tag|category|has|is|format|type|topic|field|elementor-widget)[-_].*|^.*:.*|--.*"
    r"|(?<![a-z])(?:with|no|has|and)[-_].*"
)
_HIDDEN_CLASS = re.compile(r"^(?:hidden|sr-only|visually-?hidden|screen-reader-text)$")
_NOTES = re.compile(r"note|admonition|callout|warning|\btip\b|topic", re.IGNORECASE)


def furniture(region: Region) -> Furniture:
    element, tag = region.element, region.tag
    if tag in _TAGS:
        return Furniture.SURELY
    by_tag = Furniture.PERHAPS if tag in ("aside", "footer", "form") else Furniture.NO
    if _is_picture(region):
        by_tag = Furniture.CAPTION
    if not element.keys():
        return by_tag
    names, role = element.get("class", ""), element.get("role", "")
    if role in _ROLES:
        return Furniture.SURELY
    if is_hidden(element) or _HIDDEN_CLASS.search(names):
        return Furniture.NO if _is_folded(element) else Furniture.SURELY
    if tag == "aside" and _NOTES.search(f"{names} {role}"):
        return Furniture.NO
    # The id of a section or a definition is made from its words, whatever they are.
    if tag in ("div", "ul", "ol", "aside", "form") and "sect" not in names:
        names = f"{names} {element.get('id', '')}"
    elif element.get("id") == "comments" and element.find(".//form") is not None:
        return Furniture.COMMENTS
    return max(by_tag, _by_names(names))


def _is_folded(hidden: Element) -> bool:
    """A tab that isn't on top, or a section that a click unfolds, is content all the same."""
    role = hidden.get("role")
    is_panel = role == "tabpanel" or (role == "region" and hidden.get("aria-labelledby"))
    return is_panel or hidden.getparent().tag == "details" or hidden.find(".//pre") is not None


def _is_picture(region: Region) -> bool:
    if region.tag == "figure":
        return region.element.find(".//blockquote") is None
    if region.tag != "div" or region.end - region.start > 2:
        return False
    inside = {it.tag for it in region.element.iter("img", "p", "h1", "h2", "h3", "li", "br")}
    return inside == {"img"} and len(text_of(region.element)) < 200


@lru_cache(8192)
def _by_names(names: str) -> Furniture:
    kept = " ".join(_DESCRIPTIVE.sub("", name[:100]) for name in names.split())
    words = {word.lower() for word in _WORDS.findall(kept)}
    if words & {"embed", "tweet"}:  # a post that the article quotes
        return Furniture.NO
    return next((mark for mark, names in _NAMES.items() if words & names), Furniture.NO)
