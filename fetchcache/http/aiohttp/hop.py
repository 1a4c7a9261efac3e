"""One aiohttp request through the cache: the inner entry point of every way in."""

from weakref import WeakKeyDictionary, WeakValueDictionary

from aiohttp import ClientConnectionError, ClientSession

from fetchcache.errors import FetchCancelledError
from fetchcache.http.aiohttp import requests
from fetchcache.http.aiohttp.transport import AiohttpTransport
from fetchcache.http.answers import Answer
from fetchcache.http.config import Config
from fetchcache.http.lookup import Lookup
from fetchcache.http.messages import REDIRECTS
from fetchcache.http.redirects import Chain
from fetchcache.http.respond import respond
from fetchcache.session import Session, current

_own_sessions: WeakKeyDictionary[ClientSession, Session] = WeakKeyDictionary()
# aiohttp shows a middleware one hop at a time. These join the hops of a call, by its id.
_chains: WeakValueDictionary[int, "CallChain"] = WeakValueDictionary()


class CallChain(Chain):
    """A chain that lives as long as the responses in its call's history."""

    def __init__(self, call: object) -> None:
        super().__init__()
        self._call = call  # so that no other call gets its id
        _chains[id(call)] = self


class Caching:
    """A client's options, and the rule for which session it uses."""

    def __init__(self, config: Config, session: Session | None, ambient: Session | None) -> None:
        self.config = config
        self._session = session
        self._ambient = ambient  # the one that was current when the client was wrapped

    def session_for(self, client: ClientSession) -> Session:
        if session := self._session or current():
            return session
        if self._ambient is not None and not self._ambient.cache.closed:
            return self._ambient
        return _own_sessions.get(client) or _own_sessions.setdefault(client, Session())

    async def answer(
        self, transport: AiohttpTransport, for_session: bool = False, refresh: bool = False
    ) -> tuple[Answer, Chain | None]:
        """The answer, and the chain of redirects so far, which the caller must keep alive."""
        request, config, call = (
            requests.request_from(transport),
            self.config,
            transport.settings.call,
        )
        if config.safe_post and request.method == "POST" and config.safe_post(request.url):
            await requests.mark_read_only(request, transport.request)
        lookup = Lookup(request, config, self.session_for(transport.client), for_session)
        lookup.refresh |= refresh
        chain = _chains.get(id(call))
        try:
            answer = await (respond(lookup) if chain is None else chain.follow(lookup))
        except FetchCancelledError:
            if transport.closed:  # closing a client cancels its attempts to connect
                raise ClientConnectionError("Connector is closed.") from None
            raise
        if answer.response.status in REDIRECTS:
            chain = chain or CallChain(call)
            chain.add(answer)
        return answer, chain
