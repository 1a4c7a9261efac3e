"""Replaces the credentials that a URL can carry with hashes."""

import re
from functools import lru_cache

from fetchcache.support.hashing import digest

_HASHED = re.compile(r"sha256-[0-9a-f]{32}")
_SECRET_ENDINGS = (
    "token", "secret", "password", "passwd", "signature", "credential", "sessionid",
    "[_-]key", "apikey", "accesskey", "authkey", "secretkey",
)  # fmt: skip
_SECRET_NAMES = ("key", "sig", "pwd", "auth", "authorization", "jwt", "phpsessid")
# Looking back from each "=" is several times faster than trying each name at each delimiter.
_SECRET_VALUE = re.compile(
    "=(?i:{})([^&#]+)".format(
        "|".join(
            [f"(?<={ending}=)" for ending in _SECRET_ENDINGS]
            + [f"(?<=[?&;#]{name}=)" for name in _SECRET_NAMES]
        )
    )
)
# The same, escaped once or more inside another parameter: ?next=%2Fa%3Ftoken%3D...
_ESCAPE = "%(?:25){0,3}"
_ESCAPED_VALUE = re.compile(
    rf"(?i)((?:{'|'.join(_SECRET_ENDINGS)}|(?:=|{_ESCAPE}(?:3F|26|3B|23))"
    rf"(?:{'|'.join(_SECRET_NAMES)})){_ESCAPE}3D)((?:(?!{_ESCAPE}(?:26|23))[^&#])++)"
)
_SLASH, _AT = f"(?:/|{_ESCAPE}2F)", f"(?:@|{_ESCAPE}40)"
_NESTED_USERINFO = re.compile(
    rf"(?i)((?::|{_ESCAPE}3A){_SLASH}{{2}})((?:(?!{_SLASH}|{_AT})[^&#]){{1,500}}+)(?={_AT})"
)
_HASHED_VALUE = re.compile(r"(?<![^?&;#])([^?&;#=]*+)=(sha256-[0-9a-f]{32})")
# Named like a secret, but only a place in a list of results.
_CURSOR = re.compile(
    r"(?i)(?:page|paging|pagination|next|prev|previous|continuation|continue|resumption|resume"
    r"|cursor|scroll|skip|delta|sync|start|starting|after|before|until|evaluated|forward|backward"
    r"|marker|offset)[_-]?(?:token|key)\Z"
)
_SECRET_HEADER = re.compile(
    r"(?i)(?:token|secret|password|credentials?|session-?id|authorization|authentication-info|jwt"
    r"|(?:api|access|auth|secret|session|subscription)[_-]?key|^x-(?:auth|session))\Z"
)
# Browsers are told these so that they can use them, so what they hold is public.
_PUBLIC_HEADERS = ("access-control-", "content-security-policy", "report", "nel", "expect-ct")
_URL_IN_HEADER = re.compile(r"[^\s<>\"',]+")
# Where a password can sit in text that doesn't parse as a URL, or lacks its scheme.
_LOOSE_USERINFO = re.compile(r"(?s)(.*?//)(.*)@|(?!mailto:)()([^\s/:@]*:\S*)@")


def hash_userinfo(userinfo: str) -> str:
    return userinfo if _HASHED.fullmatch(userinfo) else f"sha256-{digest(userinfo)}"


def hash_loose_userinfo(text: str) -> str:
    # Cutting at the last "@" first keeps the match linear: it succeeds at its first try.
    found = _LOOSE_USERINFO.match(text, 0, text.rfind("@") + 1)
    if found is None:
        return text
    lead, userinfo = found.group(1, 2) if found[1] else found.group(3, 4)
    return f"{lead}{hash_userinfo(userinfo)}@{text[found.end() :]}"


def hash_parameters(url: str) -> str:
    """Hash the values of parameters such as `api_key` and `access_token`."""
    return _SECRET_VALUE.sub(_hashed_value, url)


def _hashed_value(found: re.Match[str]) -> str:
    return f"=sha256-{digest(found[1])}"


def hash_escaped_parameters(url: str) -> str:
    """Hash the secrets of a URL that is itself the value of a parameter."""
    start, mark, query = url.partition("?")
    if "%" in url:
        start, query = (_ESCAPED_VALUE.sub(_hashed_secret, it) for it in (start, query))
    if "%" in query or "@" in query:
        query = _NESTED_USERINFO.sub(_hashed_secret, query)
    return start + mark + query


def _hashed_secret(found: re.Match[str]) -> str:
    return found[1] + hash_userinfo(found[2])  # which leaves a hash as it is


def hashed_in(key: str) -> list[str]:
    """The hashes of the credentials in a URL's key. A page cursor is hashed too, but isn't one."""
    if "=sha256-" not in key:
        return []
    return [value for name, value in _HASHED_VALUE.findall(key) if not _CURSOR.search(name[-40:])]


@lru_cache(maxsize=1024)
def is_secret_header(name: str) -> bool:
    is_public = _CURSOR.search(name) or name.lower().startswith(_PUBLIC_HEADERS)
    return bool(_SECRET_HEADER.search(name)) and not is_public


def header_has_secret(name: str, value: str) -> bool:
    """Whether a response's header is named like a secret, or has a URL that holds one."""
    if is_secret_header(name):
        return True
    if not ("=" in value or "@" in value) or name.lower().startswith(_PUBLIC_HEADERS):
        return False
    return any(
        hashed_in(hash_parameters(url))
        or hash_escaped_parameters(url) != url
        or "@" in url.partition("//")[2].partition("/")[0]
        for url in _URL_IN_HEADER.findall(value)
    )
