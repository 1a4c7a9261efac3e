"""Marks: how a store drops entries that it can't find by their address.

Each tag of a stored response has a mark, which holds the moment at which the tag was last dropped.
Writing the response makes the mark live at least as long. So a mark that is missing, or younger
than the response, was evicted, and the response counts as dropped.

A format-1 entry has no label and no marks of its own. It counts as dropped once there is a mark
for one of its scopes, or for the bucket that one of its tags falls in.
"""

from collections.abc import Iterable

from fetchcache.core.key import CacheKey
from fetchcache.stores.labels import scopes_of
from fetchcache.stores.protocol import CHANGES_SECONDS, Mark, Marked
from fetchcache.support.hashing import digest

DROP_SECONDS = CHANGES_SECONDS  # the least that a drop is kept, for requests that are under way
_FORMAT_1_SECONDS = 20 * 365 * 86400.0  # the longest that a format-1 entry lives
_SLACK = 2.0  # the nodes of a cluster take a mark and its value in either order


def keeping(tags: Iterable[str], life: float) -> list[Mark]:
    """What to write before a value that has these tags."""
    return [Mark(tag, 0.0, life + _SLACK) for tag in tags]


def has_dropped(mark: Marked | None, requested_at: float, age: float) -> bool:
    """Whether a tag's mark rules out a value that has been in the store for `age` seconds."""
    return mark is None or mark.moment > requested_at or mark.age + _SLACK < age


def for_format_1(tag: str, moment: float) -> Mark:
    """What a drop of `tag` also writes, in a store that may hold format-1 entries."""
    return Mark(_bucket(tag), moment, _FORMAT_1_SECONDS)


def against_format_1(key: CacheKey, tags: Iterable[str]) -> list[str]:
    """The names of the marks that would each rule out a format-1 entry."""
    return [*(scope.mark for scope in scopes_of(key)), *map(_bucket, tags)]


def _bucket(tag: str) -> str:
    """One of 256, because nothing tells when these marks are no longer needed."""
    return digest(f"bucket {tag[:2]}")
