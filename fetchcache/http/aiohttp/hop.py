"""One aiohttp request through the cache: the inner entry point of every way in."""

from functools import partial
from weakref import WeakKeyDictionary, WeakValueDictionary

from aiohttp import ClientConnectionError, ClientSession

from fetchcache.errors import FetchCancelledError
from fetchcache.http.aiohttp import repeats, requests
from fetchcache.http.aiohttp.robots import check_robots
from fetchcache.http.aiohttp.transport import AiohttpTransport
from fetchcache.http.answers import Answer
from fetchcache.http.config import Config
from fetchcache.http.lookup import Lookup
from fetchcache.http.messages import REDIRECTS
from fetchcache.http.redirects import Chain
from fetchcache.http.respond import respond
from fetchcache.session import Session, current
from fetchcache.support.identity import identity

_own_sessions: WeakKeyDictionary[ClientSession, Session] = WeakKeyDictionary()
# aiohttp shows a middleware one hop at a time. These join the hops of a call, by its id.
_chains: WeakValueDictionary[int, "CallChain"] = WeakValueDictionary()


class CallChain(Chain):
    """A chain that lives as long as the responses in its call's history."""

    def __init__(self, call: object, deadline: float) -> None:
        super().__init__()
        self.deadline = deadline  # the total timeout is for all the hops together
        self._call = call  # so that no other call gets its id
        _chains[id(call)] = self

    def resume(self, transport: AiohttpTransport) -> None:
        """Give the next hop what belongs to the whole call."""
        transport.deadline = self.deadline
        if authorization := self.authorization_for(transport.request.url):
            transport.request.headers.setdefault("Authorization", authorization)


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
        config, call = self.config, transport.settings.call
        if (chain := _chains.get(id(call)) if _chains else None) is not None:
            chain.resume(transport)
        request = requests.request_from(transport)
        repeats.refuse_repeat(call)
        if config.inner:  # what they do can't be looked into, so each client is apart
            exact = f"{request.route.exact} {identity(config)} {identity(transport.client)}"
            request.route = request.route._replace(exact=exact, is_private=True)
        if config.safe_post and request.method == "POST" and config.safe_post(request.url):
            await requests.mark_read_only(request, transport.request)
        lookup = Lookup(request, config, self.session_for(transport.client), for_session)
        lookup.refresh |= refresh
        if config.obeys_robots:
            await check_robots(lookup, transport, partial(self.answer, for_session=True))
        try:
            answer = await (respond(lookup) if chain is None else chain.follow(lookup))
        except FetchCancelledError:
            if transport.closed:  # closing a client cancels its attempts to connect
                raise ClientConnectionError("Connector is closed.") from None
            raise
        except ClientConnectionError as error:
            repeats.note_failure(call, error)
            raise
        if answer.response.status in REDIRECTS:
            chain = chain or CallChain(call, transport.deadline)
            chain.add(answer)
        return answer, chain
