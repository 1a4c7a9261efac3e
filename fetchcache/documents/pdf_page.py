"""The text of one page of a PDF, with what PDFium's own reading of it would lose."""

import math
import re
import unicodedata
from contextlib import closing
from ctypes import c_double, c_float
from typing import Any, NamedTuple

import pypdfium2.raw as pdfium

LINE_END_HYPHEN = "\ufffe"

# Where a change of baseline can change the meaning: at a number, and at what PDFium took for a
# new line, as it does after most exponents.
_WORTH_A_LOOK = re.compile(r"\r\n|(?<=\S)[-−–+\d]|(?<=\d)[^\W\d]")
_CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")
_ONE_TERM = re.compile(r"[-−–+]?\d+|\w")
_DENOMINATOR = re.compile(r"[/⁄]\d")
# Text that runs down the page comes with each character on a line of its own.
_VERTICAL = re.compile("\n(?<=^[\u3001-\u9fff]\n)(?=[\u3001-\u9fff])", re.MULTILINE)
_ACCENTS = dict(
    zip(
        "`´ˆ˜¯˘˙¨˚˝ˇ¸˛",
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328",
        strict=True,
    )
)
_ACCENT_AND_LETTER = re.compile(f"[{''.join(_ACCENTS)}][A-Za-zı]")
_LETTER_AND_MARK = re.compile("[A-Za-z][\u0300-\u0328]")
_SAMPLE = 40
_LONGEST_SCRIPT = 12
_QUARTER = math.pi / 2


class _Glyph(NamedTuple):
    """Where a character's baseline starts, and the height of its font."""

    x: float
    y: float
    height: float


def page_text(page: Any) -> str:
    _widen_missing_glyphs(page)
    with closing(page.get_textpage()) as layer:
        text: str = layer.get_text_range(0, layer.count_chars(), errors="replace")
        if _is_unmapped(layer.raw):
            return re.sub(r"\S", "\ufffd", text.replace("\r\n", "\n"))
        glyphs = _Layer(layer.raw, text)
        text = _with_scripts(_with_accents(text, glyphs), glyphs)
    text = _LETTER_AND_MARK.sub(lambda found: unicodedata.normalize("NFC", found[0]), text)
    text = text.replace("\r\n", "\n").replace("\x02", LINE_END_HYPHEN)
    return _CONTROLS.sub("\ufffd", _VERTICAL.sub("", text))


def _widen_missing_glyphs(page: Any) -> None:
    """PDFium skips text that has no width, as a character has whose font isn't at hand.

    An outline gives it some. Only the copy in memory changes.
    """
    left, bottom, right, top = c_float(), c_float(), c_float(), c_float()
    count, get = pdfium.FPDFPage_CountObjects(page.raw), pdfium.FPDFPage_GetObject
    items = [get(page.raw, index) for index in range(count)]
    for item in items:
        kind = pdfium.FPDFPageObj_GetType(item)
        if kind == pdfium.FPDF_PAGEOBJ_FORM:
            count = pdfium.FPDFFormObj_CountObjects(item)
            items += [pdfium.FPDFFormObj_GetObject(item, index) for index in range(count)]
        elif kind == pdfium.FPDF_PAGEOBJ_TEXT:
            pdfium.FPDFPageObj_GetBounds(item, left, bottom, right, top)
            if right.value - left.value < 0.01:
                pdfium.FPDFTextObj_SetTextRenderMode(item, pdfium.FPDF_TEXTRENDERMODE_STROKE)
                pdfium.FPDFPageObj_SetStrokeWidth(item, 1)
                pdfium.FPDFPageObj_Transform(item, 1, 0, 0, 1, 0, 0)  # to work out its box again


def _is_unmapped(layer: Any) -> bool:
    """Whether the page's characters are mere glyph numbers. In old TeX fonts those are ASCII."""
    count = pdfium.FPDFText_CountChars(layer)
    sample = range(0, count, count // _SAMPLE + 1)
    codes = [
        pdfium.FPDFText_GetUnicode(layer, index)
        for index in sample
        if pdfium.FPDFText_HasUnicodeMapError(layer, index) == 1
    ]
    readable = sum(code < 128 and (chr(code).islower() or chr(code).isdigit()) for code in codes)
    return len(codes) > 0.7 * len(sample) and readable < 0.3 * len(codes)


class _Layer:
    """Finds the glyph for an offset in a page's text."""

    def __init__(self, raw: Any, text: str) -> None:
        self._raw = raw
        self._x, self._y, self._box = c_double(), c_double(), pdfium.FS_RECTF()
        self._units: list[int] = []
        if len(text.encode("utf-16-le")) != 2 * len(text):  # PDFium counts in UTF-16
            self._units = [0]
            for character in text:
                self._units.append(self._units[-1] + 1 + (character > "\uffff"))

    def glyph(self, offset: int) -> _Glyph:
        unit = self._units[offset] if self._units else offset
        index = pdfium.FPDFText_GetCharIndexFromTextIndex(self._raw, unit)
        pdfium.FPDFText_GetCharOrigin(self._raw, index, self._x, self._y)
        pdfium.FPDFText_GetLooseCharBox(self._raw, index, self._box)
        x, y, box = self._x.value, self._y.value, self._box
        if (angle := pdfium.FPDFText_GetCharAngle(self._raw, index)) > 1:  # less is a slanted font
            # A wide table is set sideways, so measure along its own lines.
            cos, sin = math.cos(turn := round(angle / _QUARTER) * _QUARTER), math.sin(turn)
            x, y = x * cos - y * sin, x * sin + y * cos
            if abs(sin) > 0.5:
                return _Glyph(x, y, box.right - box.left)
        return _Glyph(x, y, box.top - box.bottom)


def _with_accents(text: str, layer: _Layer) -> str:
    """TeX draws an accent, and then the letter under it. The text keeps its length."""

    def combined(found: re.Match[str]) -> str:
        accent, letter = layer.glyph(found.start()), layer.glyph(found.start() + 1)
        if letter.x - accent.x > 0.15 * letter.height:  # beside it, as an apostrophe is
            return found[0]
        return found[0][1].replace("ı", "i") + _ACCENTS[found[0][0]]

    return _ACCENT_AND_LETTER.sub(combined, text)


def _with_scripts(text: str, layer: _Layer) -> str:
    """Marks what is set small and off the baseline, so that 10 to the 5th isn't 105."""
    pieces, done = [], 0
    for found in _WORTH_A_LOOK.finditer(text):
        last = found.start() - 1
        start = found.end() if found[0] == "\r\n" else found.start()
        if last < done or start == len(text) or text[start].isspace() or text[last].isspace():
            continue
        base, first = layer.glyph(last), layer.glyph(start)
        # TeX's large brackets come as control characters, and stand off the baseline themselves.
        if not _is_script(base, first) or (text[last] < " " and first.y < base.y):
            continue
        end = start + 1
        while end < min(len(text), start + _LONGEST_SCRIPT) and not text[end].isspace():
            if abs(layer.glyph(end).y - first.y) > 0.05 * base.height:
                break
            end += 1
        script, resume = text[start:end], _resume(text, end, base, layer)
        marked = _marked(script, "_" if first.y < base.y else "^", text[resume : resume + 2])
        pieces += [text[done : last + 1], marked]
        done = resume
    return "".join([*pieces, text[done:]])


def _marked(script: str, sign: str, following: str) -> str:
    if script in ("st", "nd", "rd", "th"):
        return script
    if sign == "^" and script.isdigit() and _DENOMINATOR.match(following):  # as in 70 1/2
        return f" {script}"
    is_bare = _ONE_TERM.fullmatch(script) and not following[:1].isalnum()
    return f"{sign}{script}" if is_bare else f"{sign}{{{script}}}"


def _is_script(base: _Glyph, glyph: _Glyph) -> bool:
    """Text that is far smaller than its neighbour is the body's, beside a drop capital."""
    return (
        0.45 * base.height < glyph.height < 0.9 * base.height
        and 0 < glyph.x - base.x < 1.5 * base.height
        and 0.08 < abs(glyph.y - base.y) / base.height < 0.7
    )


def _resume(text: str, end: int, base: _Glyph, layer: _Layer) -> int:
    """Where the text goes on: past a line break that is only the return to the baseline."""
    if not text.startswith("\r\n", end) or end + 2 >= len(text):
        return end
    following = layer.glyph(end + 2)
    if abs(following.y - base.y) > 0.05 * base.height:
        return end
    # The break also stood for a space, unless one follows it or punctuation does.
    return end if text[end + 2].isalnum() else end + 2
