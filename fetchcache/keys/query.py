"""Search-query identity: folds how a query is typed, never what it asks."""

import re
from unicodedata import normalize

from fetchcache.keys.memo import MEMOS, Memo, checked
from fetchcache.support.hashing import digest

_OPERATORS = frozenset({"OR", "AND", "NOT"})
_FIELDS = frozenset({"site", "filetype", "ext", "intitle", "inurl", "intext", "before", "after"})
_QUOTES = str.maketrans("“”„‟«»‘’‚‛", '""""""\'\'\'\'')
_SENTENCE_MARKS = ".,;:!?…"
# Marks of other scripts have no second life as symbols, except between digits.
_SCRIPT_MARK = "[¿¡。、，．！？；：｡､،؛؟۔।॥։።፣፤፧။၊។៕།‽]"
_SCRIPT_MARKS = re.compile(rf"(?<!\d){_SCRIPT_MARK}|{_SCRIPT_MARK}(?!\d)")
_HAS_WORD = re.compile(r"[^\x00-/:-@\[-`{-\x7f]").search
_memo = Memo()


def normalize_query(query: str) -> str:
    text = checked(query, "query")
    if not text.isascii():
        text = _SCRIPT_MARKS.sub(" ", _composed(text).translate(_QUOTES))
    words = text.split()
    if len(words) > 1 and words[-1] in ("?", "!", ".", "…"):
        words.pop()
    folded = " ".join([_fold(word) for word in words if word != ","]) or query.strip()
    # Lower case can undo composition, and gives Greek two forms of sigma.
    return folded if folded.isascii() else _composed(folded).replace("ς", "σ")


def _composed(text: str) -> str:
    # Sorting a long run of combining marks is quadratic, so such text is composed in pieces.
    return "".join([normalize("NFC", piece) for piece in re.findall(r"(?s).{1,500}\W{0,30}", text)])


def _fold(word: str) -> str:
    if not word.isalnum():
        word = _without_sentence_marks(word)
    # lower(), not casefold(): Maße and Masse are two words. A URL's path is case-sensitive.
    return word if word in _OPERATORS or "://" in word else word.lower()


def _without_sentence_marks(word: str) -> str:
    quoted = word.rstrip(_SENTENCE_MARKS)
    inner = quoted.rstrip('"')
    core = inner.rstrip(_SENTENCE_MARKS)
    marks = word[len(core) :]
    is_symbol = (
        not _HAS_WORD(core)  # "??", ".*?"
        or marks.startswith("::")  # "std::"
        or (marks.startswith(":") and core.lstrip("-").lower() in _FIELDS)
        or (marks.startswith("!") and core.isascii() and (len(core) == 1 or core.isdigit()))  # "n!"
    )
    return word if is_symbol else core + quoted[len(inner) :]


def query_key(query: str) -> str:
    """A hash that ignores case, spacing and sentence punctuation, but not order or symbols."""
    return _memo.known.get(query) or _memo.add(query, f"query:{digest(normalize_query(query))}")


MEMOS[query_key] = _memo.known
