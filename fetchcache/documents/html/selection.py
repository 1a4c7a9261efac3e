"""Which of a page's blocks are its content.

1. A manual, a paper or a thread is taken whole, as is a page with nothing else on it. Signatures,
   terms and short answers are its content too, and a search for prose would leave them out.
2. On any other page, the content is the element that is richest in prose.
3. Where that leaves much of the page's prose out, trafilatura decides.
"""

import re

from fetchcache.documents.html.blocks import Block, Region
from fetchcache.documents.html.furniture import Furniture
from fetchcache.documents.html.layout import Layout, Tally
from fetchcache.documents.html.second_opinion import chosen_by_trafilatura
from fetchcache.documents.html.statements import Statements

_BODY = re.compile(r"(?:article|entry|post|story)[-_]*(?:body|content|text)(?![-_\w])", re.I)
_SENTENCE_END = re.compile(r"""[.!?…:;。！？।۔؟]["'”“’»«)\]」]*$""")
_MOST = 0.7  # the share at which a part may stand for the whole
_SHORT_ARTICLE = 600  # characters of prose
_LONGEST_LEAD = 15  # blocks between the headline and the body


def main_blocks(layout: Layout, statements: Statements, keep_links: bool) -> list[Block]:
    """With `keep_links`, an article keeps the blocks within it that are nothing but links."""
    if not layout.blocks:
        return []
    scope, is_article = layout.main or layout.regions[-1], statements.is_article
    is_technical = "citation_title" in statements.meta or layout.is_technical(scope)
    is_story = is_article and not statements.is_thread
    is_reference = is_technical or layout.is_manual or statements.is_thread
    if (layout.main and is_technical) or (
        not is_story and (is_reference or _needs_no_search(layout, scope))
    ):
        least = Furniture.PERHAPS if is_story or not layout.main else Furniture.SURELY
        kept = [n for n in range(scope.start, scope.end) if layout.marks[n] < least]
    else:
        kept = _Article(layout, scope, is_technical, keep_links).blocks()
    return [layout.blocks[n] for n in kept] or layout.blocks


def _needs_no_search(layout: Layout, scope: Region) -> bool:
    """Whether `scope` has next to no furniture, or is an index, whose links are its content."""
    furniture = links = total = 0
    for n in range(scope.start, scope.end):
        length = len(layout.blocks[n].plain)
        total += length
        if layout.marks[n] > Furniture.CAPTION:
            furniture += length
        elif _is_links(layout.blocks[n]):
            links += length
    if links > total / 2 and layout.prose.within(scope) < max(_SHORT_ARTICLE, total / 20):
        return True
    return furniture <= total * 0.03 if layout.main else furniture + links <= total * 0.02


def _is_links(block: Block) -> bool:
    """Whether it is links and little else, unlike a sentence or a reference that has a long one."""
    return len(block.plain) - block.linked < min(25, (1 - _MOST) * len(block.plain))


def _is_sentence(block: Block) -> bool:
    return block.kind != "heading" and bool(_SENTENCE_END.search(block.plain[-5:]))


class _Article:
    """Finds the article among teasers, bylines and buttons. Blocks go by their numbers."""

    def __init__(self, layout: Layout, scope: Region, is_technical: bool, keep_links: bool) -> None:
        self._layout, self._scope, self._is_technical = layout, scope, is_technical
        self._blocks, self._keep_links = layout.blocks, keep_links
        self._regions = [*(it for it in layout.regions if _is_inside(it, scope)), scope]
        self._scores = Tally(map(_score, layout.blocks, layout.marks))

    def blocks(self) -> list[int]:
        numbers = {n for it in self._parts_like(self._body()) for n in range(it.start, it.end)}
        kept = list(filter(self._is_allowed, sorted(numbers)))
        if self._is_convincing(kept) or not (chosen := chosen_by_trafilatura(self._layout)):
            return self._with_lead(self._trimmed(kept))
        # It leaves out code, tables, headings and repeated lines here and there.
        gaps = filter(self._is_allowed, range(chosen[0], chosen[-1]))
        found = {*chosen, *(n for n in gaps if self._blocks[n].kind != "text")}
        agrees = self._is_technical and not numbers.isdisjoint(chosen)
        # It also leaves out a list of short items, such as a release's changes, beside its text.
        adjoins = bool(kept) and (kept[-1] + 1 == chosen[0] or chosen[-1] + 1 == kept[0])
        if agrees or adjoins or self._prose_in(kept) > 2 * self._prose_in(chosen):
            found.update(self._trimmed(kept))
        return self._with_lead(sorted(found))

    def _body(self) -> Region:
        score = self._scores.within
        several = (it for it in self._regions if it.end - it.start > 1 or it is self._scope)
        best = max(several, key=score)
        if self._is_technical:
            return best
        named = (it for it in self._regions if _is_inside(it, best) and _is_named_body(it))
        return next((it for it in named if score(it) >= _MOST * score(best) > 0), best)

    def _parts_like(self, body: Region) -> list[Region]:
        """An article that adverts interrupt is in several elements of one class."""
        if body.tag == "article" or not (names := body.element.get("class")):
            return [body]
        return [body] + [
            it
            for it in self._regions
            if it.element.get("class") == names
            and self._scores.within(it) > 0
            and _article_around(it) is _article_around(body)
        ]

    def _is_allowed(self, number: int) -> bool:
        mark, block = self._layout.marks[number], self._blocks[number]
        if self._is_technical:
            return mark <= Furniture.CAPTION
        return not mark and (self._keep_links or block.kind == "table" or not _is_links(block))

    def _prose_in(self, numbers: list[int]) -> float:
        return sum(self._layout.prose.each[n] for n in numbers)

    def _is_convincing(self, kept: list[int]) -> bool:
        if (prose := self._prose_in(kept)) >= _SHORT_ARTICLE:
            return prose >= _MOST * self._layout.prose.within(self._scope)
        # Verse, recipes and notices have little that counts as prose.
        unlinked = Tally(
            0 if mark >= Furniture.SURELY else max(0, len(block.plain) - block.linked)
            for block, mark in zip(self._blocks, self._layout.marks, strict=True)
        )
        return sum(unlinked.each[n] for n in kept) >= _MOST * unlinked.within(self._scope)

    def _trimmed(self, kept: list[int]) -> list[int]:
        """Without the labels before the first paragraph and after the last."""
        blocks = self._blocks
        solid = [
            n
            for n in kept
            if blocks[n].kind in ("code", "table")
            or self._scores.each[n] > (0 if _is_sentence(blocks[n]) else 100)
        ]
        if not solid or self._is_technical:
            return kept
        return [
            n
            for n in kept
            if solid[0] <= n <= solid[-1]
            or blocks[n].kind == "item"
            or _is_sentence(blocks[n])
            or (self._keep_links and n > solid[0] and blocks[n].linked)
            or (blocks[n].kind == "heading" and (n < solid[0] or self._heads_more(n, kept)))
        ]

    def _heads_more(self, heading: int, kept: list[int]) -> bool:
        if heading == kept[-1] or not self._is_allowed(heading + 1):
            return False
        return self._blocks[heading + 1].kind == "item" or _is_sentence(self._blocks[heading + 1])

    def _with_lead(self, kept: list[int]) -> list[int]:
        """The opening paragraph often stands by the headline, outside the body."""
        above = [n for n in self._layout.headlines if kept and 0 < kept[0] - n < _LONGEST_LEAD]
        lead = range(above[-1], kept[0]) if above else ()
        return [
            n
            for n in lead
            if self._is_allowed(n) and self._layout.prose.each[n] and _is_sentence(self._blocks[n])
        ] + kept


def _score(block: Block, mark: Furniture) -> float:
    """Prose counts for the element around it. Links, labels and furniture count against."""
    length = len(block.plain)
    if not length:  # a picture, which only Markdown has: both formats must find the same article
        return 0
    if mark:
        return 0 if mark == Furniture.CAPTION else -0.3 * min(length, 200)
    if block.kind in ("code", "table"):
        return max(0, length - block.linked)
    if block.linked > length / 2:
        return length - 2 * block.linked - 30
    if block.kind == "heading":
        return 0
    return length - block.linked - (10 if block.kind == "item" else 30)


def _is_inside(inner: Region, outer: Region) -> bool:
    return outer.start <= inner.start and inner.end <= outer.end


def _is_named_body(region: Region) -> bool:
    element = region.element
    return bool(_BODY.search(f"{element.get('itemprop', '')} {element.get('class', '')}"))


def _article_around(region: Region) -> object:
    return next(region.element.iterancestors("article"), None)
