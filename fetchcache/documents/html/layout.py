"""What a page's markup says of its blocks: which are furniture, and where the content lies."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate, islice

from fetchcache.documents.html.blocks import Block, Region
from fetchcache.documents.html.formulas import FORMULA
from fetchcache.documents.html.furniture import Furniture, furniture
from fetchcache.documents.html.parsing import Element
from fetchcache.documents.html.statements import Statements

_SHORTEST_PROSE = 50  # characters, spaces aside: anything shorter may be a label or a button
_LEAST_CONTENT = 200
_NUMBERED = re.compile(r"(?:fig(?:ure|ura)?|tab(?:le|elle|la)|abb(?:ildung)?|chart)\.?\d", re.I)


class Tally:
    """A number for each block, and their sum over any region in constant time."""

    def __init__(self, numbers: Iterable[float]) -> None:
        self.each = list(numbers)
        self._sums = [0, *accumulate(self.each)]
        self.total = self._sums[-1]

    def within(self, region: Region) -> float:
        return self._sums[region.end] - self._sums[region.start]


class Layout:
    """`marks` says for each block whether it is furniture, and `main` is the marked content."""

    def __init__(
        self, root: Element, blocks: list[Block], regions: list[Region], statements: Statements
    ) -> None:
        self._statements = statements
        self.root, self.blocks, self.regions = root, blocks, regions
        self.headlines = sorted(it.start for it in regions if it.tag == "h1")
        self.marks = [Furniture.NO] * len(blocks)
        self.furniture: list[Region] = []
        self.prose = Tally(map(_prose, blocks))
        self._linked = Tally(it.linked for it in blocks)
        self._code = [n for n, it in enumerate(blocks) if it.kind == "code"]
        self._tables = [n for n, it in enumerate(blocks) if it.kind == "table" and not it.linked]
        self._mains = [it for it in regions if it.tag == "main" or it.element.get("role") == "main"]
        names_code = (
            next(islice(root.iter("code", "var", "samp", "kbd"), 2, None), None) is not None
        )
        self.is_manual = not statements.is_article and (names_code or statements.is_generated)
        self._is_reference = (
            self.is_manual
            or "citation_title" in statements.meta
            or (bool(self._code) and not statements.is_article)
        )
        self._mark_furniture()
        self.main = self._marked_content()

    def is_technical(self, region: Region) -> bool:
        """Whether it has code, formulas or footnotes."""
        inside = range(region.start, region.end)
        has_code = any(self.blocks[n].kind == "code" and not self.marks[n] for n in inside)
        notes = sum(1 for it in region.element.iter("sup") if it.find("a") is not None)
        return has_code or notes >= 3 or region.element.find(f".//{FORMULA}") is not None

    def _mark_furniture(self) -> None:
        """A mark counts for nothing on what holds the content, as `class="sidebar-layout"` may."""
        around_main = {it for main in self._mains[:20] for it in main.element.iterancestors()}
        marked = [
            (region, mark)
            for region in self.regions
            if region.tag not in ("html", "body", "main")
            and (mark := furniture(region))
            and region.element not in around_main
        ]
        # Comments go first, since they can outweigh the article. On a forum they are all there is.
        least = Furniture.COMMENTS if self.is_manual else Furniture.COMMENT
        comments = [
            region
            for region, mark in marked
            if mark >= least and not (self._statements.is_thread or _holds(region, self.headlines))
            if not (self._is_reference and self._is_about_comments(region))
        ]
        rest = list(self.prose.each)
        for region in comments:
            rest[region.start : region.end] = [0] * (region.end - region.start)
        if sum(rest) >= _LEAST_CONTENT or self.prose.total < 2 * _LEAST_CONTENT:
            self.prose = Tally(rest)
        else:
            comments = []
        for region, mark in sorted(marked, key=lambda pair: pair[1]):
            if mark < Furniture.COMMENT and not self._is_content(region, mark):
                self._mark(region, mark)
        for region in comments:
            self._mark(region, Furniture.COMMENTS)

    def _is_content(self, region: Region, mark: Furniture) -> bool:
        """Whether what it holds belies its mark."""
        prose, first = self.prose.within(region), self.blocks[region.start]
        if prose > (0.2 if _holds(region, self.headlines) else 0.5) * self.prose.total:
            return True
        if _holds(region, self._code) or (mark < Furniture.SURELY and _holds(region, self._tables)):
            return True
        if mark == Furniture.CAPTION:  # the text refers to a figure that has a number
            return bool(_NUMBERED.match(first.plain))
        return self._is_section(region, 0 if self._is_reference else _LEAST_CONTENT)

    def _is_section(self, region: Region, least_prose: int) -> bool:
        """Whether it is named after its heading, as "related-work" or "pagination" may be."""
        first, linked = self.blocks[region.start], self._linked.within(region)
        is_named = _letters(first.plain) in map(_letters, region.element.values())
        prose = self.prose.within(region)
        is_prose = prose >= least_prose and (not linked or linked < 0.2 * prose)
        return first.kind == "heading" and is_named and is_prose

    def _is_about_comments(self, region: Region) -> bool:
        """A language's manual has such a section. Readers' comments have a form, or authors."""
        signs = "descendant::*[self::form or self::time or contains(@class, 'comment-')]"
        return self._is_section(region, 0) and not region.element.xpath(signs)

    def _mark(self, region: Region, mark: Furniture) -> None:
        self.marks[region.start : region.end] = [mark] * (region.end - region.start)
        if mark >= Furniture.SURELY:
            self.furniture.append(region)

    def _marked_content(self) -> Region | None:
        # A page of short lines has no prose to go by.
        sizes = self.prose.each if self.prose.total else [len(it.plain) for it in self.blocks]
        free = Tally(0 if mark else it for it, mark in zip(sizes, self.marks, strict=True))
        articles = [it for it in self.regions if it.tag == "article"]
        if self._statements.is_thread:  # each post is one
            articles.clear()
        # Teasers are articles too, so one must hold most of the page to be its content.
        for candidates, least in ((self._mains, 0.3), (articles, 0.7)):
            best = max(
                candidates, key=lambda it: (free.within(it), it.end - it.start), default=None
            )
            if best and free.within(best) >= least * free.total:
                return self._with_sequels(best) if candidates is articles else best
            if best and best in self._mains and self.prose.total < 5 * _LEAST_CONTENT:
                return best  # an index has less prose than the footer under it
        return None

    def _with_sequels(self, article: Region) -> Region:
        """A later `article` that opens with prose is more of this one. A teaser has a heading."""
        ends = [
            it.end
            for it in self.regions
            if it.tag == "article"
            and it.start >= article.end
            and it.element.get("class") == article.element.get("class")
            and self.prose.each[it.start]
            and not self.marks[it.start]
            and not self.blocks[it.start].linked
        ]
        return article._replace(end=max(ends)) if ends else article


def _prose(block: Block) -> int:
    unlinked = len(block.plain) - block.linked
    if block.kind in ("code", "table"):
        return max(unlinked, 0)
    return unlinked if unlinked >= _SHORTEST_PROSE and block.kind != "heading" else 0


def _letters(text: str) -> str:
    return "".join(filter(str.isalpha, text[:100])).lower()


def _holds(region: Region, sorted_blocks: list[int]) -> bool:
    return bisect_left(sorted_blocks, region.start) < bisect_left(sorted_blocks, region.end)
