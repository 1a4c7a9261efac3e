"""The address of one entry in a session."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from fetchcache.keys.plain import Key

EVERY_VARIANT = "*"


class CacheKey:
    """A namespace, the artifact's name in it and, for a response, one of its variants.

    Entries are kept in tables, so that they can be dropped together: one table for each
    namespace, and one for each name that has variants. `table` and `row` say where this one is.
    """

    __slots__ = ("name", "namespace", "row", "table", "variant")

    def __init__(self, namespace: Hashable, name: Key, variant: str = "") -> None:
        self.namespace = namespace
        self.name = name
        self.variant = variant
        self.table: Hashable = (namespace, name) if variant else namespace
        self.row: Key = variant or name

    @classmethod
    def at(cls, table: Hashable, row: Key) -> CacheKey:
        return cls(table[0], table[1], str(row)) if type(table) is tuple else cls(table, row)

    def with_variant(self, variant: str) -> CacheKey:
        return CacheKey(self.namespace, self.name, variant)

    def rows_in(self, table: Iterable[Key]) -> list[Key]:
        """The rows of `table` that this key stands for."""
        return list(table) if self.variant == EVERY_VARIANT else [self.row]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CacheKey) and (self.table, self.row) == (other.table, other.row)

    def __hash__(self) -> int:
        return hash((self.table, self.row))
