"""Formulas as TeX between dollar signs, whichever way a page typesets them."""

import re
from itertools import islice

from fetchcache.documents.html.parsing import Element, collapsed, text_of, without_controls

FORMULA = "fetchcache-formula"  # the tag that stands in for one

# These hold a formula twice over: once as MathML, and once drawn with boxes or as a picture.
_WRAPPER = re.compile(r"(?:^|\s)(?:katex|mwe-math-element|MathJax(?:_\w+)?)(?:\s|$)")
_PICTURE = re.compile(
    r"(?<![a-z])(?:inline|display|numbered)?(?:math|latex|tex|formula|equation)(?:Inl|Dsp)?(?![a-z])",
    re.IGNORECASE,
)
_DELIMITED = re.compile(r"\$\$?([^$]+)\$\$?|\\[\[(](.+)\\[\])]", re.DOTALL)
_RENDERER = re.compile(r"//latex\.|[/.](?:latex|mimetex|mathtex)(?:\.\w+)?\?|[?&]tex=")
_STYLE = re.compile(r"^\{\\(?:display|text)style (.+)\}$")  # around each of MediaWiki's
# On one line, a comment would swallow the rest. LaTeXML breaks long formulas with empty ones.
_COMMENT = re.compile(r"(\\.)|%[^\n%]*\n")
_MATH_TAGS = ("math", "mml:math", "m:math")
_LAYOUTS = {
    "msup": "{0}^{1}", "msub": "{0}_{1}", "msubsup": "{0}_{1}^{2}", "munder": "{0}_{1}",
    "mover": "{0}^{1}", "munderover": "{0}_{1}^{2}",
}  # fmt: skip
_ACCENTS = {
    "^": "hat", "ˆ": "hat", "¯": "bar", "‾": "bar", "―": "bar", "~": "tilde", "˜": "tilde",
    "˙": "dot", "¨": "ddot", "→": "vec",
}  # fmt: skip
_INVISIBLE_OPERATORS = dict.fromkeys(range(0x2061, 0x2065), " ")


def replace_formulas(root: Element) -> None:
    nested: set[Element] = set()
    for element in list(root.iter(*_MATH_TAGS, "script", "img")):
        if element in nested:
            continue
        if element.tag == "script":
            kind = element.get("type", "")
            tex = (element.text or "") if kind.startswith("math/tex") else ""
            display = "mode=display" in kind
        elif element.tag == "img":
            tex, display = _of_picture(element), False
        elif element.find(".//p") is None:  # or else it was left open, and has swallowed the page
            tex, display = _of_mathml(element), element.get("display") == "block"
            nested.update(element.iterdescendants(*_MATH_TAGS))
        else:
            continue
        tex = collapsed(_COMMENT.sub(r"\1", without_controls(tex)))
        if tex := tex.strip("$") if tex.startswith("$") else tex:
            tex = _STYLE.sub(r"\1", tex)
            _replace(_outermost(element), f" $${tex}$$ " if display else f"${tex}$")


def _of_picture(image: Element) -> str:
    parent, alt = image.getparent(), str(image.get("alt", "")).strip()
    if parent is None or not alt:
        return ""
    if delimited := _DELIMITED.fullmatch(alt):
        return delimited[1] or delimited[2]
    is_named = _PICTURE.search(image.get("class") or parent.get("class") or "")
    return alt if is_named or _RENDERER.search(image.get("src", "")[:200]) else ""


def _of_mathml(math: Element) -> str:
    for inner in math.iter():
        if "tex" in inner.get("encoding", "").lower().replace("text", "") and inner.text:
            return str(inner.text)
    return math.get("alttext") or _linear(math).translate(_INVISIBLE_OPERATORS)


def _linear(element: Element) -> str:
    tag = element.tag.rpartition(":")[2]
    if tag in ("annotation", "annotation-xml", "mphantom"):
        return ""
    if not len(element):
        text = text_of(element)
        is_word = tag in ("mtext", "mspace") or (tag in ("mi", "mo") and len(text) > 1)
        return f" {text} " if is_word else "|" * (tag == "mprescripts") + text
    parts = [_linear(child) + collapsed(child.tail or "") for child in element]
    return collapsed(element.text or "") + _arranged(tag, parts, element)


def _arranged(tag: str, parts: list[str], element: Element) -> str:
    if tag == "mover" and len(parts) == 2 and (accent := _ACCENTS.get(parts[1].strip())):
        return f"\\{accent}{{{parts[0].strip()}}}"
    if tag in _LAYOUTS:
        return _LAYOUTS[tag].format(*map(_grouped, [*parts, "", ""]))
    if tag == "mfrac" and len(parts) == 2:
        command = "binom" if element.get("linethickness", "1")[:2] in ("0", "0p") else "frac"
        return f"\\{command}{{{parts[0]}}}{{{parts[1]}}}"
    if tag == "msqrt":
        return f"\\sqrt{{{_joined(parts)}}}"
    if tag == "mroot" and len(parts) == 2:
        return f"\\sqrt[{parts[1]}]{{{parts[0]}}}"
    if tag == "mfenced":
        inside = element.get("separators", ",")[:1].join(parts)
        return f"{element.get('open', '(')}{inside}{element.get('close', ')')}"
    if tag == "mtable":
        return "\\begin{matrix}" + " \\\\ ".join(parts) + "\\end{matrix}"
    if tag == "mmultiscripts":
        split = parts.index("|") if "|" in parts[1:] else len(parts)
        return _scripts(parts[split + 1 :], "{}") + _scripts(parts[1:split], "", parts[0])
    return " & ".join(parts) if tag in ("mtr", "mlabeledtr") else _joined(parts)


def _scripts(parts: list[str], anchor: str, base: str = "") -> str:
    marked = "".join(f"{'_^'[n % 2]}{_grouped(it)}" for n, it in enumerate(parts) if it)
    return base + (marked and anchor + marked)


def _joined(parts: list[str]) -> str:
    """Two numbers side by side must not read as one."""
    pairs = zip(["", *parts], parts, strict=False)
    return "".join(" " * (last[-1:].isdigit() and it[:1].isdigit()) + it for last, it in pairs)


def _grouped(part: str) -> str:
    part = part.strip()
    return part if len(part) == 1 else f"{{{part}}}"


def _outermost(element: Element) -> Element:
    for ancestor in islice(element.iterancestors(), 3):
        if ancestor.tag == "mjx-container" or _WRAPPER.search(ancestor.get("class", "")):
            return ancestor
    return element


def _replace(element: Element, text: str) -> None:
    element.clear(keep_tail=True)
    element.tag, element.text = FORMULA, text
