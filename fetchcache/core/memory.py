"""The byte-bounded map of records, with CLOCK eviction.

Reading it and counting a hit take no lock. Whatever changes it does, for the sake of threads.
"""

import math
from collections import deque
from collections.abc import Hashable
from contextlib import suppress
from threading import RLock

from fetchcache.core.events import Meter
from fetchcache.core.key import CacheKey
from fetchcache.core.record import IN_MEMORY, REMOVED, Record
from fetchcache.keys.plain import Key

_NO_RECORDS: dict[Key, Record] = {}


class Memory:
    """A session's records in this process."""

    def __init__(self, max_bytes: int, meter: Meter) -> None:
        self.tables: dict[Hashable, dict[Key, Record]] = {}
        self.max_bytes = max_bytes
        self.surcharge = 0  # the bytes that a second tier keeps here for each record
        self.bytes = 0
        self.reserved = 0  # for values that are still arriving
        self.entries = 0
        self.lock = RLock()  # re-entrant, since an event's hook may call back
        self._meter = meter
        self._ring: deque[Record] = deque()
        self._tagged: dict[str, set[Record]] = {}
        self._removed_bytes = 0  # of removed records that are still on the ring
        self._counting: list[Record] = []  # the records whose `hits` is above 0

    def get(self, key: CacheKey) -> Record | None:
        return self.tables.get(key.table, _NO_RECORDS).get(key.row)

    def hit(self, record: Record) -> None:
        """Count a hit. Once `record.hits` is above 0, adding 1 to it is all that a hit takes."""
        if record.hits:
            record.hits += 1
            return
        meter = self._meter
        if meter.hook is None and record.state is IN_MEMORY:
            record.hits = 1
            self._counting.append(record)
        else:
            record.hits = 0
            meter.hits += 1
            meter.saved(1, record.size, record.seconds)
            if meter.hook is not None:
                meter.emit_for("hit", record.key, record.size, record.seconds)

    def collect_hits(self) -> None:
        with suppress(IndexError):
            while True:
                record = self._counting.pop()
                hits, record.hits = record.hits, 0
                self._meter.hits += hits
                self._meter.saved(hits, record.size, record.seconds)

    def put(self, record: Record) -> bool:
        """Keep `record` in place of any older one. One that is over the budget evicts nothing.

        The caller holds `lock`, as it has to while it decides that the record is still good.
        """
        table = self.tables.get(record.table)
        if table is not None and record.row in table:
            self._remove([table[record.row]])
            table = None
        weight = record.weight() + self.surcharge
        if weight > self.max_bytes:
            return False
        if self.bytes + self.reserved + weight > self.max_bytes:
            self._make_room(weight)
            table = None
        if table is None:
            table = self.tables.setdefault(record.table, {})
        record.state = IN_MEMORY
        self.bytes += weight
        self.entries += 1
        table[record.row] = record
        self._ring.append(record)
        for tag in record.tags:
            self._tagged.setdefault(tag, set()).add(record)
        return True

    def remove(self, key: CacheKey) -> None:
        with self.lock:
            table = self.tables.get(key.table, _NO_RECORDS)
            self._remove([table[row] for row in key.rows_in(table) if row in table])

    def remove_table(self, table: Hashable) -> None:
        with self.lock:
            self._remove(list(self.tables.get(table, _NO_RECORDS).values()))

    def remove_tagged(self, tag: str, before: float = math.inf) -> None:
        with self.lock:
            self._remove([it for it in self._tagged.get(tag, ()) if it.requested_at < before])

    def reserve(self, size: int, held: int) -> bool:
        """Set `size` more bytes aside for a value that is arriving, and has `held` already.

        Such values get half of the budget between them. A lone one may always go on, because a
        store may take what memory can't.
        """
        with self.lock:
            if self.reserved > held and self.reserved + size > self.max_bytes // 2:
                return False
            self.reserved += size
            if self.reserved <= self.max_bytes // 2:
                self._make_room(0)
            return True

    def release(self, size: int) -> None:
        with self.lock:
            self.reserved -= size

    def _remove(self, records: list[Record]) -> None:
        for record in records:
            self._removed_bytes += self._unlist(record)
        if self._removed_bytes > self.bytes // 16:
            # In one pass, since a deque can't drop from its middle cheaply.
            self._ring = deque([it for it in self._ring if it.state is IN_MEMORY])
            self._removed_bytes = 0

    def _make_room(self, weight: int) -> None:
        room = self.max_bytes - weight
        room -= min(self.reserved, room, self.max_bytes // 2)
        while self.bytes > room:
            record = self._ring.popleft()
            if record.state is REMOVED:
                self._removed_bytes -= record.weight() + self.surcharge
            elif record.hits is not False:
                self.collect_hits()
                record.hits = False
                self._ring.append(record)
            else:
                self._unlist(record)
                self._meter.evictions += 1
                if self._meter.hook is not None:
                    self._meter.emit_for("eviction", record.key, record.size)

    def _unlist(self, record: Record) -> int:
        """Take `record` out of its table and return the bytes that this frees."""
        if record.state is not IN_MEMORY:
            return 0
        record.state = REMOVED
        if record.hits:
            self.collect_hits()
        table = self.tables[record.table]
        del table[record.row]
        if not table:
            del self.tables[record.table]
        for tag in record.tags:
            self._tagged[tag].discard(record)
            if not self._tagged[tag]:
                del self._tagged[tag]
        weight = record.weight() + self.surcharge
        self.bytes -= weight
        self.entries -= 1
        return weight
