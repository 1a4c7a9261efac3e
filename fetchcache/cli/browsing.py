"""What a browser would do along one input's redirects, and aiohttp by itself would not."""

from contextlib import suppress
from urllib.parse import urljoin

from aiohttp import ClientHandlerType, ClientRequest, ClientResponse, CookieJar
from yarl import URL

from fetchcache.http.aiohttp import compat
from fetchcache.http.aiohttp.fetching import Page, page_of
from fetchcache.http.messages import REDIRECTS, with_fields
from fetchcache.http.variants import HARMLESS_HEADERS
from fetchcache.keys.addresses import web_url

_FOR_ANY_SITE = HARMLESS_HEADERS - {"host"}


class Navigation:
    """An `outer` middleware for one input. `redirects` has the hops that led on.

    Its cookies are its own, since a jar that inputs shared would make one's answer depend on
    which came before it, and would keep every later response out of the store.
    """

    def __init__(self, url: URL, headers: list[tuple[str, str]]) -> None:
        self.redirects: list[Page] = []
        self._url = url
        self._headers = headers
        self._jar: CookieJar | None = None

    async def __call__(self, request: ClientRequest, handler: ClientHandlerType) -> ClientResponse:
        if self._headers:
            trusted = _is_same_site(self._url, request.url)
            request.headers.update(
                [it for it in self._headers if trusted or it[0].lower() in _FOR_ANY_SITE]
            )
        if self._jar is not None:
            request.update_cookies(self._jar.filter_cookies(request.url))
        response = await handler(request)
        if response.status in REDIRECTS:
            self.redirects.append(page_of(response))
            self._keep_cookies(response)
            _spell_out_location(response)
        return response

    def _keep_cookies(self, response: ClientResponse) -> None:
        if cookies := response.headers.getall("Set-Cookie", None):
            if self._jar is None:
                self._jar = CookieJar(unsafe=True, quote_cookie=False)  # unsafe: for an IP address
            self._jar.update_cookies_from_headers(cookies, response.url)


def _spell_out_location(response: ClientResponse) -> None:
    """The client sends a `Location` as it is, so escape what a request line can't hold."""
    if (location := response.headers.get("Location")) is not None:
        with suppress(ValueError):  # aiohttp says what is wrong with it
            url = web_url(urljoin(str(response.url), location), "a URL")
            fields = response.headers, response.raw_headers
            compat.set_headers(response, with_fields(fields, {"Location": str(url)}))


def _is_same_site(asked: URL, sent: URL) -> bool:
    upgraded = (asked.scheme, asked.port, sent.scheme, sent.port) == ("http", 80, "https", 443)
    same = (asked.scheme, asked.port) == (sent.scheme, sent.port)
    return asked.raw_host == sent.raw_host and (same or upgraded)
