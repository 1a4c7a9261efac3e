"""Where the tool results are in OpenAI's Chat and Responses messages, and in Anthropic's."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from fetchcache.dedup.history.results import Results, Rewrite

_STREAMS = ("stdout", "stderr")


def rewrite_results(messages: Iterable[Any], start: Callable[[], Rewrite]) -> list[Any]:
    """A new list, in which a message is copied if its text changes, and is otherwise the same."""
    if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
        raise TypeError(f"messages must be a list of messages, not a {type(messages).__name__}")
    walk = _Walk(Results(start))
    return [walk.message(message) for message in messages]


def _get(item: Any, name: str) -> Any:
    """Programs append the SDK's own reply objects to their lists, beside plain dicts."""
    if type(item) is dict or isinstance(item, Mapping):
        return item.get(name)
    return getattr(item, name, None)


class _Walk:
    """One pass over the messages."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self._hosted: set[str] = set()  # the shell calls that ran in the provider's container

    def message(self, message: Any) -> Any:
        role = _get(message, "role")
        if role is None:
            return self._item(message)
        if role in ("tool", "function"):
            return self._result(message, "content", _get(message, "tool_call_id"))
        for call in _get(message, "tool_calls") or ():
            self._note(_get(call, "id"), _get(call, "function") or _get(call, "custom"))
        if call := _get(message, "function_call"):
            self._note(None, call)
        content = _get(message, "content")
        if not isinstance(content, list | tuple):
            return message
        blocks = [self._block(block, isinstance(message, Mapping)) for block in content]
        if all(new is old for new, old in zip(blocks, content, strict=True)):
            return message
        return {**message, "content": type(content)(blocks)}

    def _item(self, item: Any) -> Any:
        """An item of the Responses API."""
        kind = _get(item, "type")
        if kind is None and isinstance(item, Mapping) and "id" in item:
            return item  # a reference to an item that the provider holds
        # LangChain's messages have a `type` too, and would otherwise pass with nothing saved.
        if not isinstance(kind, str) or type(item).__module__.startswith("langchain"):
            raise TypeError(
                f"this {type(item).__name__} is not an OpenAI or Anthropic message, with a 'role'"
                " or a 'type'. For a framework's messages, use a hook from fetchcache.agents."
            )
        if kind == "shell_call_output":
            return self._shell_result(item)
        if kind.endswith("_call_output"):
            return self._result(item, "output", _get(item, "call_id"))
        if kind == "mcp_call":
            self._results.skip()
        elif kind == "compaction":
            self._results.restart()
        elif kind == "shell_call":
            self._note_shell(item)
        elif kind.endswith("_call"):
            self._note(_get(item, "call_id"), item)
        return item

    def _block(self, block: Any, writable: bool) -> Any:
        """A block of an Anthropic message."""
        kind = str(_get(block, "type"))
        if kind == "tool_use":
            self._note(_get(block, "id"), block)
        elif kind == "tool_result" and writable:
            return self._result(block, "content", _get(block, "tool_use_id"))
        elif kind == "compaction":
            self._results.restart()
        elif kind.endswith("tool_result"):
            self._results.skip()
        return block

    def _note(self, call_id: object, call: Any) -> None:
        arguments = _get(call, "arguments") or _get(call, "input")
        self._results.called(call_id, _get(call, "name") or _get(call, "type"), arguments)

    def _result(self, holder: Any, field: str, call_id: object) -> Any:
        if not isinstance(holder, Mapping):
            self._results.skip()
            return holder
        content = self._results.rewritten(call_id, holder.get(field))
        return holder if content is holder.get(field) else {**holder, field: content}

    def _note_shell(self, call: Any) -> None:
        call_id, commands = _get(call, "call_id"), _get(_get(call, "action"), "commands") or ()
        self._results.called(call_id, "shell", {"command": "; ".join(map(str, commands))})
        if _get(_get(call, "environment"), "type") not in (None, "local"):
            self._hosted.add(str(call_id))

    def _shell_result(self, item: Any) -> Any:
        """Its texts are the streams that aren't empty, command by command."""
        call_id, output = _get(item, "call_id"), _get(item, "output")
        if str(call_id) in self._hosted:
            self._results.skip()
            return item
        if not (isinstance(item, Mapping) and isinstance(output, list | tuple)):
            return self._result(item, "output", call_id)
        streams = {
            (at, name): part[name]
            for at, part in enumerate(output)
            for name in _STREAMS
            if isinstance(part, Mapping) and part.get(name)
        }
        old = [*streams.values()]
        if (new := self._results.rewritten(call_id, old)) is old:
            return item
        parts = list(output)
        for (at, name), text in zip(streams, new, strict=True):
            parts[at] = {**parts[at], name: text}
        return {**item, "output": type(output)(parts)}
