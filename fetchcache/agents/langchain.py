"""The hook for LangChain's `create_agent`."""

# The framework is no dependency, so the type checker may not find it.
# mypy: disable-error-code="import-not-found, misc"

from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain.messages import AIMessage, ToolMessage

from fetchcache.dedup.history.results import Results
from fetchcache.dedup.history.shortener import Shortener


class DedupeMiddleware(AgentMiddleware):
    """Shortens the tool results of each request to the model, and leaves the state alone."""

    def wrap_model_call(self, request: Any, handler: Any) -> Any:
        return handler(_shortened(request))

    async def awrap_model_call(self, request: Any, handler: Any) -> Any:
        return await handler(_shortened(request))


def _shortened(request: Any) -> Any:
    results = Results(Shortener)
    return request.override(messages=[_message(message, results) for message in request.messages])


def _message(message: Any, results: Results) -> Any:
    if message.additional_kwargs.get("type") == "computer_call_output":
        results.skip()  # its string is the URL of a screenshot, and is sent as an image
    elif isinstance(message, ToolMessage):
        content = results.rewritten(message.tool_call_id, message.content)
        if content is not message.content:
            return message.model_copy(update={"content": content})
    elif isinstance(message, AIMessage):
        for call in message.tool_calls:
            results.called(call["id"], call["name"], call["args"])
        for block in message.content_blocks:
            _note(dict(block), results)
    return message


def _note(block: dict[str, Any], results: Results) -> None:
    if block["type"] == "server_tool_result":
        results.skip()
    elif block["type"] == "non_standard" and block["value"].get("type") == "compaction":
        results.restart()
