"""Answers a plain hit before aiohttp builds the request, which is most of what a hit costs.

It decides nothing. It recalls the key that the middleware worked out for an earlier hit with the
same origin, headers and cookies, all of which it reads again on each call. Whatever it doesn't
know goes the usual way.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Mapping
from http.cookies import BaseCookie
from operator import attrgetter
from typing import Any, NamedTuple

from aiohttp import ClientResponse, ClientSession, ClientTimeout, RequestInfo
from multidict import CIMultiDictProxy
from yarl import URL

from fetchcache.core.cache import Cache
from fetchcache.core.freshness import Limits
from fetchcache.core.key import EVERY_VARIANT, CacheKey
from fetchcache.core.protocols import HIT
from fetchcache.http.aiohttp import compat, responses
from fetchcache.http.aiohttp.hop import Caching
from fetchcache.http.answers import hit_fields
from fetchcache.http.messages import Response
from fetchcache.http.records import ResponseDecoder, ResponseRecord
from fetchcache.http.respond import is_plain_hit
from fetchcache.http.robots import KnownRules, is_known_to_be_allowed
from fetchcache.http.sharing import may_be_stored
from fetchcache.keys import secrets
from fetchcache.keys.url import RESPONSES
from fetchcache.support import clock

_MAX_SHAPES = 1024
_MAX_TARGETS = 4096
_LONGEST_TARGET = 512
_KNOWN_OPTIONS = frozenset({
    "allow_redirects", "max_redirects", "headers", "params", "ssl", "timeout", "raise_for_status",
})  # fmt: skip
_AS_GET_CALLS = {"allow_redirects": True}
_needs_no_escape = re.compile(r"[A-Za-z0-9._-]+").fullmatch
_new_tuple = tuple.__new__
_coded_value = attrgetter("coded_value")

Pairs = tuple[tuple[str, str], ...]


class _Target(NamedTuple):
    """What follows from a URL alone."""

    url: URL  # as it is sent, so with no fragment
    origin: str  # and whether it holds a credential
    table: Any  # of its variants
    real_url: URL


class _Lesson(NamedTuple):
    """What the middleware made of one shape of request."""

    variant: str
    method: str
    headers: CIMultiDictProxy[str]
    by_origin: bool
    client_id: str
    read_bufsize: int
    decoder: ResponseDecoder | None  # None if its responses stay out of a store


class Recalled(NamedTuple):
    """A hit."""

    response: ClientResponse
    record: ResponseRecord
    cache: Cache
    limits: Limits


class Unlearnt(NamedTuple):
    """A call that must go the usual way, and may show what its shape means."""

    shape: tuple[object, ...]  # everything but the path that the request is built from
    table: Hashable


class MaybeStored(NamedTuple):
    """A call that memory can't answer, but a store is likely to."""

    target: _Target
    lesson: _Lesson
    cache: Cache
    limits: Limits
    # What the call's request would be built from now, in case it has to be after all.
    own_headers: Pairs
    default_headers: Pairs
    cookies: BaseCookie[str]

    async def read(self, client: ClientSession) -> ClientResponse | None:
        target, lesson, cache, limits = self[:4]
        assert cache.tier is not None and lesson.decoder is not None
        key = CacheKey.at(target.table, lesson.variant)
        record: Any = await cache.tier.read_ahead(key, lesson.decoder)
        if record is None or not is_plain_hit(cache, record, limits):
            return None
        return _replay(client, target, lesson, record)


class Shortcut:
    """For one client, as long as `middlewares` are its only ones and nothing else has changed."""

    def __init__(
        self, caching: Caching, middlewares: tuple[object, ...], for_session: bool = False
    ) -> None:
        self.caching = caching
        self._middlewares = middlewares
        self._for_session = for_session
        self._state: tuple[object, ...] | None = None
        self._is_plain = False
        self._lessons: dict[tuple[object, ...], _Lesson] = {}
        self._targets: dict[str, _Target] = {}

    def recall(
        self,
        client: ClientSession,
        method: str,
        url: str | URL,
        options: Mapping[str, Any],
        accept: Callable[[Response], bool] | None = None,
    ) -> Recalled | MaybeStored | Unlearnt | None:
        """With None the call must go the usual way, which also raises whatever is wrong with it."""
        try:
            if compat.client_state(client) != self._state:
                self._start_afresh(client)
            if not self._is_plain or (options != _AS_GET_CALLS and not _is_plain(options)):
                return None
            params = options.get("params")
            known = None if params or type(url) is not str else self._targets.get(url)
            sent, origin, table, _ = target = known or self._target(client, url, params)
            session, config = self.caching.session_for(client), self.caching.config
            cache = session.cache
            if (variants := cache.tables.get(table)) is None and cache.tier is None:
                return None
            if config.obeys_robots and not is_known_to_be_allowed(
                sent, config.politeness, session.part(KnownRules)
            ):
                return None
            by_origin, limits = config.policy(sent, cache.ttl, self._for_session)
            own = tuple(given.items()) if (given := options.get("headers")) else ()
            default = tuple(given.items()) if (given := compat.default_headers(client)) else ()
            cookies = compat.cookie_jar(client).filter_cookies(sent)
            shape = (
                method,
                origin,
                by_origin,
                cache.meter,  # stands for the session, where a known client's first hit is noted
                options.get("ssl", True),
                own,
                default,
                (*cookies, *map(_coded_value, cookies.values())) if cookies else (),
            )
            lesson = self._lessons.get(shape)
        except Exception:
            return None
        if lesson is None:
            return Unlearnt(shape, table)
        record: Any = variants and variants.get(lesson.variant)
        if not record:
            if lesson.decoder is None or not _may_read_ahead(cache):
                return None
            return _new_tuple(MaybeStored, (target, lesson, cache, limits, own, default, cookies))
        if accept is not None and not accept(record.value):
            return None
        if not is_plain_hit(cache, record, limits):
            return None
        response = _replay(client, target, lesson, record)
        return _new_tuple(Recalled, (response, record, cache, limits))

    def learn(self, call: Unlearnt, response: ClientResponse) -> None:
        """From the response that the usual way gave, if that was a hit with no more to it."""
        answer = responses.answer_of(response)
        if answer is None or answer.outcome is not HIT or response.history:
            return
        lookup = answer.lookup
        if lookup.variant.wanted or lookup.key.table != call.table or not self._is_plain:
            return
        if len(self._lessons) >= _MAX_SHAPES:
            self._lessons.clear()
        self._lessons[call.shape] = _Lesson(
            lookup.variant.key,
            response.method,
            response.request_info.headers,
            lookup.by_origin,
            lookup.transport.client_id(),
            responses.transport_of(answer).settings.read_bufsize,
            ResponseDecoder(lookup.by_origin) if may_be_stored(lookup) else None,
        )

    def _start_afresh(self, client: ClientSession) -> None:
        self._state, self._is_plain = None, False
        self._lessons.clear()
        self._targets.clear()
        config = self.caching.config
        self._is_plain = compat.is_plain_client(client, self._middlewares) and not (
            config.rules.fold_slash or config.inner
        )
        self._state = compat.snapshot(client)

    def _target(self, client: ClientSession, given: str | URL, params: Any) -> _Target:
        if type(given) is not str or params or not 0 < len(given) <= _LONGEST_TARGET:
            real_url = compat.build_url(client, given)
            return self._parsed(real_url.extend_query(params) if params else real_url)
        # Links to one page often differ in their fragments alone.
        page, _, fragment = given.partition("#")
        if page and _needs_no_escape(fragment):
            url, origin, table, _ = self._targets.get(page) or self._target(client, page, None)
            return _new_tuple(_Target, (url, origin, table, url.with_fragment(fragment)))
        if len(self._targets) >= _MAX_TARGETS:
            self._targets.clear()
        target = self._targets[given] = self._parsed(compat.build_url(client, given))
        return target

    def _parsed(self, real_url: URL) -> _Target:
        url = real_url.with_fragment(None) if real_url.raw_fragment else real_url
        if "@" in (authority := url.raw_authority):
            raise ValueError("aiohttp turns userinfo into a header")
        name = self.caching.config.rules.key(str(url))
        origin = f"{url.scheme}://{authority} {bool(secrets.hashed_in(name))}"
        table = CacheKey(RESPONSES, name, EVERY_VARIANT).table
        return _new_tuple(_Target, (url, origin, table, real_url))


def _replay(
    client: ClientSession, target: _Target, lesson: _Lesson, record: ResponseRecord
) -> ClientResponse:
    sent, _, _, real_url = target
    _, method, headers, by_origin, client_id, read_bufsize, _ = lesson
    info = _new_tuple(RequestInfo, (sent, method, headers, real_url))
    response = compat.blank(ClientResponse, client, sent, info)
    if real_url is not sent:
        compat.set_real_url(response, real_url)
    responses.replay(response, record.value, hit_fields(record, by_origin, client_id), read_bufsize)
    return response


def _may_read_ahead(cache: Cache) -> bool:
    tier = cache.tier
    return tier is not None and tier.expects_hits and clock.monotonic() < cache.trusted_until


def _is_plain(options: Mapping[str, Any]) -> bool:
    return (
        _KNOWN_OPTIONS.issuperset(options)
        and not callable(options.get("raise_for_status"))
        and isinstance(options.get("timeout"), ClientTimeout | None)
    )
