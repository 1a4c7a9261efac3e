"""Set-ups that real sites have, for the tests and the benchmark of what a crawl costs."""

import itertools
import ssl
from collections.abc import Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import aiohttp
import trustme
from aiohttp import web

PAGES = 30
_numbers = itertools.count()
_authority = trustme.CA()


def _nothing(*_):
    return {}


@dataclass
class SetUp:
    needs_identity: bool
    response: Callable = _nothing  # headers, from the request
    request: Callable = _nothing  # options for each request, from the page and the proxies
    client: Callable = _nothing  # options for each client
    tls: bool = False
    logs_in: bool = False


def _new_cookie(name):
    return lambda request: {"Set-Cookie": f"{name}=value-of-cookie-{next(_numbers)}; Path=/"}


def _first_cookie(request):
    return {"Vary": "Cookie", **({} if request.cookies else _new_cookie("sessionid")(request))}


def _trusting():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    _authority.configure_trust(context)
    return {"connector": aiohttp.TCPConnector(ssl=context)}


def _cursor(name):
    return SetUp(
        False,
        response=lambda request: {"Link": f"<{request.path}?{name}=next>; rel=next"},
        request=lambda page, proxies: {"params": {name: f"cursor-{page}"}},
    )


SET_UPS = {
    "nothing special": SetUp(False),
    "a CDN cookie, new on each response": SetUp(False, _new_cookie("__cf_bm")),
    "a load-balancer cookie, new on each response": SetUp(False, _new_cookie("AWSALB")),
    "an analytics cookie, new on each response": SetUp(False, _new_cookie("_ga_X1Y2")),
    "`pageToken`": _cursor("pageToken"),
    "`next_token`": _cursor("next_token"),
    "`resumptionToken`": _cursor("resumptionToken"),
    "a bearer token": SetUp(True, client=lambda: {"headers": {"Authorization": "Bearer SECRET"}}),
    "an API key in the URL": SetUp(True, request=lambda *_: {"params": {"api_key": "SECRET"}}),
    "a session cookie": SetUp(True, _first_cookie),
    "a login on each run": SetUp(True, logs_in=True),
    "a CSRF cookie, new on each response": SetUp(True, _new_cookie("csrftoken")),
    "an `SSLContext`": SetUp(True, client=_trusting, tls=True),
    "a version header": SetUp(True, client=lambda: {"headers": {"X-Api-Version": "2026-01-01"}}),
    "`Cache-Control: private`": SetUp(True, lambda request: {"Cache-Control": "private"}),
    "rotating User-Agents": SetUp(
        True,
        response=lambda request: {"Vary": "User-Agent"},
        request=lambda *_: {"headers": {"User-Agent": f"crawler/{next(_numbers) % 7}"}},
    ),
    "rotating proxies": SetUp(
        True, request=lambda page, proxies: {"proxy": proxies[next(_numbers) % len(proxies)]}
    ),
}


class Site:
    """Serves one set-up on loopback. Further ports of the same server play the proxies."""

    def __init__(self, set_up):
        self.set_up, self.requests, self.sessions = set_up, 0, set()

    async def _handle(self, request):
        if request.path == "/form":
            return web.Response(text="form", headers=_new_cookie("sid")(request))
        if request.path == "/login":
            self.sessions.add(request.cookies["sid"])
            return web.Response()
        if self.set_up.logs_in and request.cookies.get("sid") not in self.sessions:
            return web.Response(status=403)
        self.requests += 1
        return web.Response(text=request.path, headers=self.set_up.response(request))

    @asynccontextmanager
    async def running(self):
        context = None
        if self.set_up.tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            _authority.issue_cert("127.0.0.1").configure_cert(context)
        async with AsyncExitStack() as stack:
            runner = web.ServerRunner(web.Server(self._handle))
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            for _ in range(8):
                await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
            scheme = "https" if context else "http"
            self.base, *self.proxies = (f"{scheme}://127.0.0.1:{it[1]}" for it in runner.addresses)
            yield self

    def client_options(self):
        return {"cookie_jar": aiohttp.CookieJar(unsafe=True), **self.set_up.client()}

    async def crawl(self, client, rounds=3):
        """Ask for every page several times, and return how many requests for pages that took."""
        before = self.requests
        if self.set_up.logs_in:
            (await client.get(f"{self.base}/form")).release()
            (await client.post(f"{self.base}/login")).raise_for_status()
        for page in [*range(PAGES)] * rounds:
            options = self.set_up.request(page, self.proxies)
            async with client.get(f"{self.base}/{page}", **options) as response:
                assert await response.text() == f"/{page}"
        return self.requests - before
