"""What a cookie jar has been through, as far as replaying a page to it is concerned."""

from collections import OrderedDict
from dataclasses import dataclass, field

from fetchcache.core.cache import Cache
from fetchcache.http import cookies, tags
from fetchcache.http.lookup import Lookup
from fetchcache.http.messages import Response, SetCookie, origin_of
from fetchcache.support.hashing import digest

_MAX_VISITS = 10_000


@dataclass(slots=True)
class Visit:
    """One known client's dealings with one origin, in this process."""

    held: set[str] = field(default_factory=set)  # the names of the cookies that its jar has had
    signed_in: bool = False  # it has written there, or its cookies have been given a stored page


class Visits:
    """A session's most recent visits."""

    def __init__(self, cache: Cache) -> None:
        self._visits: OrderedDict[tuple[str | None, str, str], Visit] = OrderedDict()

    def of(self, lookup: Lookup) -> Visit:
        place = (lookup.config.identity, lookup.transport.jar(), origin_of(lookup.request.url))
        visit = self._visits.setdefault(place, Visit())
        self._visits.move_to_end(place)
        if len(self._visits) > _MAX_VISITS:
            self._visits.popitem(last=False)
        visit.held.update(lookup.variant.cookies.values())
        return visit


def note_cookies(lookup: Lookup, response: Response) -> None:
    """Record what a live response left in the jar, and drop what that has made unreachable."""
    if "Set-Cookie" not in response.headers:
        return
    config, transport = lookup.config, lookup.transport
    response.jar = transport.client_id()
    found, replaced = [], []
    for name, path in (
        cookies.set_by(response.headers, lookup.request.url) if transport.jar() else ()
    ):
        value = transport.cookie(name, path)
        pair = f"{name}={value}"
        by_name = config.identity or name in config.ignored_cookies
        found.append(
            SetCookie(name, path, "" if value is None else "*" if by_name else digest(pair))
        )
        replaced += [
            old for old, of in lookup.variant.cookies.items() if of == name and old != pair
        ]
    response.set_cookies = tuple(found)
    if config.identity:
        lookup.session.part(Visits).of(lookup).held.update(it.name for it in found if it.value)
    else:
        for tag in tags.of_replaced_cookies(lookup, replaced):
            lookup.cache.memory.remove_tagged(tag)


def has_lost_cookie(lookup: Lookup, response: Response) -> bool:
    """Whether this jar no longer holds what the response left, which a replay wouldn't mend."""
    for name, path, left in response.set_cookies if lookup.transport.jar() else ():
        value = lookup.transport.cookie(name, path)
        if value is not None:
            if left != "*" and left != digest(f"{name}={value}"):
                return True
        elif left and (
            # After a restart, a known client's new jar never had it to lose.
            not lookup.config.identity or name in lookup.session.part(Visits).of(lookup).held
        ):
            return True
    return False
