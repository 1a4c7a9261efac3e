from dataclasses import replace

import pytest

pytest.importorskip("agents")

from agents import (
    Agent,
    ModelRetrySettings,
    ModelSettings,
    RunConfig,
    Runner,
    SQLiteSession,
    function_tool,
)
from agents.testing import ScriptedModel, assistant_message, function_call

from fetchcache.agents import openai_agents_filter
from tests.agents.files import TEXT, marker, read

HOOKED = RunConfig(call_model_input_filter=openai_agents_filter, tracing_disabled=True)


def results(items):
    return [item["output"] for item in items if item.get("type") == "function_call_output"]


def sent(agent):
    return [results(call.input) for call in agent.model.calls]


def scripted(*steps, name="agent", tools=(), **options):
    """An agent whose model calls each named tool, or raises each error, and then answers."""
    script = [
        [function_call(step, {"path": "a.py", "input": "go"}, call_id=f"{name}{number}")]
        if isinstance(step, str)
        else step
        for number, step in enumerate(steps)
    ]
    model = ScriptedModel([*script, [assistant_message("done")]])
    return Agent(name, model=model, tools=[function_tool(read), *tools], **options)


def again(results_back):
    return marker(results_back, "a.py, go")


@pytest.mark.parametrize("streamed", [False, True])
async def test_what_is_sent_is_shortened_and_what_is_kept_is_whole(streamed):
    agent, session = scripted("read", "read", "read"), SQLiteSession("1")
    if streamed:
        run = Runner.run_streamed(agent, "go", run_config=HOOKED, session=session)
        assert [event async for event in run.stream_events()]
    else:
        run = await Runner.run(agent, "go", run_config=HOOKED, session=session)
    assert sent(agent)[1:] == [[TEXT], [TEXT, again(1)], [TEXT, again(1), again(2)]]
    assert results(run.to_input_list()) == results(await session.get_items()) == [TEXT] * 3
    session.close()


async def test_a_sub_agent_inherits_the_hook_and_gets_what_only_its_parent_has_seen():
    inner = scripted("read", "read", name="inner")
    outer = scripted("read", "delegate", "read", tools=[inner.as_tool("delegate", "Hand on.")])
    await Runner.run(outer, "go", run_config=HOOKED)
    assert (sent(inner)[-1], sent(outer)[-1]) == ([TEXT, again(1)], [TEXT, "done", again(2)])


async def test_a_trim_brings_the_text_back():
    def last_two_turns(data):
        first, *rest = data.model_data.input
        trimmed = replace(data.model_data, input=[first, *rest[-4:]])
        return openai_agents_filter(replace(data, model_data=trimmed))

    agent = scripted("read", "read", "read", "read")
    await Runner.run(
        agent, "go", run_config=replace(HOOKED, call_model_input_filter=last_two_turns)
    )
    assert sent(agent)[2:] == [[TEXT, again(1)]] * 3


async def test_a_later_run_on_a_trimmed_history():
    run = await Runner.run(scripted("read", "read"), "go", run_config=HOOKED)
    first, _, _, *rest = run.to_input_list()
    agent = scripted("read", name="later")
    await Runner.run(agent, [first, *rest], run_config=HOOKED)
    assert sent(agent) == [[TEXT], [TEXT, again(1)]]


async def test_a_retried_request_is_sent_the_same():
    retry = ModelRetrySettings(max_retries=1, backoff={"initial_delay": 0}, policy=lambda _: True)
    agent = scripted("read", "read", ConnectionError(), model_settings=ModelSettings(retry=retry))
    await Runner.run(agent, "go", run_config=HOOKED)
    assert sent(agent)[2:] == [[TEXT, again(1)]] * 2


async def test_a_turn_that_is_run_again_gets_the_text_again():
    agent = scripted("read", ConnectionError(), "read")
    with pytest.raises(ConnectionError):
        await Runner.run(agent, "go", run_config=HOOKED)
    await Runner.run(agent, "go", run_config=HOOKED)
    assert sent(agent) == [[], [TEXT], [], [TEXT]]


async def test_with_the_history_on_the_server_each_result_is_sent_once():
    both = [function_call("read", {"path": "a.py"}, call_id=it) for it in "ab"]
    agent = scripted(both, "read")
    await Runner.run(agent, "go", run_config=HOOKED, auto_previous_response_id=True)
    assert sent(agent) == [[], [TEXT, "[same as all of tool(), 1 result back]"], [TEXT]]


async def test_a_result_that_the_sdk_will_drop_is_not_pointed_at():
    call = {"type": "function_call", "call_id": "1", "name": "read", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "1", "output": TEXT}
    agent = scripted()
    await Runner.run(agent, [call, output, call, output], run_config=HOOKED)
    assert sent(agent) == [[TEXT]]
