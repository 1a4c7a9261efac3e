"""`dedupe_history` as a one-line hook for each agent framework. None is imported until it is used.

A hook shortens only what is sent. The history that the framework keeps stays whole, because a
later trim of a shortened history would leave its markers pointing at nothing.
"""

from dataclasses import replace
from typing import Any

from fetchcache.dedup.history import dedupe_history

__all__ = ["langchain_middleware", "openai_agents_filter", "pydantic_ai_model"]


def pydantic_ai_model(model: Any) -> Any:
    """For `Agent(pydantic_ai_model(model))`, where `model` is a pydantic-ai model or its name."""
    from fetchcache.agents.pydantic_ai import DedupedModel

    return DedupedModel(model)


def langchain_middleware() -> Any:
    """For `create_agent(..., middleware=[..., langchain_middleware()])`.

    Put it last, so that it sees the messages after other middleware has trimmed or edited them.
    """
    from fetchcache.agents.langchain import DedupeMiddleware

    return DedupeMiddleware()


def openai_agents_filter(data: Any) -> Any:
    """For `RunConfig(call_model_input_filter=openai_agents_filter)`."""
    items = data.model_data.input
    ids = [item.get("call_id") for item in items if str(item.get("type")).endswith("_call_output")]
    if len(set(ids)) < len(ids):
        # After this filter the SDK keeps one result for each id, and might drop a marker's source.
        return data.model_data
    return replace(data.model_data, input=dedupe_history(items))
