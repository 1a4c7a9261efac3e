"""The hook for pydantic-ai.

It wraps the model, because that is the one place after every trim: what a history processor
returns replaces the run's history, and a capability's changes come before compaction.
"""

# The framework is no dependency, so the type checker may not find it.
# mypy: disable-error-code="import-not-found, misc"

from dataclasses import replace
from typing import Any

from pydantic_ai import messages as parts
from pydantic_ai.models.wrapper import WrapperModel

from fetchcache.dedup.history.results import Results
from fetchcache.dedup.history.shortener import Shortener


class DedupedModel(WrapperModel):
    """A model whose requests go out with their tool results shortened."""

    async def request(self, messages: list[Any], *args: Any, **kwargs: Any) -> Any:
        return await super().request(_shortened(messages), *args, **kwargs)

    def request_stream(self, messages: list[Any], *args: Any, **kwargs: Any) -> Any:
        return super().request_stream(_shortened(messages), *args, **kwargs)

    async def count_tokens(self, messages: list[Any], *args: Any, **kwargs: Any) -> Any:
        return await super().count_tokens(_shortened(messages), *args, **kwargs)


def _shortened(messages: list[Any]) -> list[Any]:
    results = Results(Shortener)
    sent = []
    for message in messages:
        if any(isinstance(part, parts.CompactionPart) for part in message.parts):
            results.restart()
        new = [_part(part, results) for part in message.parts]
        unchanged = all(a is b for a, b in zip(new, message.parts, strict=True))
        sent.append(message if unchanged else replace(message, parts=new))
    return sent


def _part(part: Any, results: Results) -> Any:
    if isinstance(part, parts.ToolCallPart):
        results.called(part.tool_call_id, part.tool_name, part.args)
    elif _is_plain_result(part):
        # Structured content reaches the model as its JSON text.
        content = part.content if part.files else part.model_response_str()
        shortened = results.rewritten(part.tool_call_id, content)
        return part if shortened is content else replace(part, content=shortened)
    elif part.part_kind.endswith(("tool-return", "retry-prompt")) and part.tool_name:
        results.skip()
    return part


def _is_plain_result(part: Any) -> bool:
    """The framework reads its own kinds of result back, and wraps a failure's text in JSON."""
    return type(part) is parts.ToolReturnPart and not part.tool_kind and part.outcome == "success"
