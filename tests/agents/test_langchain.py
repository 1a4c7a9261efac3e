import pytest

pytest.importorskip("langchain")

from langchain.agents import create_agent
from langchain.agents.middleware import (
    ClearToolUsesEdit,
    ContextEditingMiddleware,
    ModelRetryMiddleware,
    before_model,
)
from langchain.messages import AIMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from fetchcache import dedupe_history
from fetchcache.agents import langchain_middleware
from tests.agents.files import TEXT, marker, read
from tests.agents.langchain_model import results, scripted

GO = {"messages": [{"role": "user", "content": "go"}]}


def agent(model, *middleware, tools=(read,), **options):
    return create_agent(model, tools, middleware=[*middleware, langchain_middleware()], **options)


@pytest.mark.parametrize("awaited", [False, True])
async def test_what_is_sent_is_shortened_and_what_is_kept_is_whole(awaited):
    model, thread = scripted("read", "read", "read"), {"configurable": {"thread_id": "1"}}
    graph = agent(model, checkpointer=InMemorySaver())
    state = await graph.ainvoke(GO, thread) if awaited else graph.invoke(GO, thread)
    assert model.sent[1:] == [[TEXT], [TEXT, marker(1)], [TEXT, marker(1), marker(2)]]
    assert results(state["messages"]) == [TEXT] * 3
    assert results(graph.get_state(thread).values["messages"]) == [TEXT] * 3


def test_a_sub_agent_gets_what_only_its_parent_has_seen():
    inner, outer = scripted("read", "read"), scripted("read", "delegate", "read")

    def delegate(path: str) -> str:
        """Hand the work on."""
        return agent(inner).invoke(GO)["messages"][-1].text

    agent(outer, tools=[read, delegate]).invoke(GO)
    assert (inner.sent[-1], outer.sent[-1]) == ([TEXT, marker(1)], [TEXT, "done", marker(2)])


def test_a_trim_of_the_state_brings_the_text_back():
    @before_model
    def last_two_turns(state, runtime):
        return {"messages": [RemoveMessage(id=it.id) for it in state["messages"][1:-4]]}

    model = scripted("read", "read", "read", "read")
    agent(model, last_two_turns).invoke(GO)
    assert model.sent[2:] == [[TEXT, marker(1)]] * 3


def test_clearing_old_results_brings_the_text_back():
    model = scripted("read", "read", "read")
    agent(model, ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=1, keep=2)])).invoke(GO)
    assert model.sent[-1] == ["[cleared]", TEXT, marker(1)]


def test_a_retried_request_is_sent_the_same():
    model = scripted("read", "read", ConnectionError())
    agent(model, ModelRetryMiddleware(initial_delay=0, jitter=False)).invoke(GO)
    assert model.sent[2:] == [[TEXT, marker(1)]] * 2


def test_a_turn_that_is_run_again_gets_the_text_again():
    model = scripted("read", ConnectionError(), "read")
    graph = agent(model)
    with pytest.raises(ConnectionError):
        graph.invoke(GO)
    graph.invoke(GO)
    assert model.sent == [[], [TEXT], [], [TEXT]]


@pytest.mark.parametrize("provider", ["anthropic", "openai", None])
def test_nothing_points_behind_a_compaction(provider):
    compacted = AIMessage(
        [{"type": "compaction", "content": "so far"}],
        tool_calls=[{"name": "read", "args": {"path": "a.py"}, "id": "compacted"}],
        response_metadata={"model_provider": provider},
    )
    model = scripted("read", compacted, "read")
    agent(model).invoke(GO)
    assert model.sent[-1] == [TEXT, TEXT, marker(1)]


def test_a_repeated_screenshot_stays_an_image():
    image, kind = f"data:image/png;base64,{'iVBORw0K' * 99}", {"type": "computer_call_output"}
    shots = [ToolMessage(image, tool_call_id=it, additional_kwargs=kind) for it in "ab"]
    model = scripted()
    agent(model).invoke({"messages": [*GO["messages"], *shots]})
    assert model.sent == [[image, image]]


def test_dedupe_history_sends_its_messages_to_the_hook():
    with pytest.raises(TypeError, match=r"fetchcache\.agents"):
        dedupe_history([ToolMessage(TEXT, tool_call_id="1")])
