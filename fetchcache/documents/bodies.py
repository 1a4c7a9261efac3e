"""Reads a response's body, and gives up early on one that can't be a document."""

from aiohttp import StreamReader

from fetchcache.documents import media
from fetchcache.errors import DocumentError
from fetchcache.http.aiohttp import compat
from fetchcache.http.aiohttp.fetching import MAX_BODY, Page

_HELD = "fetchcache_body"


def hold_body(page: Page, body: bytes) -> None:
    """Lets `read_body` answer after aiohttp has released the response, as it does a redirect."""
    vars(page.response)[_HELD] = body


async def read_body(page: Page) -> bytes:
    """The response can be read again afterwards, as a client's own middleware may do."""
    response = page.response
    if (held := vars(response).get(_HELD)) is not None:
        return bytes(held)
    try:
        if not response.content.is_eof():
            await _receive(page)
        body = await response.read()
        media.check_size(len(body), str(response.url))
        return body
    except DocumentError:
        await page.forget()
        raise


async def _receive(page: Page) -> None:
    response, url = page.response, str(page.response.url)
    media.check_size(response.content_length or 0, url)
    pieces, size = [], 0
    async for piece in response.content.iter_any():
        pieces.append(piece)
        if size < media.SIGNATURE_LENGTH <= size + len(piece):
            media.media_type(response.headers.get("Content-Type", ""), b"".join(pieces), url)
        media.check_size(size := size + len(piece), url)
    response.content = StreamReader(compat.Flow(), MAX_BODY)  # type: ignore[arg-type]
    response.content.feed_data(b"".join(pieces), size)
    response.content.feed_eof()
