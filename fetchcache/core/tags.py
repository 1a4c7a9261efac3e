"""When each tag was last dropped, for records that were on their way or in a store just then."""

from collections import OrderedDict
from collections.abc import Iterable

_MAX_TAGS = 20_000


class DroppedTags:
    """The latest drops, by `clock.stamp`. Before the oldest that it still knows, it assumes one."""

    def __init__(self) -> None:
        self._moments: OrderedDict[str, float] = OrderedDict()
        self._forgotten_until = 0.0

    def add(self, tag: str, moment: float) -> None:
        self._moments[tag] = max(moment, self._moments.get(tag, 0.0))
        self._moments.move_to_end(tag)
        if len(self._moments) > _MAX_TAGS:
            self._forgotten_until = max(self._forgotten_until, self._moments.popitem(False)[1])

    def since(self, moment: float, tags: Iterable[str]) -> bool:
        """Whether any of `tags` was dropped after `moment`."""
        return any(self._moments.get(tag, self._forgotten_until) > moment for tag in tags)
