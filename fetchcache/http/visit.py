"""One caller's request, and the responses made for it."""

from __future__ import annotations

from aiohttp import ClientHandlerType, ClientRequest, ClientResponse, DummyCookieJar, StreamReader
from yarl import URL

from fetchcache.core.cache import Cache
from fetchcache.http import freshness, internals, policy
from fetchcache.http.config import Config
from fetchcache.http.identity import variant
from fetchcache.http.reply import Fields, Reply, with_field, with_status
from fetchcache.support import clock
from fetchcache.support.hashing import digest
from fetchcache.support.identity import identity

HIT = "hit"
_NO_FLOW = internals.Flow()


class Visit:
    def __init__(
        self,
        request: ClientRequest,
        handler: ClientHandlerType,
        settings: internals.Settings,
        config: Config,
        cache: Cache,
        pin_redirects: bool,
    ) -> None:
        self.request = request
        self.handler = handler
        self.settings = settings
        self.config = config
        self.cache = cache
        self.client = request.session
        self.pin_redirects = pin_redirects  # whether a temporary redirect may be reused
        self.namespace = self.namespace_of(request.url)
        self.key, private, self.cacheable, self.wanted = variant(
            request, config, settings.auto_decompress
        )
        self.private = private or "=sha256-" in self.namespace[1]
        self.reply: Reply | None = None  # what it was answered with, unless that was live

    def namespace_of(self, url: URL) -> tuple[str, str]:
        return "http", self.config.rules.key(str(url))

    def trait(self, name: str) -> str:
        """Something about this request that its key leaves out."""
        if name == "url":
            return digest(str(self.request.url))
        if name == "jar":
            jar = self.client.cookie_jar
            return "" if isinstance(jar, DummyCookieJar) else identity(jar)
        if name == "pinned":
            return str(self.pin_redirects)
        if name == "timeouts":
            timeout = self.settings.timeout
            # aiohttp's default is 30 s to connect, and ClientTimeout(total=...) has no such limit.
            connect = [min(limit or 30, 30) for limit in (timeout.connect, timeout.sock_connect)]
            return str([float(limit) for limit in (*connect, timeout.sock_read or 0)])
        return digest(repr(self.request.headers.getall(name.removeprefix("header:"), ())))

    def fits(self, traits: dict[str, str]) -> bool:
        return all(self.trait(name) == value for name, value in traits.items())

    def can_use(self, reply: Reply) -> bool:
        """Whether `reply` may answer this request, freshness aside."""
        return reply.shareable and self.fits(reply.traits)

    def step_aside(self, traits: dict[str, str]) -> None:
        """Move to a key beside the one whose response doesn't fit, so that both stay stored."""
        own = {name: self.trait(name) for name in traits}
        self.key = digest(f"{self.key} {own}")
        self.private = self.private or any(policy.is_personal(*item) for item in own.items())

    def replay(self, reply: Reply, outcome: str) -> ClientResponse:
        """This caller's own copy of a whole response."""
        response = self.begin(reply, outcome, _NO_FLOW)
        _feed(response.content, reply.body, reply.chunk_ends)
        response.content.feed_eof()
        return response

    def begin(self, reply: Reply, outcome: str, flow: internals.Flow) -> ClientResponse:
        """This caller's own response, with its body yet to be fed."""
        self.reply = reply
        url = self.request.original_url
        if self.config.rules.fold_slash and url.raw_path.endswith("/") != reply.slash:
            # Relative links resolve against the path that was really fetched.
            path = url.raw_path + "/" if reply.slash else url.raw_path[:-1]
            url = url.with_path(path, encoded=True, keep_query=True, keep_fragment=True)
        line = (reply.version, reply.status, reply.reason)
        fields = self._fields(reply, outcome)
        return internals.new_response(
            self.request, url, line, fields, flow, self.settings.read_bufsize
        )

    def _fields(self, reply: Reply, outcome: str) -> Fields:
        if reply.jar and reply.jar != identity(self.client.cookie_jar):
            reply = reply.without({"set-cookie"})  # another client's session id
        if self.config.by_rfc and outcome.startswith(HIT):
            reply = reply.without(freshness.connection_fields(reply.headers))
            fields = with_field((reply.headers, reply.raw_headers), "Age", str(int(age(reply))))
            return with_status(fields, outcome)
        if outcome != HIT:
            return with_status((reply.headers, reply.raw_headers), outcome)
        if reply.hit_fields is None:
            reply.hit_fields = with_status((reply.headers, reply.raw_headers), outcome)
        return reply.hit_fields


def age(reply: Reply) -> float:
    return reply.initial_age + max(0.0, clock.wall() - reply.received_at)


def _feed(content: StreamReader, body: bytes, chunk_ends: tuple[int, ...]) -> None:
    start = 0
    for end in chunk_ends:
        content.begin_http_chunk_receiving()
        content.feed_data(body[start:end], end - start)
        content.end_http_chunk_receiving()
        start = end
    content.feed_data(body[start:], len(body) - start)


def label(live: ClientResponse, outcome: str) -> ClientResponse:
    internals.set_headers(live, *with_status((live.headers, live.raw_headers), outcome))
    return live
