"""What a cookie jar has been through, as far as replaying a page to it is concerned."""

from collections import OrderedDict, deque
from dataclasses import dataclass, field

from fetchcache.core.cache import Cache
from fetchcache.core.key import CacheKey
from fetchcache.http import cookies, tags
from fetchcache.http.lookup import Lookup
from fetchcache.http.messages import REDIRECTS, SAFE_METHODS, Response, SetCookie, origin_of
from fetchcache.keys.plain import Key
from fetchcache.support.hashing import digest

_MAX_VISITS = 10_000
_MAX_FORMS = 32


@dataclass(slots=True)
class Visit:
    """One known client's dealings with one origin, in this process."""

    held: set[str] = field(default_factory=set)  # the names of the cookies that its jar has had
    given: set[str] = field(default_factory=set)  # those of them that a response brought
    has_logged_in: bool = False  # it has written there, or a redirect has given it a cookie
    has_had_a_hit: bool = False  # with cookies
    last_page: CacheKey | None = None  # of those that set a cookie
    forms: deque[Key] = field(default_factory=lambda: deque(maxlen=_MAX_FORMS))

    def is_anonymous(self, lookup: Lookup) -> bool:
        """Whether it has only the cookies that any visitor is given."""
        return not self.has_logged_in and self.given.issuperset(lookup.variant.cookies.values())

    def note_write(self) -> CacheKey | None:
        """The page that was read just before, if that set a cookie, is taken to be its form."""
        form, self.last_page, self.has_logged_in = self.last_page, None, True
        if form is not None and form.name not in self.forms:
            self.forms.append(form.name)
        return form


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
        _note_given(lookup, response, {it.name for it in found if it.value})
    else:
        for tag in tags.of_replaced_cookies(lookup, replaced):
            lookup.cache.memory.remove_tagged(tag)


def _note_given(lookup: Lookup, response: Response, names: set[str]) -> None:
    visit = lookup.session.part(Visits).of(lookup)
    if response.status in REDIRECTS and not visit.has_logged_in and names - visit.held:
        visit.has_logged_in = True  # by a link or a single sign-on, with no write
        lookup.cache.discard((), tags.of_login(lookup))
    elif response.status in REDIRECTS and not names and _removes_a_cookie(lookup, response):
        # Before any hit it may as well be a step of a login, which must spare earlier runs' pages.
        lookup.cache.discard((), tags.of_write(lookup, True, is_login=not visit.has_had_a_hit))
    visit.held |= names
    visit.given |= names


def _removes_a_cookie(lookup: Lookup, response: Response) -> bool:
    """As the redirect of a logout link does. A write sees to its own drops."""
    sent, is_read = lookup.variant.cookies.values(), lookup.request.method in SAFE_METHODS
    return is_read and any(it.name in sent and not it.value for it in response.set_cookies)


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
