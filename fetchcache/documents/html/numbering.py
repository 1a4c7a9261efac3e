"""The labels of a list's items, by which the text may refer to them."""

import re

from fetchcache.documents.html.parsing import Element

_NUMBER = re.compile(r"-?[0-9]{1,9}")
_STYLE = re.compile(r"(lower|upper)-?(alpha|latin|roman)")
_ROMAN = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")


class Numbering:
    """Counts the items of one list."""

    def __init__(self, element: Element) -> None:
        self._kind = element.get("type", "1") if element.tag == "ol" else None
        self._step, first = 1, 1
        if element.get("reversed") is not None:
            self._step, first = -1, len(element.findall("li"))
        self._next = _number(element.get("start"), first)
        named = f"{element.get('style', '')} {element.get('class', '')}"
        if self._kind and (style := _STYLE.search(named)):
            kind = "i" if style[2] == "roman" else "a"
            self._kind = kind.upper() if style[1] == "upper" else kind

    def label_of(self, item: Element) -> str:
        """Empty for a bullet."""
        if self._kind is None:
            return ""
        number = _number(item.get("value"), self._next)
        self._next = number + self._step
        if self._kind in ("a", "A") and 0 < number <= 26:
            return chr(ord(self._kind) + number - 1)
        if self._kind in ("i", "I") and 0 < number < 40:
            label = "x" * (number // 10) + _ROMAN[number % 10]
            return label.upper() if self._kind == "I" else label
        return str(number)


def _number(text: str | None, default: int) -> int:
    return int(text) if text and _NUMBER.fullmatch(text) else default
