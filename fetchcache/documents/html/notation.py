"""How each format writes the marks inside a paragraph, and code."""

import re
import unicodedata
from urllib.parse import quote, urljoin

# Stand-ins until a paragraph is whole. They are non-characters, which no page has a use for.
LINE_BREAK, _OPEN, _CLOSE = "\ufdd0", "\ufdd1", "\ufdd2"
# Before a sign that is markup only by its neighbours, which may be in other elements.
_DOUBT = "\ufdd3"
_CODE_EDGE = "\ufdd4"

_INVISIBLE = re.compile("[\xad\u200b\ufeff]")
_SCRIPT = re.compile(f"{_OPEN}([^{_OPEN}{_CLOSE}]*){_CLOSE}")
_ONE_TERM = re.compile(r"[-+−]?\d+|[^\W\d_]")
_RUNS_ON = re.compile(r"[^\W_]|[.,]\d")
_SPEAKS_FOR_ITSELF = re.compile(r"\\?\[.*\]|[®™©*†‡§°′″,\\\s]+")
_ORDINALS = ("st", "nd", "rd", "th")

_TEX = r"\\\(.{1,400}?\\\)|\\\[.{1,400}?\\\]|\$\$[^$]{1,400}\$\$|\$[^\s$][^$]{0,200}(?<!\s)\$(?!\d)"
_MARKUP = re.compile(
    rf"({_TEX})|`|\\(?![^\W_]|\s)|(?<!\s)\*|\*(?!\s)|(?<![^\W_])_|_(?![^\W_])|([~<&\]])",
    re.DOTALL,
)
_MARKUP_AFTER_ALL = re.compile(
    rf"{_DOUBT}(?:(?=~{_DOUBT}?~|<[A-Za-z/!?]|<[\w.+-]{{1,64}}@|&#?\w{{1,32}};|\][(:])"
    r"|(?<![^\W_].)(?=_))"
)
_MAY_BE_MARKUP = re.compile(r"[`\\*_~<&\]]")
_BLOCK_MARKUP = re.compile(
    r"(?m)^(?:\d{1,9}(?=[.)](?: |$))|(?=#{1,6}(?: |$)|>|[-+*](?: |$)|[-=_*][-=_* ]*$))"
)
_CLOSING_HASHES = re.compile(" (?=#+$)")
_BRACKETS = re.compile(r"(`+).*?\1|\\.|([\[\]])")
_BACKTICKS = re.compile("`+")
_UNSAFE_IN_LINK = re.compile(r"[\s<>()\\|`\x00-\x1f]")


def around(text: str, before: str, after: str) -> str:
    """Marks hug the words, so spaces at either end stay outside them."""
    words = text.strip().strip(LINE_BREAK).strip()
    if not words:
        return text
    lead, _, trail = text.partition(words)
    return f"{lead}{before}{words}{after}{trail}"


def script(text: str, sign: str, after_digit: bool, escaping: bool) -> str:
    """A superscript or a subscript, as in TeX."""
    words = text.strip()
    if _SPEAKS_FOR_ITSELF.fullmatch(words) or (after_digit and words in _ORDINALS and sign == "^"):
        return text
    return around(text, _DOUBT * (escaping and sign == "_") + sign + _OPEN, _CLOSE)


def finished(text: str) -> list[str]:
    """The lines of a paragraph, with spaces collapsed."""
    if not text.isascii():  # soft hyphens and the like aren't seen, and would foil a search
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    if _OPEN in text:
        text = _SCRIPT.sub(_braced, text).replace(_OPEN, "{").replace(_CLOSE, "}")
    if _DOUBT in text:
        text = _MARKUP_AFTER_ALL.sub(r"\\", text).replace(_DOUBT, "")
    if _CODE_EDGE in text:  # spans that touch must be one, or their backticks would be read as code
        text = text.replace(f"`{_CODE_EDGE * 2}`", "").replace(_CODE_EDGE, "")
    if LINE_BREAK not in text:
        return [line] if (line := " ".join(text.split())) else []
    return [line for part in text.split(LINE_BREAK) if (line := " ".join(part.split()))]


def _braced(found: re.Match[str]) -> str:
    bare = _ONE_TERM.fullmatch(found[1]) and not _RUNS_ON.match(found.string, found.end())
    return found[1] if bare else f"{{{found[1]}}}"


def escaped(text: str) -> str:
    """Escapes only what Markdown could misread, since each backslash costs a token."""
    if not _MAY_BE_MARKUP.search(text):
        return text
    return _MARKUP.sub(lambda found: found[1] or (_DOUBT if found[2] else "\\") + found[0], text)


def heading(text: str, level: int) -> str:
    return "#" * level + _CLOSING_HASHES.sub(r" \\", f" {text}")


def escaped_line_starts(text: str) -> str:
    return _BLOCK_MARKUP.sub(r"\g<0>\\", text)


def code_span(text: str) -> str:
    if "`" not in text:
        return around(text, f"{_CODE_EDGE}`", f"`{_CODE_EDGE}")
    ticks = _longer_than_any(text, 1)
    return around(text, f"{ticks} ", f" {ticks}")


def fenced(code: str, language: str) -> str:
    fence = _longer_than_any(code, 3)
    return f"{fence}{language}\n{code}\n{fence}"


def _longer_than_any(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in _BACKTICKS.findall(text))])


def absolute(base: str, reference: str) -> str | None:
    """None for a script, inline data, or anything else that can't be followed."""
    try:
        url = urljoin(base, reference.strip())
    except ValueError:
        return None
    if url[:11].lower().startswith(("javascript:", "data:", "vbscript:", "blob:", "about:")):
        return None
    return _UNSAFE_IN_LINK.sub(lambda found: quote(found[0]), url)


def link(label: str, url: str) -> str:
    if ("[" in label or "]" in label) and "![" not in label:
        label = _BRACKETS.sub(lambda found: f"\\{found[2]}" if found[2] else found[0], label)
    return around(label, "[", f"]({url})")
