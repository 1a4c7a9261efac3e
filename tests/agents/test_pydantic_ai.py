import json

import pytest

pytest.importorskip("pydantic_ai")

from pydantic_ai import Agent, BinaryContent, ModelRetry
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.messages import (
    CompactionPart,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from fetchcache.agents import pydantic_ai_model
from tests.agents.files import TEXT, marker, read


def results(messages):
    parts = [part for message in messages for part in message.parts]
    return [part.content for part in parts if isinstance(part, ToolReturnPart)]


def scripted(*steps):
    """A hooked model that calls each named tool and then answers, and the results it was sent."""
    sent, steps = [], list(steps)

    def respond(messages, info):
        sent.append(results(messages))
        step = steps.pop(0) if steps else TextPart("done")
        if isinstance(step, Exception):
            raise step
        parts = step if isinstance(step, list) else [step]
        return ModelResponse(
            [ToolCallPart(it, {"path": "a.py"}) if isinstance(it, str) else it for it in parts]
        )

    async def stream(messages, info):
        (part,) = respond(messages, info).parts
        if isinstance(part, TextPart):
            yield part.content
        else:
            yield {0: DeltaToolCall(part.tool_name, json.dumps(part.args))}

    return pydantic_ai_model(FunctionModel(respond, stream_function=stream)), sent


async def test_what_is_sent_is_shortened_and_what_is_kept_is_whole():
    model, sent = scripted("read", "read", "read")
    run = await Agent(model, tools=[read]).run("go")
    assert sent[1:] == [[TEXT], [TEXT, marker(1)], [TEXT, marker(1), marker(2)]]
    assert results(run.all_messages()) == [TEXT] * 3


async def test_streaming():
    model, sent = scripted("read", "read")
    async with Agent(model, tools=[read]).run_stream("go") as run:
        assert await run.get_output() == "done"
    assert (sent[-1], results(run.all_messages())) == ([TEXT, marker(1)], [TEXT] * 2)


async def test_a_sub_agent_gets_what_only_its_parent_has_seen():
    inner, inner_sent = scripted("read", "read")
    outer, sent = scripted("read", "delegate", "read")

    async def delegate(path: str) -> str:
        return (await Agent(inner, tools=[read]).run(path)).output

    await Agent(outer, tools=[read, delegate]).run("go")
    assert (inner_sent[-1], sent[-1]) == ([TEXT, marker(1)], [TEXT, "done", marker(2)])


async def test_a_trim_brings_the_text_back():
    def last_two_turns(messages):
        return [messages[0], *messages[1:][-4:]]

    model, sent = scripted("read", "read", "read", "read")
    await Agent(model, tools=[read], capabilities=[ProcessHistory(last_two_turns)]).run("go")
    assert sent[2:] == [[TEXT, marker(1)]] * 3


async def test_nothing_points_behind_a_compaction():
    model, sent = scripted("read", [CompactionPart("so far"), "read"], "read")
    await Agent(model, tools=[read]).run("go")
    assert sent[-1][-2:] == [TEXT, marker(1)]


async def test_a_turn_that_is_run_again_gets_the_text_again():
    model, sent = scripted(TextPart("hello"), "read", ConnectionError(), "read")
    agent = Agent(model, tools=[read])
    before = (await agent.run("hi")).all_messages()
    with pytest.raises(ConnectionError):
        await agent.run("go", message_history=before)
    await agent.run("go", message_history=before)
    assert sent[2:] == [[TEXT], [], [TEXT]]


async def test_a_tools_request_for_a_retry_counts_as_a_result():
    def flaky(path: str) -> str:
        raise ModelRetry("try read")

    model, sent = scripted("read", "flaky", "read")
    await Agent(model, tools=[read, flaky]).run("go")
    assert sent[-1][-1] == marker(2)


async def test_structured_results_and_files():
    image = BinaryContent(b"\x89PNG", media_type="image/png")

    def record(path: str) -> dict:
        return {"text": TEXT}

    def pictured(path: str) -> list:
        return [TEXT, image]

    model, sent = scripted("record", "record", "read", "pictured")
    await Agent(model, tools=[record, read, pictured]).run("go")
    again = "[same as all of record(a.py), 1 result back]"
    assert sent[-1] == [{"text": TEXT}, again, TEXT, [marker(1), image]]
