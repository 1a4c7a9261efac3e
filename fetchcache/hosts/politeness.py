"""The limits that a user sets for each host."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from fetchcache.support import options

_PRODUCT_TOKEN = re.compile(r"[A-Za-z0-9_.-]+")


@dataclass(frozen=True)
class Politeness:
    """What a client may ask of each host.

    `rate` is requests a second, evenly spaced, and `concurrency` is how many may be open at once.
    `robots` is the product token under which to obey robots.txt. `hosts` gives a host, by name or
    as "name:port", its own `Politeness`: what that leaves out is taken from this one, and an empty
    one exempts the host.
    """

    rate: float | None = None
    concurrency: int | None = None
    robots: str | None = None
    hosts: Mapping[str, Politeness] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        if (rate := self.rate) is not None:
            if isinstance(rate, bool) or not isinstance(rate, int | float):
                raise TypeError(f"rate must be requests a second, not {type(rate).__name__}")
            if not (rate > 0 and math.isfinite(1 / rate)):
                raise ValueError(f"rate must be above 0, not {rate}")
        if self.concurrency is not None:
            options.whole_number("concurrency", self.concurrency, least=1)
        robots = self.robots
        if robots is not None and not _PRODUCT_TOKEN.fullmatch(options.text("robots", robots)):
            raise ValueError(
                "robots must be a product token, such as 'my-crawler': the name that robots.txt"
                " knows the crawler by, with no version or spaces"
            )
        if self.hosts is not None:
            if not isinstance(self.hosts, Mapping):
                raise TypeError("hosts must be a dict from a host's name to its Politeness")
            own = {_host_name(name): self._filling(it) for name, it in self.hosts.items()}
            object.__setattr__(self, "hosts", own)

    def _filling(self, own: Politeness) -> Politeness:
        if not isinstance(own, Politeness):
            raise TypeError(f"hosts must map each name to a Politeness, not {type(own).__name__}")
        if own.hosts:
            raise ValueError("a Politeness in hosts can't have hosts of its own")
        if not (own.rate or own.concurrency or own.robots):
            return own
        return replace(
            own,
            rate=own.rate or self.rate,
            concurrency=own.concurrency or self.concurrency,
            robots=own.robots or self.robots,
        )

    def for_host(self, name: str, port: int | None) -> Politeness:
        """`name` is as a URL has it: in lower case and Punycode."""
        if not self.hosts:
            return self
        name = _as_listed(name)
        return self.hosts.get(f"{name}:{port}") or self.hosts.get(name) or self


def _host_name(text: str) -> str:
    from yarl import URL

    problem = "hosts takes names such as 'example.org' or 'example.org:8080', and no URL or pattern"
    name = options.text("each name in hosts", text).strip()
    if re.search(r"[/@*?#\s]", name):  # the name isn't echoed: it may hold a password
        raise ValueError(problem)
    is_bare_ipv6 = name.count(":") > 1 and "[" not in name
    try:
        url = URL(f"//[{name}]" if is_bare_ipv6 else f"//{name}")
    except ValueError:
        raise ValueError(problem) from None
    if not url.raw_host:
        raise ValueError(problem)
    host = _as_listed(url.raw_host)
    return host if url.port is None else f"{host}:{url.port}"


def _as_listed(host: str) -> str:
    return f"[{host}]" if ":" in host else host.rstrip(".")
