"""One warning, with the fix, for each reason that responses aren't kept."""

from collections.abc import Mapping

from fetchcache.core.cache import Cache
from fetchcache.core.events import log

_IDENTITY = "If this is one known client, name it: wrap(client, identity='my-crawler')."
_BY_HAND = "Keep what you need with @cached_artifact."
_OUTER = "Give it to ClientSession(middlewares=...)."

# Why, and the fix in Python, by `Cache-Status` detail. An error status, or what `keep` refuses, is
# no surprise to anyone.
_STORE_ADVICE = {
    "credentials": ("their requests have a header or a parameter that may be a secret.", _IDENTITY),
    "cookies": ("they belong to one cookie jar.", _IDENTITY),
    "new-cookie": ("they set a cookie, and so belong to one cookie jar.", _IDENTITY),
    "route": (
        "the client has its own SSLContext, connector, proxy password or inner middlewares.",
        _IDENTITY,
    ),
    "private": ("the origin marks them private.", _IDENTITY),
    "vary": (
        "they vary by a header that is left out of the key.",
        "Don't ignore or send that header.",
    ),
    "vary-any": ("the origin says Vary: *.", _BY_HAND),
    "no-store": ("the origin says no-store.", _BY_HAND),
    "secret-header": ("a header of theirs holds a token.", "Keep the body with @cached_artifact."),
    "max-body": ("they are too large.", "Raise the limit: wrap(client, max_body=...)."),
}
# These defeat memory as well, so they are worth a word with no store too.
_MEMORY_ADVICE = {
    "rotating-cookie": ("each changes a cookie that is in the key.", _IDENTITY),
    "no-lifetime": ("the origin gives them no lifetime.", "Give them one: wrap(client, ttl=600)."),
    "not-whole": (
        "nothing shows that their bodies are whole.",
        "If you can check them, keep them with @cached_artifact.",
    ),
    "max-bytes": (
        "there is no room for them.",
        "Raise Session(max_bytes=...), or fetch fewer at once.",
    ),
    "unread": ("their bodies were left unread for a while.", "Read each body as it comes."),
    "inner": ("an inner middleware adds a credential, which the key can't see.", _OUTER),
    "digest-auth": ("they are signed by a middleware that isn't the client's own.", _OUTER),
}


class Adviser:
    """Counts a session's responses that aren't kept, and warns once for each cause."""

    fixes: Mapping[str, str] | None = None  # in place of those in Python, for a command's users

    def __init__(self, cache: Cache) -> None:
        self._meter = cache.meter
        self._has_store = cache.tier is not None
        self._warned: set[str] = set()

    def note(self, reason: str, host: str | None) -> None:
        advice = _MEMORY_ADVICE.get(reason) or (self._has_store and _STORE_ADVICE.get(reason))
        if not advice:
            return
        self._meter.unstored += self._has_store
        # A jar's first cookie and the requests that then carry it are one cause.
        cause = "cookies" if reason == "new-cookie" else reason
        if cause not in self._warned:
            self._warned.add(cause)
            fate = "aren't reused" if reason in _MEMORY_ADVICE else "stay out of the store"
            why, fix = advice
            if self.fixes is not None:
                fix = self.fixes.get(reason, "")
            log.warning("responses from %s %s (%s): %s", host, fate, reason, f"{why} {fix}".strip())
