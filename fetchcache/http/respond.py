"""The path of one request: `decide` names each step, and this carries it out."""

from collections import OrderedDict

from fetchcache.core.cache import Cache
from fetchcache.core.freshness import EXPIRED, FALLBACK, FRESH, Limits, judge
from fetchcache.core.protocols import HIT, JOINED, LOADED, Outcome
from fetchcache.core.record import Record
from fetchcache.errors import OfflineError
from fetchcache.http import jars, rfc9111, tags
from fetchcache.http.advice import Adviser
from fetchcache.http.answers import Answer, CachedAnswer
from fetchcache.http.config import DEFAULT_TTL
from fetchcache.http.decide import BYPASS, LOAD, NARROW, SERVE, Known, UnderWay, decide
from fetchcache.http.loader import OriginLoader
from fetchcache.http.lookup import Lookup
from fetchcache.http.messages import SAFE_METHODS, Response, fields_of
from fetchcache.http.records import ResponseCodec, ResponseRecord
from fetchcache.http.sharing import CALLER, may_be_stored, sharing
from fetchcache.http.writes import send_write
from fetchcache.keys.url import redact
from fetchcache.support import clock

_MAX_UNSHARED = 4096


class Unshared:
    """Keys whose last response couldn't be shared, so that callers don't queue for the next."""

    def __init__(self, cache: Cache) -> None:
        self._until: OrderedDict[int, float] = OrderedDict()  # by hash: a clash only costs a fetch

    def add(self, lookup: Lookup) -> None:
        self._until[hash(lookup.key)] = clock.monotonic() + min(lookup.limits.ttl, DEFAULT_TTL)
        if len(self._until) > _MAX_UNSHARED:
            self._until.popitem(last=False)

    def remove(self, lookup: Lookup) -> None:
        self._until.pop(hash(lookup.key), None)

    def has(self, lookup: Lookup) -> bool:
        return bool(self._until) and self._until.get(hash(lookup.key), 0.0) > clock.monotonic()


def is_plain_hit(cache: Cache, record: Record, limits: Limits) -> bool:
    """Whether a record in memory is fresh and asks nothing more of a request. If so it is counted.

    For such a record `decide` can only say to load it, and the cache only that it is a hit.
    """
    now = clock.monotonic()
    if record.value.vary or record.value.set_cookies or now >= cache.trusted_until:
        return False
    if judge(record, limits, now) is not FRESH:
        return False
    cache.memory.hit(record)
    return True


async def respond(lookup: Lookup) -> Answer:
    record = None if lookup.refresh or lookup.variant.obstacle else _in_memory(lookup)
    if record is not None and is_plain_hit(lookup.cache, record, lookup.limits):
        return _serve(lookup, record, HIT)
    if lookup.cache.offline or "only-if-cached" in lookup.variant.wanted:
        return await _from_what_is_kept(lookup)
    if lookup.variant.obstacle or not lookup.limits.ttl:
        return await _pass_through(lookup)
    if (tier := lookup.cache.tier) is not None:
        await lookup.cache.catch_up()
        if tier.expects_hits and not (record or lookup.refresh) and may_be_stored(lookup):
            record = await tier.read_ahead(lookup.key, ResponseCodec(lookup))  # type: ignore[assignment]
            if record is not None and is_plain_hit(lookup.cache, record, lookup.limits):
                return _serve(lookup, record, HIT)
    return await _follow_steps(lookup)


async def _follow_steps(lookup: Lookup) -> Answer:
    known, loader = _look(lookup), None
    while True:
        step, names = decide(lookup, known)
        if step is SERVE:
            assert known.record is not None and known.outcome is not None
            return _serve(lookup, known.record, known.outcome, loader)
        if step is BYPASS:
            return await _go_alone(lookup)
        if step is NARROW:
            lookup.narrow_key(names)
            known = _look(lookup)
            continue
        loader = OriginLoader(lookup)
        if known.under_way:
            _check_wait(loader, known)
        if known.lost_cookie:
            lookup.cache.memory.remove(lookup.key)  # so that the next caller joins this one
        known = await _load(loader, refresh=step is not LOAD)


def _check_wait(loader: OriginLoader, known: Known) -> None:
    """Before joining a request that may be held up for longer than this caller has."""
    lookup = loader.lookup
    flight = lookup.cache.flights.here().find(lookup.key)
    if flight is not None and (error := flight.loader.lookup.transport.too_long_for(lookup)):
        if known.record is None:
            raise error
        # Once it has joined, so that the cache can fall back on the stale record.
        flight.table.loop.call_soon(flight.dismiss, loader, error)


def _in_memory(lookup: Lookup) -> ResponseRecord | None:
    return lookup.cache.memory.get(lookup.key)  # type: ignore[return-value]


def _look(lookup: Lookup) -> Known:
    record = _in_memory(lookup)
    if record is None:
        return Known(
            None, None, False, lookup.session.part(Unshared).has(lookup), _under_way(lookup)
        )
    lost = bool(record.value.set_cookies) and jars.has_lost_cookie(lookup, record.value)
    under_way = _under_way(lookup)
    if under_way and judge(record, lookup.limits, clock.monotonic()) not in (FALLBACK, EXPIRED):
        under_way = None  # it won't have to wait
    return Known(record, None, lost, False, under_way)


def _under_way(lookup: Lookup) -> UnderWay | None:
    flight = lookup.cache.flights.here().find(lookup.key)
    if flight is None:
        return None
    leader: OriginLoader = flight.loader
    body = leader.record.arriving if leader.record else None
    overtaken = lookup.by_origin and _is_overtaken(leader, lookup)
    timeouts = leader.lookup.vary_value("timeouts")
    return UnderWay(timeouts, overtaken or (body is not None and body.is_stalled()))


def _is_overtaken(leader: OriginLoader, lookup: Lookup) -> bool:
    """Where the origin decides: whether this request comes after the leader's, not with it."""
    if lookup.cache.dropped.since(leader.requested_at, tags.of_any_write(lookup)):
        return True
    head = leader.record.value if leader.record else None
    return head is not None and rfc9111.lifetime(head.headers, head.received_at, DEFAULT_TTL) <= 0


async def _load(loader: OriginLoader, refresh: bool) -> Known:
    lookup = loader.lookup
    try:
        record, outcome = await lookup.cache.get(lookup.key, loader, refresh)
    except BaseException:
        loader.orphan()
        raise
    if outcome is not LOADED and outcome is not HIT:
        loader.orphan()  # it may be leading a refresh in the background
    if record.sharing.audience is CALLER:
        lookup.session.part(Unshared).add(lookup)
    if outcome is JOINED:
        overtaken = lookup.cache.dropped.since(record.requested_at, record.tags)
        # A known client's other jar was given nothing by it.
        lost = bool(record.value.set_cookies) and record.value.jar != lookup.transport.client_id()
        return Known(record, outcome, lost and bool(lookup.transport.jar()), overtaken=overtaken)
    lost = outcome is not LOADED and bool(record.value.set_cookies)
    return Known(record, outcome, lost and jars.has_lost_cookie(lookup, record.value))


def _serve(
    lookup: Lookup, record: ResponseRecord, outcome: Outcome, loader: OriginLoader | None = None
) -> Answer:
    if lookup.config.identity and (lookup.variant.cookies or record.value.set_cookies):
        visit = lookup.session.part(jars.Visits).of(lookup)
        visit.has_had_a_hit |= outcome is HIT and bool(lookup.variant.cookies)
        if record.value.set_cookies:
            visit.last_page = lookup.key
    return CachedAnswer(lookup, record, outcome, loader if outcome is LOADED else None)


async def _from_what_is_kept(lookup: Lookup) -> Answer:
    """For an offline session, or a request that says `only-if-cached`."""
    cache, loader = lookup.cache, OriginLoader(lookup)
    try:
        while not lookup.variant.obstacle:
            record, outcome = await cache.get_stored(lookup.key, loader)
            if lookup.fits(record.value.vary):
                return CachedAnswer(lookup, record, outcome)
            lookup.narrow_key(record.value.vary)
    except OfflineError:
        pass
    if "only-if-cached" not in lookup.variant.wanted:
        asked = f"{lookup.request.method} {redact(str(lookup.request.url))}"
        raise OfflineError(f"the session is offline, and has no stored response for {asked}")
    none = Response((1, 1), 504, "Gateway Timeout", *fields_of(()), clock.wall())
    return Answer(lookup, none, "detail=only-if-cached")


async def _pass_through(lookup: Lookup) -> Answer:
    request, reason = lookup.request, lookup.variant.obstacle or "ttl"
    if request.method not in SAFE_METHODS and not request.is_read_only:
        live = await send_write(lookup)
        return Answer(lookup, live.head, "fwd=method", live)
    live = await lookup.transport.send(lookup, shared=False)
    jars.note_cookies(lookup, live.head)
    if reason == "digest-auth":
        lookup.session.part(Adviser).note(reason, request.url.host)
    return Answer(lookup, live.head, f"fwd=bypass; detail={reason}", live)


async def _go_alone(lookup: Lookup) -> Answer:
    """For a key whose last response couldn't be shared. If this one could, the next is."""
    lookup.cache.meter.count_miss(lookup.key)
    live = await lookup.transport.send(lookup, shared=False)
    jars.note_cookies(lookup, live.head)
    terms = sharing(lookup, live.head)
    if live.buffered > lookup.config.max_body:
        terms = terms.at_most(CALLER, "max-body")
    if terms.audience is CALLER:
        lookup.session.part(Adviser).note(terms.reason, lookup.request.url.host)
    else:
        lookup.session.part(Unshared).remove(lookup)
    reason = terms.reason if terms.audience is CALLER else "unshared"
    return Answer(lookup, live.head, f"fwd=uri-miss; detail={reason}", live)
