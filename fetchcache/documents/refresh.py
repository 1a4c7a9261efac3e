"""Follows a meta refresh as a redirect.

The page is handed to aiohttp as a 302, so that its hop is counted and timed like any other, and
credentials are left behind when it leads to another origin.
"""

import re

from aiohttp import ClientHandlerType, ClientRequest, ClientResponse
from w3lib.html import get_meta_refresh, remove_tags

from fetchcache.documents import media
from fetchcache.documents.bodies import hold_body, read_body
from fetchcache.http.aiohttp import compat
from fetchcache.http.aiohttp.fetching import Page, page_of
from fetchcache.http.messages import target, with_fields

_LONGEST_DELAY = 10  # seconds: after longer, it is a page to read that later reloads or logs out
_SEARCHED = 128 * 1024
_TINY = 4096
_LONGEST_NOTICE = 200  # characters: a page that shows more says more than that it leads on
_MAY_REFRESH = re.compile(rb"<meta[^<>]{0,2000}refresh", re.IGNORECASE)
# It may be cut off. w3lib's own remover takes quadratic time over tags that are never closed.
_UNSEEN = re.compile(r"<!--.*?(?:-->|\Z)|<(script|style|title)\b.*?(?:</\1\s*>|\Z)", re.I | re.S)


class Refreshes:
    """An `outer` middleware for one call of `fetch`. `followed` has the pages that led on."""

    def __init__(self) -> None:
        self.followed: list[Page] = []

    async def __call__(self, request: ClientRequest, handler: ClientHandlerType) -> ClientResponse:
        response = await handler(request)
        if response.status != 200 or response.content_type not in media.HTML:
            return response
        page = page_of(response)
        try:
            body = await read_body(page)
        except BaseException:
            response.close()
            raise
        if (url := _destination(response, body)) is not None:
            self.followed.append(page)
            hold_body(page, body)
            response.status = 302
            fields = with_fields((response.headers, response.raw_headers), {"Location": url})
            compat.set_headers(response, fields)
        return response

    async def full_page(self) -> Page | None:
        """The last page that led on and is worth reading itself."""
        for page in reversed(self.followed):
            if len(_visible(_start_of(page.response, await read_body(page)))) > _LONGEST_NOTICE:
                return page
        return None

    async def forget(self) -> None:
        while self.followed:
            await self.followed.pop().forget()


def _destination(response: ClientResponse, body: bytes) -> str | None:
    """As the page spells it, since a signature may cover the spelling."""
    header = response.headers.get("Refresh", "").replace('"', "&quot;")
    if not header and not _MAY_REFRESH.search(body, 0, _SEARCHED):
        return None
    try:
        html = _start_of(response, body)
        # A link shortener redirects by script, and spells the same out for those who run none.
        is_blank = len(html) < _TINY and not _visible(html)
        html = f'<meta http-equiv="refresh" content="{header}">' * bool(header) + html
        ignored = ("script",) if is_blank else ("script", "noscript")
        delay, reference = get_meta_refresh(html, str(response.url), ignore_tags=ignored)
    except ValueError:
        return None
    url = target(response.url, reference)
    if delay is None or delay > _LONGEST_DELAY or url == response.url.with_fragment(None):
        return None
    return reference if url and url.scheme in ("http", "https") else None


def _start_of(response: ClientResponse, body: bytes) -> str:
    return media.decoded(body[:_SEARCHED], response.headers["Content-Type"], media.HTML[0])


def _visible(html: str) -> str:
    return " ".join(remove_tags(_UNSEEN.sub("", html)).split())
