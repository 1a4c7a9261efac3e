"""Replaces the credentials that a URL can carry with hashes."""

import re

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
