"""One request as the cache sees it: its key, and how old a response it will take."""

from __future__ import annotations

from collections.abc import Iterable

from fetchcache.core.key import CacheKey
from fetchcache.http import cookies, rfc9111
from fetchcache.http.config import Config
from fetchcache.http.messages import Request
from fetchcache.http.variants import variant_of
from fetchcache.keys import secrets
from fetchcache.keys.url import RESPONSES
from fetchcache.session import Session
from fetchcache.support.hashing import digest


class Lookup:
    """A request, with the options and the session that it is made under.

    `for_session` is how documents ask: a page lasts as long as the session if no ttl says
    otherwise, and a temporary redirect is remembered too.
    """

    __slots__ = (
        "by_origin",
        "cache",
        "config",
        "key",
        "limits",
        "narrowed_by",
        "pins_redirects",
        "refresh",
        "request",
        "session",
        "transport",
        "variant",
    )

    def __init__(
        self, request: Request, config: Config, session: Session, for_session: bool = False
    ) -> None:
        self.request = request
        self.transport = request.transport
        self.config = config
        self.session = session
        self.cache = session.open_cache()
        self.by_origin, self.limits = config.policy(request.url, self.cache.ttl, for_session)
        self.pins_redirects = for_session and not self.by_origin
        self.variant = variant = variant_of(request, config, self.by_origin)
        try:
            name = config.rules.key(str(request.url))
        except ValueError:  # too long for a key, but whether to answer it is up to the origin
            name, self.variant = digest(str(request.url)), variant._replace(obstacle="long-url")
        self.key = CacheKey(RESPONSES, name, variant.key)
        self.narrowed_by: dict[str, str] = {}
        self.refresh = "no-cache" in variant.wanted  # whatever is kept won't do
        if variant.wanted:
            self.limits = rfc9111.request_limits(self.limits, variant.wanted)

    @property
    def url_secrets(self) -> list[str]:
        """The hashes of the credentials in its URL."""
        return secrets.hashed_in(self.key.name)  # type: ignore[arg-type]

    @property
    def has_credentials(self) -> bool:
        """Whether anything in it may say who is asking."""
        variant = self.variant
        return bool(
            variant.cookies or variant.secrets or self.url_secrets or self.request.route.is_private
        )

    def vary_value(self, name: str) -> str:
        """Something about this request that its key leaves out. The names are stored."""
        if name == "url":
            return digest(str(self.request.url))
        if name == "jar":
            return self.transport.jar()
        if name == "pinned":
            return str(self.pins_redirects)
        if name == "timeouts":
            return self.transport.socket_timeouts()
        values = self.request.headers.getall(name.removeprefix("header:"), [])
        if name == "header:cookie":
            named = self.config.ignored_cookies
            values = [pair for value in values for pair in cookies.sent(value, also=named)]
        return digest(repr(values))

    def fits(self, vary: dict[str, str]) -> bool:
        return all(self.vary_value(name) == value for name, value in vary.items())

    def narrow_key(self, names: Iterable[str]) -> None:
        """Move to a key beside the one whose response doesn't fit, so that both stay stored."""
        own = {name: self.vary_value(name) for name in names}
        self.key = self.key.with_variant(digest(f"{self.key.variant} {own}"))
        self.narrowed_by = self.narrowed_by | own
