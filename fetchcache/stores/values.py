"""A function's values, or `Session.put`'s, as a store holds them."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fetchcache.core.copying import freeze
from fetchcache.core.key import CacheKey
from fetchcache.core.record import Record
from fetchcache.errors import UnstorableError
from fetchcache.stores.labels import DOCUMENTS

if TYPE_CHECKING:
    from fetchcache.stores.codec import Codec

_decorations: Counter[str] = Counter()


class OwnNamespace:
    """The namespace of one decorated function: equal only to itself."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._module = getattr(function, "__module__", None) or "?"
        self._name = getattr(function, "__qualname__", "<partial>")
        self._has_state = "<" in self._name or hasattr(function, "__self__")
        if not self._has_state:
            _decorations[str(self)] += 1

    def __str__(self) -> str:
        module = "__main__" if self._module == "__mp_main__" else self._module  # a spawned worker's
        return f"{module}.{self._name}"

    def store_name(self) -> str:
        if self._has_state or _decorations[str(self)] > 1 or self._home is None:
            raise UnstorableError(
                f"{self} has no name that is unique across processes (it is a closure, a bound"
                " method, decorated twice, or not in a file). To use it with a store, give"
                " cached_artifact a namespace=."
            )
        return f"function:{self._home}:{self._name}"

    @cached_property
    def _home(self) -> str | None:
        if self._module not in ("__main__", "__mp_main__"):
            return self._module
        # Every script is __main__, so its path tells them apart.
        path = getattr(sys.modules.get(self._module), "__file__", None)
        return os.path.realpath(path) if path and os.path.isfile(path) else None


class ValueCodec:
    """Encodes by the return type of `function`. With none, it takes built-in values alone.

    `annotation` turns the return type into that of one value, where they differ.
    """

    def __init__(
        self,
        function: Any = None,
        copy: bool = True,
        grace: float = 0.0,
        annotation: Callable[[Any], Any] | None = None,
    ) -> None:
        self._function = function
        self._annotation = annotation
        self._copy = copy
        self._grace = grace

    def store_name(self, namespace: Hashable) -> str:
        self._codec  # noqa: B018 (a return type that can't be stored fails before the fetch)
        if isinstance(namespace, OwnNamespace):
            return namespace.store_name()
        return f"named:{namespace}"

    def encode(self, record: Record) -> tuple[bytes, float] | None:
        return self._codec.dump(record.read()), self._grace

    def decode(self, key: CacheKey, data: memoryview) -> Record:
        namespace = key.namespace
        # A document from 0.1.0 lacks only the fields that help to split it into pages.
        value = self._codec.load(data, type(namespace) is OwnNamespace, namespace == DOCUMENTS)
        return Record(key, *freeze(value, self._copy))

    @cached_property
    def _codec(self) -> Codec:
        from fetchcache.stores.codec import Codec

        return Codec.for_function(self._function, self._annotation)


BUILT_IN_VALUES = ValueCodec()
