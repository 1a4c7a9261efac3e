"""The lease protocol, for every store: claim, renew while fetching, then fill or release."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress

from fetchcache.stores import protocol
from fetchcache.stores.batcher import Batcher
from fetchcache.stores.protocol import (
    Address,
    Busy,
    Claim,
    Fill,
    Filled,
    Found,
    Granted,
    Release,
    Renew,
)
from fetchcache.support import clock


class Lease:
    """One flight's right to fill one address.

    Cycles across workers are found by passing tokens along: a holder's note lists the leases
    that it waits on, directly or not. A waiter that meets a token of its own stops waiting.
    """

    __slots__ = (
        "_batcher",
        "_blocked_by",
        "_claiming",
        "_renewal",
        "address",
        "asked_at",
        "token",
    )

    def __init__(self, batcher: Batcher, address: Address, fingerprint: str) -> None:
        self._batcher = batcher
        self.address = address
        self.token = fingerprint + next(
            batcher.serials
        )  # so that a bulk clear can tell whose it is
        self.asked_at = 0.0  # of the last claim: a value's life counts from no later than this
        self._claiming = False  # whether the store may have granted it unknown to us
        self._renewal: asyncio.TimerHandle | None = None
        self._blocked_by: dict[Lease, frozenset[str]] = {}

    @property
    def held(self) -> bool:
        return self._renewal is not None

    async def claim(
        self,
        reject: str,
        upstream: Callable[[], Iterable[Lease]] = tuple,
        on_busy: Callable[[], object] = tuple,
    ) -> Found | None:
        """The value, or None once it is this flight's turn to fetch. Raises `StoreUnavailable`.

        `upstream` gives the leases of this process that can't end until this one does.
        """
        self._claiming = True
        answer = await self._ask(reject)
        if answer is None or type(answer) is Busy:
            on_busy()
            answer = await self._wait(reject, upstream)
        self._claiming = False
        if type(answer) is Granted:
            self.token = answer.token
            self._schedule_renewal()
        return answer if type(answer) is Found else None

    def _ask(self, reject: str) -> asyncio.Future[Found | Granted | Busy | None]:
        self.asked_at = clock.monotonic()
        return self._batcher.ask(Claim(self.address, self.token, reject))

    async def _wait(
        self, reject: str, upstream: Callable[[], Iterable[Lease]]
    ) -> Found | Granted | None:
        batcher, group, woken = self._batcher, self.address.group, asyncio.Event()
        pause = 0.0
        blocked: set[Lease] = set()
        batcher.wakers.setdefault(group, set()).add(woken)
        try:
            while True:
                batcher.listen()
                woken.clear()  # before the claim, so that a fill just after it isn't missed
                answer = await self._ask(reject)
                if isinstance(answer, Found | Granted):
                    return answer
                if answer is not None:
                    blockers = frozenset([answer.token, *answer.note.split()])
                    blocked.update(lease for lease in upstream() if lease.held)
                    if any(lease.token in blockers for lease in blocked):
                        return None
                    for lease in blocked:
                        lease.note(self, blockers)
                first, longest = batcher.backend.poll_seconds
                pause = min(max(pause * 1.5, first), longest)
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await woken.wait()
        finally:
            for lease in blocked:
                lease.unblock(self)
            batcher.wakers[group].discard(woken)
            if not batcher.wakers[group]:
                del batcher.wakers[group]

    def note(self, waiter: Lease, blockers: frozenset[str]) -> None:
        """Tell other workers, soon, which leases this one waits on through `waiter`."""
        changed = self._blocked_by.get(waiter) != blockers
        self._blocked_by[waiter] = blockers
        if changed and self._renewal is not None:
            self._renewal.cancel()
            self._renewal = self._batcher.loop.call_later(0.05, self._renew)

    def unblock(self, waiter: Lease) -> None:
        self._blocked_by.pop(waiter, None)

    def _schedule_renewal(self) -> None:
        self._renewal = self._batcher.loop.call_later(protocol.LEASE_SECONDS / 4, self._renew)

    def _renew(self) -> None:
        note = " ".join(frozenset().union(*self._blocked_by.values()))
        self._batcher.post(Renew(self.address, self.token, note))
        self._schedule_renewal()

    async def fill(self, data: bytes, life: float, change: str = "") -> Filled:
        """Raises `StoreUnavailable`. Renewals go on until it lands: it may wait behind others."""
        try:
            filled: Filled = await self._batcher.ask(
                Fill(self.address, self.token, data, life, change)
            )
            return filled
        finally:
            self._end()

    def release(self, open: bool) -> None:
        if self.held or self._claiming:
            self._end()
            self._batcher.post(Release(self.address, self.token, open))

    def _end(self) -> None:
        if self._renewal is not None:
            self._renewal.cancel()
        self._renewal, self._claiming = None, False
