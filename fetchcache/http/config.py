"""A middleware's options, checked."""

from collections.abc import Callable, Iterable
from typing import Any

from aiohttp import ClientResponse
from tenacity import AsyncRetrying

from fetchcache.core.retry import checked_policy
from fetchcache.keys.url import UrlRules
from fetchcache.support import clock, options

DEFAULT_TTL = 600.0

# Left out of the key, unless a response's Vary names them.
_INCIDENTAL = frozenset({
    "referer", "cache-control", "pragma", "traceparent", "tracestate", "baggage", "b3",
    "x-b3-traceid", "x-b3-spanid", "x-b3-parentspanid", "x-b3-sampled", "x-b3-flags",
    "uber-trace-id", "sentry-trace", "x-amzn-trace-id", "x-cloud-trace-context",
    "x-datadog-trace-id", "x-datadog-parent-id", "x-datadog-sampling-priority", "x-datadog-tags",
    "request-id", "x-request-id", "x-correlation-id",
})  # fmt: skip


class Config:
    def __init__(
        self,
        *,
        ttl: clock.Duration | None,
        freshness: str,
        retry: AsyncRetrying | None,
        rules: UrlRules,
        max_body: int,
        ignore_headers: Iterable[str],
        ignore_cookies: Iterable[str],
        keep: Callable[[ClientResponse], Any] | None,
        stale_if_error: clock.Duration | None,
        stale_while_revalidate: clock.Duration | None,
    ) -> None:
        if freshness not in ("session", "http"):
            raise ValueError(f"freshness must be 'session' or 'http', not {freshness!r}")
        if not isinstance(rules, UrlRules):
            raise TypeError(f"rules must be a UrlRules, not {type(rules).__name__}")
        if keep is not None and not callable(keep):
            raise TypeError("keep must be a function of the response")
        self.ttl = clock.optional_seconds("ttl", ttl)
        self.default_ttl = DEFAULT_TTL
        self.by_rfc = freshness == "http"
        self.retry = checked_policy(retry)
        self.rules = rules
        self.max_body = options.whole_number("max_body", max_body, least=0)
        named = {name.lower() for name in options.names("ignore_headers", ignore_headers)}
        self.ignored_headers = _INCIDENTAL | named
        self.ignored_cookies = frozenset(options.names("ignore_cookies", ignore_cookies))
        self.keep = keep
        self.stale_if_error = clock.grace("stale_if_error", stale_if_error)
        self.stale_while_revalidate = clock.grace("stale_while_revalidate", stale_while_revalidate)
        self.variants: dict[object, Any] = {}  # see identity.variant
        # In every key: what a lax middleware stored must not answer a strict one.
        self.fingerprint = repr([
            freshness, sorted(named), sorted(self.ignored_cookies),
            rules.fold_slash, rules.ignore_params, rules.keep_params,
        ])  # fmt: skip
