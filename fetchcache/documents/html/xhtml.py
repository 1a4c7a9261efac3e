"""XHTML's CDATA sections, spelled so that an HTML parser doesn't take them for comments."""

import re
from html import escape

_MARKUP = re.compile(
    r"<(?:!--.*?(?:-->|\Z)|!\[CDATA\[(?P<text>.*?)(?:\]\]>|\Z)"
    r"|(?P<script_tag>/?(?:script|style)(?:\s[^<>]*+)?>))",
    re.DOTALL,
)


def without_cdata(source: str) -> str:
    in_script = False

    def spelled(found: re.Match[str]) -> str:
        nonlocal in_script
        if tag := found["script_tag"]:
            in_script = not (tag.startswith("/") or tag.endswith("/>"))
        if (text := found["text"]) is None:
            return found[0]
        # HTML reads no references in a script, which may hold JSON-LD or a formula.
        return text.replace("</", r"<\/") if in_script else escape(text, quote=False)

    return _MARKUP.sub(spelled, source) if "<![CDATA[" in source else source
