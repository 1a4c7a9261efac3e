"""A remembered redirect is trusted only while its chain ends well."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from yarl import URL

from fetchcache.core.key import CacheKey
from fetchcache.core.protocols import JOINED, LOADED
from fetchcache.errors import FetchcacheError
from fetchcache.http.answers import Answer
from fetchcache.http.lookup import Lookup
from fetchcache.http.messages import REDIRECTS, TEMPORARY_REDIRECTS, origin_of, target
from fetchcache.http.respond import respond
from fetchcache.http.sharing import MEMORY


class Chain:
    """The redirects that one call has followed so far."""

    def __init__(self) -> None:
        self._hops: list[Answer] = []  # those that the cache keeps
        self._asked_again = False
        self._restarted_at: Lookup | None = None

    def add(self, answer: Answer) -> None:
        is_kept = answer.record is not None and answer.record.sharing.audience >= MEMORY
        if is_kept and answer.response.status in REDIRECTS:
            self._hops.append(answer)

    def authorization_for(self, url: URL) -> str | None:
        """What a client drops when a chain leaves its origin, if this one has been led back."""
        hop = self._restarted_at
        if hop is None or origin_of(url) != origin_of(hop.request.url):
            self._restarted_at = None
            return None
        return hop.request.headers.get("Authorization")

    async def follow(self, lookup: Lookup) -> Answer:
        """The next hop's answer or, if the chain fails there, a remembered hop's new one."""
        if lookup.cache.offline or "only-if-cached" in lookup.variant.wanted:
            return await respond(lookup)
        if any(_is_same(hop.lookup, lookup) for hop in self._hops):  # a loop
            if other := await self._ask_again():
                return other
            await self.forget()
        try:
            answer = await respond(lookup)
        except Exception:
            if other := await self._ask_again():
                return other
            raise
        except BaseException:
            if lookup.transport.timed_out:  # too late to ask again, but the next call can
                lookup.cache.discard(_keys(self._hops))
            raise
        if answer.response.status < 400 or not (_is_new(answer) or self._temporary()):
            return answer  # or an error that is itself kept, behind permanent redirects
        return await self._instead_of(answer)

    async def forget(self) -> None:
        hops, self._hops = self._hops, []
        await _drop(hops)

    async def _instead_of(self, failure: Answer) -> Answer:
        """`failure` unless a remembered hop now leads elsewhere."""
        with _holding(failure):
            other = await self._ask_again()
        if other is not None:
            failure.discard()
        return other or failure

    async def _ask_again(self) -> Answer | None:
        """Ask the origin for each remembered hop, once in a call, until one has changed."""
        remembered = [] if self._asked_again else [it for it in self._hops if not _is_new(it)]
        self._asked_again = True
        await _drop(remembered)
        for hop in remembered:
            try:
                answer = await respond(hop.lookup)
            except FetchcacheError:
                raise
            except Exception:  # the first failure is the one to report
                break
            if (leads_to := _leads_to(answer)) != _leads_to(hop):
                answer.location = leads_to  # the client would resolve it against the wrong hop
                with _holding(answer):
                    await _drop(it for it in self._temporary() if _is_new(it))
                self._hops, self._restarted_at = [], hop.lookup
                return answer
            answer.discard()
        await _drop(self._temporary())
        return None

    def _temporary(self) -> list[Answer]:
        return [hop for hop in self._hops if hop.response.status in TEMPORARY_REDIRECTS]


@contextmanager
def _holding(answer: Answer) -> Iterator[None]:
    """For a wait before `answer` is delivered: a body that has no reader would be given up."""
    answer.lookup.transport.hold(answer)
    try:
        yield
    except BaseException:
        answer.discard()
        raise


def _is_new(answer: Answer) -> bool:
    return answer.outcome is LOADED or answer.outcome is JOINED


def _is_same(first: Lookup, second: Lookup) -> bool:
    return first.request.url == second.request.url and first.variant.key == second.variant.key


def _leads_to(answer: Answer) -> str | None:
    location = answer.response.headers.get("Location")
    url = target(answer.lookup.request.url, location)
    return str(url) if url and answer.response.status in REDIRECTS else None


def _keys(hops: Iterable[Answer]) -> list[CacheKey]:
    return [hop.lookup.key for hop in hops]


async def _drop(hops: Iterable[Answer]) -> None:
    """Leaves a key alone if another caller is already asking for it again."""
    hops = [it for it in hops if it.lookup.cache.flights.here().find(it.lookup.key) is None]
    if hops and (dropping := hops[0].lookup.cache.discard(_keys(hops))):
        await dropping
