"""Names for objects that can't be looked into."""

import os
import weakref
from collections import OrderedDict

_MAX_PINNED = 1024

_identities: dict[int, str] = {}
_pinned: OrderedDict[int, object] = OrderedDict()


def identity(instance: object) -> str:
    """A name for one object in this process that, unlike its id(), no later object inherits."""
    address = id(instance)
    if address not in _identities:
        _identities[address] = os.urandom(16).hex()
        try:
            weakref.finalize(instance, _identities.pop, address, None)
        except TypeError:
            # Its end can't be seen, so keep it alive for as long as its name is known.
            _pinned[address] = instance
            if len(_pinned) > _MAX_PINNED:
                del _identities[_pinned.popitem(last=False)[0]]
    return f"{os.getpid()}:{_identities[address]}"
