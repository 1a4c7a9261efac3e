"""What each origin's robots.txt allows (RFC 9309), and for how long that is believed."""

import math
import re
import threading
from collections import OrderedDict

from yarl import URL

from fetchcache.core.cache import Cache
from fetchcache.core.singleflight import Flights
from fetchcache.hosts.politeness import Politeness
from fetchcache.http.messages import origin_of
from fetchcache.support import clock

MAX_BYTES = 512 * 1024  # section 2.5
LIFETIME = 24 * 3600  # section 2.4

_ASK_AGAIN_AFTER = 30.0
_BYTES_KEPT = 16 * 1024 * 1024  # of text, which takes about ten times that once parsed
_BYTES_EACH = 512
_AGENT = re.compile(r"(?:^|[\r\n])[ \t]*+user[- ]?agent[ \t:]++(([\w.-]++)[^#\r\n]*+)")


class Rules:
    """One origin's rules. With a `problem` they couldn't be read, and so allow nothing."""

    def __init__(self, body: bytes = b"", age: float = 0.0, problem: str = "") -> None:
        from protego import Protego

        if len(body) > MAX_BYTES:  # half of a rule may allow more than the whole
            body = body[: max(body.rfind(end, 0, MAX_BYTES) for end in (b"\n", b"\r")) + 1]
        text = body.decode("utf-8-sig", "replace")
        self._parsed = Protego.parse(text)
        # Section 2.2.1 wants the whole token. Protego would take the group "my" for "my-bot".
        named = sorted(_AGENT.findall(text.lower()), reverse=True)  # "a" after "a/1.0", to win
        self._groups: dict[str, str] = {product: name for name, product in named}
        self.problem = problem
        self.size = len(body) + _BYTES_EACH
        lifetime = 0.0 if problem else LIFETIME - age
        self.expires = clock.monotonic() + max(lifetime, _ASK_AGAIN_AFTER)

    def allows(self, url: URL, product: str) -> bool:
        return not self.problem and self._parsed.can_fetch(str(url), self._group(product))

    def crawl_delay(self, product: str) -> float:
        delay = self._parsed.crawl_delay(self._group(product))
        return delay if delay and 0 < delay < math.inf else 0.0

    def _group(self, product: str) -> str:
        return self._groups.get(product.lower(), "*")


class KnownRules:
    """A session's parsed rules, by origin. Those used longest ago make room for new ones."""

    def __init__(self, cache: Cache) -> None:
        self.flights = Flights()
        self._rules: OrderedDict[str, Rules] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def fresh(self, origin: str) -> Rules | None:
        with self._lock:
            if (rules := self._rules.get(origin)) is None or rules.expires <= clock.monotonic():
                return None
            self._rules.move_to_end(origin)
            return rules

    def add(self, origin: str, rules: Rules) -> Rules:
        """Returns those that now hold: while new ones can't be read, the old ones do."""
        with self._lock:
            if (old := self._rules.pop(origin, None)) is not None:
                self._size -= old.size
                if rules.problem and not old.problem:
                    old.expires, rules = rules.expires, old
            self._rules[origin] = rules
            self._size += rules.size
            while self._size > _BYTES_KEPT:
                self._size -= self._rules.popitem(last=False)[1].size
        return rules


def product_for(url: URL, politeness: Politeness | None) -> str | None:
    """The token under which to check `url`, if it is to be checked."""
    if politeness is None or url.raw_path == "/robots.txt":
        return None
    return politeness.for_host(url.raw_host or "", url.port).robots


def is_known_to_be_allowed(url: URL, politeness: Politeness | None, known: KnownRules) -> bool:
    if not (product := product_for(url, politeness)):
        return True
    rules = known.fresh(origin_of(url))
    return rules is not None and rules.allows(url, product)
