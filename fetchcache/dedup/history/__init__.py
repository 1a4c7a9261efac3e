"""Dedup as a pure function of the messages that are about to be sent to a model."""

from collections.abc import Iterable
from typing import TypeVar

from fetchcache.dedup.history.messages import rewrite_results
from fetchcache.dedup.history.restorer import Restorer
from fetchcache.dedup.history.shortener import Shortener

Message = TypeVar("Message")


def dedupe_history(messages: Iterable[Message]) -> list[Message]:
    """`messages` with a marker in place of each run of lines that an earlier tool result shows.

    It takes OpenAI's Chat and Responses messages and Anthropic's, and changes only the text of
    tool results, in copies. Appending messages never changes how earlier ones come out. Send what
    it returns and keep the original, because a marker is lost if its source is trimmed later.
    """
    return rewrite_results(messages, Shortener)


def restore_history(messages: Iterable[Message]) -> list[Message]:
    """The messages that `dedupe_history` was given, from those that it returned."""
    return rewrite_results(messages, Restorer)
