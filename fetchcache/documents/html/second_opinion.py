"""Asks trafilatura which blocks are the content. Its own text isn't used: it flattens code."""

import re
import unicodedata

from lxml import etree  # type: ignore[import-untyped, unused-ignore]

from fetchcache.documents.html.furniture import Furniture
from fetchcache.documents.html.layout import Layout

# Its time grows faster than the page does.
_MOST_ELEMENTS, _MOST_BLOCKS, _MOST_CHARACTERS = 15_000, 2_000, 300_000
_DISTINCTIVE = 30  # characters: a shorter text could be found by chance inside another
_NOT_A_LETTER = re.compile(r"\W+")


def chosen_by_trafilatura(layout: Layout) -> list[int]:
    """The numbers of the blocks, in order. This uses up the layout's tree."""
    import trafilatura

    root, blocks = layout.root, layout.blocks
    for region in layout.furniture:
        region.element.clear(keep_tail=True)
    etree.strip_elements(root, "style", "svg", "link", "meta", "script", with_tail=False)
    if (
        len(blocks) > _MOST_BLOCKS
        or sum(len(block.plain) for block in blocks) > _MOST_CHARACTERS
        or root.xpath("count(descendant::*)") > _MOST_ELEMENTS
    ):
        return []
    text = trafilatura.extract(root, fast=True, include_comments=False) or ""
    whole, lines = _letters(text), set(map(_letters, text.split("\n")))
    found = {
        number: len(key) >= _DISTINCTIVE
        for number, block in enumerate(blocks)
        if layout.marks[number] < Furniture.SURELY
        and (key := _letters(block.plain))
        and (key in lines or (len(key) >= _DISTINCTIVE and key in whole))
    }
    # A short text may stand in a menu too, so it counts only among or beside the long ones.
    sure = [n for n, is_long in found.items() if is_long and blocks[n].kind != "heading"]
    first, last = (sure[0], sure[-1]) if sure else (0, len(blocks))
    while first - 1 in found:
        first -= 1
    while last + 1 in found:
        last += 1
    return [number for number in found if first <= number <= last]


def _letters(text: str) -> str:
    return _NOT_A_LETTER.sub("", unicodedata.normalize("NFC", text))
