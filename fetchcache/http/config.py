"""A wrapped client's options, checked."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tenacity import AsyncRetrying
from yarl import URL

from fetchcache.core.freshness import Limits
from fetchcache.core.retry import checked_policy
from fetchcache.hosts.politeness import Politeness
from fetchcache.keys.url import UrlRules, register_for_responses
from fetchcache.support import clock, options

DEFAULT_TTL = 600.0

Ttl = clock.Duration | Callable[[URL], clock.Duration | None] | None

# Left out of the key, unless a response's Vary names them.
_INCIDENTAL = frozenset({
    "referer", "cache-control", "pragma", "traceparent", "tracestate", "baggage", "b3",
    "x-b3-traceid", "x-b3-spanid", "x-b3-parentspanid", "x-b3-sampled", "x-b3-flags",
    "uber-trace-id", "sentry-trace", "x-amzn-trace-id", "x-cloud-trace-context",
    "x-datadog-trace-id", "x-datadog-parent-id", "x-datadog-sampling-priority", "x-datadog-tags",
    "request-id", "x-request-id", "x-correlation-id",
})  # fmt: skip
_MAX_POLICIES = 256


class Policy(NamedTuple):
    """Who decides what is fresh for one URL. `limits.ttl` is the user's lifetime, or a cap."""

    by_origin: bool
    limits: Limits


class Config:
    """The options of one `CacheMiddleware`."""

    def __init__(
        self,
        *,
        ttl: Ttl,
        freshness: str | None,
        identity: str | None,
        safe_post: Callable[[URL], object] | None,
        retry: AsyncRetrying | None,
        politeness: Politeness | None,
        inner: Iterable[Any],
        rules: UrlRules,
        max_body: int,
        ignore_headers: Iterable[str],
        ignore_cookies: Iterable[str],
        keep: Callable[[Any], Any] | None,
        stale_if_error: clock.Duration | None,
        stale_while_revalidate: clock.Duration | None,
    ) -> None:
        if freshness not in (None, "session", "http"):
            raise ValueError(f"freshness must be 'session' or 'http', not {freshness!r}")
        if not isinstance(rules, UrlRules):
            raise TypeError(f"rules must be a UrlRules, not {type(rules).__name__}")
        if keep is not None and not callable(keep):
            raise TypeError("keep must be a function of the response")
        if identity is not None and not options.text("identity", identity):
            raise ValueError("identity can't be empty: it is a name for this client")
        if politeness is not None and not isinstance(politeness, Politeness):
            raise TypeError(f"politeness must be a Politeness, not {type(politeness).__name__}")
        self._ttl_of = ttl if callable(ttl) else None
        self._ttl = None if callable(ttl) else clock.optional_seconds("ttl", ttl)
        options.plain_functions(ttl=self._ttl_of, safe_post=safe_post)
        self._freshness = freshness
        self.identity = identity
        self.safe_post = safe_post
        self.retry = checked_policy(retry)
        self.politeness = politeness
        every = [politeness, *(politeness.hosts or {}).values()] if politeness else []
        self.obeys_robots = any(it.robots for it in every)
        self.longest_pause = math.inf  # for a client that times its requests by other means
        self.inner = _middlewares(inner)
        self.rules = register_for_responses(rules)
        self.max_body = options.whole_number("max_body", max_body, least=0)
        named = {name.lower() for name in options.names("ignore_headers", ignore_headers)}
        self.ignored_headers = _INCIDENTAL | named
        self.ignored_cookies = frozenset(options.names("ignore_cookies", ignore_cookies))
        self.keep = keep
        self.stale_if_error = clock.grace("stale_if_error", stale_if_error)
        self.stale_while_revalidate = clock.grace("stale_while_revalidate", stale_while_revalidate)
        self.variants: dict[object, Any] = {}  # see `variant_of`
        self._policies: dict[object, Policy] = {}
        self._fingerprint = [
            sorted(named), sorted(self.ignored_cookies),
            rules.fold_slash, rules.ignore_params, rules.keep_params,
            *([identity] if identity else []),
        ]  # fmt: skip

    def fingerprint(self, by_origin: bool) -> str:
        """In every key: what a lax client stored must not answer a strict one."""
        return repr(["http" if by_origin else "session", *self._fingerprint])

    def policy(self, url: URL, session_ttl: float | None, for_session: bool) -> Policy:
        """With `for_session`, a page that no ttl covers lasts as long as the session."""
        ttl = self._ttl
        if self._ttl_of is not None:
            ttl = clock.optional_seconds("what ttl returns", self._ttl_of(url), zero=True)
        case = (ttl, session_ttl, for_session)
        if (policy := self._policies.get(case)) is None:
            if len(self._policies) >= _MAX_POLICIES:
                self._policies.clear()
            policy = self._policies[case] = self._policy(*case)
        return policy

    def _policy(self, own: float | None, session_ttl: float | None, for_session: bool) -> Policy:
        ttl = session_ttl if own is None else own
        if self._freshness is not None:
            by_origin = self._freshness == "http"
        elif self._ttl_of is not None:
            by_origin = own is None
        else:
            by_origin = ttl is None and not for_session
        if ttl is None:
            ttl = DEFAULT_TTL if self._freshness == "session" else math.inf
        return Policy(by_origin, Limits(ttl, self.stale_while_revalidate, self.stale_if_error))


def _middlewares(inner: Iterable[Any]) -> tuple[Any, ...]:
    if not isinstance(inner, Iterable) or not all(map(callable, found := tuple(inner))):
        raise TypeError("inner must be a list of client middlewares, such as [limiter]")
    return found
