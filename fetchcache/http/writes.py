"""A request that may change something, and what it drops."""

from collections.abc import Awaitable

from fetchcache.core.key import EVERY_VARIANT, CacheKey
from fetchcache.http import cookies, jars, tags
from fetchcache.http.lookup import Lookup
from fetchcache.http.messages import Response, origin_of, target
from fetchcache.http.transport import LiveResponse
from fetchcache.keys.url import RESPONSES, response_keys


async def send_write(lookup: Lookup) -> LiveResponse:
    """Whatever its status or error, it may have taken effect: a reply can be lost or wrong."""
    try:
        live = await lookup.transport.send(lookup, shared=False)
    except BaseException as error:
        dropping = _drop(lookup, None)
        if dropping is not None and isinstance(error, Exception):  # not if it is being cancelled
            await dropping
        raise
    try:
        jars.note_cookies(lookup, live.head)
        if dropping := _drop(lookup, live.head):
            await dropping
    except BaseException:
        live.close()
        raise
    return live


def _drop(lookup: Lookup, response: Response | None) -> Awaitable[object] | None:
    url, is_login, form = lookup.request.url, False, None
    urls = {url}
    for name in ("Location", "Content-Location") if response else ():  # RFC 9111, section 4.4
        other = response and target(url, response.headers.get(name))
        if other and origin_of(other) == origin_of(url):
            urls.add(other)
    if lookup.config.identity:
        # A known client's first write in a process is taken for its login. It drops what this
        # process fetched, and what was fetched with its very credentials, but nothing else.
        visit = lookup.session.part(jars.Visits).of(lookup)
        is_login = not ((visit.has_logged_in or visit.has_had_a_hit) and lookup.has_credentials)
        form = visit.note_write()
    changes_jar = response is None or any(cookies.set_by(response.headers, url))
    keys = [CacheKey(RESPONSES, name, EVERY_VARIANT) for it in urls for name in response_keys(it)]
    keys += [form] if form else []
    return lookup.cache.discard(keys, tags.of_write(lookup, changes_jar, is_login))
