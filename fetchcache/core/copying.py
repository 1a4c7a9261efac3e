"""Keeps callers' values apart: picks the cheapest way to copy a value that leaves it the same."""

import copy
import marshal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fetchcache.core import libraries
from fetchcache.core.survey import MUTABLE_CONTAINERS, SCALARS, Survey
from fetchcache.errors import UncopyableError

Thaw = Callable[[Any], Any]


class Pointer(str):
    """Text that stands in for a value, and so is never stored as one."""


def freeze(value: Any, isolate: bool = True) -> tuple[Any, Thaw | None, int]:
    """Return a private snapshot, the function that makes a caller's copy of it, and its size.

    The function is None if the snapshot itself can be handed out.
    """
    kind = type(value)
    if kind is bytes or (kind is str and value.isascii()):
        return value, None, len(value)
    if kind in SCALARS:
        return value, None, sys.getsizeof(value)
    if isinstance(value, str) and libraries.is_parser_string(kind):
        return freeze(str.__str__(value))
    survey = Survey(value)
    if not isolate:
        return value, None, survey.shared_size
    try:
        if survey.memoizers:
            with suppress(Exception):
                return _snapshot(value, survey)
            survey.mutables -= survey.memoizers  # frozen, and only suspected: so share them
        return _snapshot(value, survey)
    except Exception as error:
        raise UncopyableError(
            f"a {kind.__name__} value can't be copied for each caller ({type(error).__name__})."
            " Return plain data, or pass copy=False to the decorator to share the one object."
        ) from error


def _snapshot(value: Any, survey: Survey) -> tuple[Any, Thaw | None, int]:
    is_private = bool(survey.strings)
    if is_private:  # without its parser's strings, it may well be plain data
        value = _copy((value, survey))
        survey = Survey(value)
    kind = type(value)
    if not survey.mutables:
        return value, None, survey.size
    if survey.mutables == 1 and kind in MUTABLE_CONTAINERS and not survey.contains_itself:
        return value.copy(), kind.copy, survey.size
    if survey.plain:
        # Several times faster than deepcopy. These bytes never leave the process.
        snapshot = marshal.dumps(value)
        return snapshot, marshal.loads, len(snapshot)
    if not is_private:
        value = _copy((value, survey))
        # A copy has nodes of its own, and no longer holds connections, or what it was a view of.
        if survey.nodes or survey.tables or survey.responses or survey.has_views:
            survey = Survey(value)
    if survey.nodes or survey.tables or survey.responses or survey.sentinels:
        return (value, survey), _copy, survey.size
    return value, copy.deepcopy, survey.size


def _copy(surveyed: tuple[Any, Survey]) -> Any:
    """A deep copy, in which each object that needs care is copied first and by its own rule."""
    value, survey = surveyed
    memo: libraries.Memo = {id(it): it for it in survey.sentinels}
    memo.update((id(it), str.__str__(it)) for it in survey.strings)
    libraries.copy_trees(survey.nodes, memo)
    for response in survey.responses:
        libraries.copy_response(response, memo)
    for table in reversed(survey.tables):  # one in a cell of another comes first
        libraries.copy_table(table, memo)
    return copy.deepcopy(value, memo)
