"""The byte-bounded map of stored values, with CLOCK eviction.

Two threads may share it without a lock: each step is one atomic dict or deque operation, and a
slot that loses a race stays on the ring, counted, until the hand reaches it.
"""

from collections import deque
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from fetchcache.core.copying import Thaw
from fetchcache.core.events import Meter
from fetchcache.keys.plain import Key
from fetchcache.support import clock

# The slot, its numbers, its places in a table and on the ring, and two object headers.
_SLOT_BYTES = 380

# What is to become of a new slot...
KEEP = 0  # store it
SUPERSEDE = 1  # don't, and drop the older value too
PASS = 2  # don't, and leave the older value
# ...and where a stored one stands.
_UNUSED = 3
_USED = 4
_GONE = 5

_NO_SLOTS: dict[Key, "Slot"] = {}


class Slot:
    """One value with its bookkeeping. `namespace` is a name, or a (name, subject) group."""

    __slots__ = (
        "claims",
        "expires",
        "hits",
        "key",
        "namespace",
        "seconds",
        "size",
        "state",
        "stored_at",
        "thaw",
        "value",
    )

    def __init__(
        self, namespace: Hashable, key: Key, value: Any, thaw: Thaw | None, size: int
    ) -> None:
        self.namespace = namespace
        self.key = key
        self.value = value
        self.thaw = thaw
        self.size = size
        self.seconds = 0.0
        self.stored_at = clock.wall()
        self.expires: float | None = None
        self.claims = 0
        self.hits = 0  # not yet added to the meter
        self.state = KEEP

    def read(self) -> Any:
        return self.value if self.thaw is None else self.thaw(self.value)

    def is_fresh(self, grace: float = 0.0) -> bool:
        return self.expires is None or clock.monotonic() < self.expires + grace

    def weight(self) -> int:
        key = self.key
        if isinstance(key, str):
            return _SLOT_BYTES + self.size + (len(key) if key.isascii() else 4 * len(key))
        return _SLOT_BYTES + self.size + len(ascii(key)) + 60 * len(key)


class Memory:
    def __init__(self, max_bytes: int, meter: Meter, surcharge: int = 0) -> None:
        """`surcharge` is the bytes that the owner keeps elsewhere for each slot."""
        self.tables: dict[Hashable, dict[Key, Slot]] = {}
        self.max_bytes = max_bytes
        self.bytes = 0
        self.entries = 0
        self._surcharge = surcharge
        self._meter = meter
        self._ring: deque[Slot] = deque()
        self._gone_bytes = 0  # of removed slots that are still on the ring
        self._counting: list[Slot] = []  # the slots whose `hits` isn't 0

    def get(self, namespace: Hashable, key: Key) -> Slot | None:
        return self.tables.get(namespace, _NO_SLOTS).get(key)

    def hit(self, slot: Slot) -> None:
        """Count a hit. Once `slot.hits` is above 0, adding 1 to it is all that a hit takes."""
        if slot.hits:
            slot.hits += 1
            return
        if slot.state == _UNUSED:
            slot.state = _USED
        meter = self._meter
        if meter.hook is None and slot.state == _USED:
            slot.hits = 1
            self._counting.append(slot)
        else:
            meter.hits += 1
            meter.saved(1, slot.size, slot.seconds)
            meter.emit("hit", slot.namespace, slot.key, slot.size, slot.seconds)

    def collect_hits(self) -> None:
        with suppress(IndexError):
            while True:
                slot = self._counting.pop()
                hits, slot.hits = slot.hits, 0
                self._meter.hits += hits
                self._meter.saved(hits, slot.size, slot.seconds)

    def put(self, slot: Slot) -> bool:
        """Store `slot` in place of any older one. One that is over the budget evicts nothing."""
        table = self.tables.get(slot.namespace)
        if table is not None and slot.key in table:
            self.remove(slot.namespace, slot.key)
            table = None
        weight = slot.weight() + self._surcharge
        if weight > self.max_bytes:
            return False
        if self.bytes + weight > self.max_bytes:
            self._make_room(weight)
            table = None
        if table is None:
            table = self.tables.setdefault(slot.namespace, {})
        slot.state = _UNUSED
        self.bytes += weight
        self.entries += 1
        table[slot.key] = slot
        self._ring.append(slot)
        return True

    def remove(self, namespace: Hashable, key: Key | None = None) -> None:
        """Remove one key, or a whole namespace."""
        table = self.tables.get(namespace, _NO_SLOTS)
        for slot in list(table.values()) if key is None else [table.get(key)]:
            if slot is not None:
                self._gone_bytes += self._unlist(slot)
        if self._gone_bytes > self.bytes // 16:
            self._sweep()

    def clear(self) -> None:
        for namespace in list(self.tables):
            self.remove(namespace)

    def _make_room(self, weight: int) -> None:
        with suppress(IndexError):
            while self.bytes + weight > self.max_bytes:
                slot = self._ring.popleft()
                if slot.state == _GONE:
                    self._gone_bytes -= slot.weight() + self._surcharge
                elif slot.state == _USED:
                    self.collect_hits()  # so that its next hit marks it again
                    slot.state = _UNUSED
                    self._ring.append(slot)
                else:
                    self._unlist(slot)
                    self._meter.evictions += 1
                    self._meter.emit("eviction", slot.namespace, slot.key, slot.size)

    def _unlist(self, slot: Slot) -> int:
        """Take `slot` out of its table and return the bytes that this frees."""
        if slot.state == _GONE:
            return 0
        slot.state = _GONE
        if slot.hits:
            self.collect_hits()
        table = self.tables.get(slot.namespace, _NO_SLOTS)
        if table.get(slot.key) is slot:
            table.pop(slot.key, None)
            if not table:
                self.tables.pop(slot.namespace, None)
        weight = slot.weight() + self._surcharge
        self.bytes -= weight
        self.entries -= 1
        return weight

    def _sweep(self) -> None:
        """Free removed slots in one pass, since a deque can't drop from its middle cheaply."""
        self._gone_bytes = 0
        with suppress(IndexError):
            for _ in range(len(self._ring)):
                slot = self._ring.popleft()
                if slot.state != _GONE:
                    self._ring.append(slot)
