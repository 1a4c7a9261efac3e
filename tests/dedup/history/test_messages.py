"""Where results are found in each provider's messages."""

import json
from types import SimpleNamespace

import pytest

from fetchcache import dedupe_history, restore_history
from tests.dedup.history.formats import FORMATS, anthropic, code, history, outputs, responses

TEXT = "\n".join(code(1, 30))
READ = ("read", {"path": "a.py", "limit": 30}, TEXT)


def marker(back="1 result", call="read(a.py, limit=30)"):
    return f"[same as all of {call}, {back} back]"


@pytest.mark.parametrize("format", FORMATS)
def test_strings_and_lists(format):
    messages = history([READ, READ, (*READ[:2], [TEXT])], format)
    assert outputs(dedupe_history(iter(messages))) == [TEXT, marker(), [marker("2 results")]]


@pytest.mark.parametrize("format", FORMATS)
def test_a_shortened_history_survives_being_stored(format):
    messages = history([READ, READ], format)
    stored = json.dumps(dedupe_history(messages), sort_keys=True)
    assert restore_history(json.loads(stored)) == messages


def test_only_tool_results_are_changed_or_pointed_at():
    said = [{"role": role, "content": TEXT} for role in ("system", "user", "assistant")]
    said.append({"role": "user", "content": [{"type": "text", "text": TEXT}]})
    messages = [*said, *history([READ]), *said]
    assert dedupe_history(messages) == messages


def test_other_parts_and_fields_are_kept():
    image = {"type": "image", "source": {"type": "base64", "data": TEXT}}
    text = {"type": "text", "text": TEXT, "cache_control": {"type": "ephemeral"}}
    messages = history([READ, READ], anthropic)
    messages[-1]["content"][0].update(content=[image, text], is_error=True)
    block = dedupe_history(messages)[-1]["content"][0]
    assert block == {**messages[-1]["content"][0], "content": [image, {**text, "text": marker()}]}


def test_parallel_results_go_by_their_ids():
    uses = [{"type": "tool_use", "id": it, "name": "read", "input": {"path": it}} for it in "ab"]
    results = [{"type": "tool_result", "tool_use_id": it, "content": TEXT} for it in "ba"]
    messages = [{"role": "assistant", "content": uses}, {"role": "user", "content": results}]
    assert dedupe_history(messages)[1]["content"][1]["content"] == marker(call="read(b)")


@pytest.mark.parametrize(
    "between",
    [
        {"role": "tool", "tool_call_id": "x", "content": None},
        {"type": "computer_call_output", "call_id": "x", "output": {"type": "computer_screenshot"}},
        {"type": "mcp_call", "name": "search", "output": TEXT},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "x"}]},
        {"role": "assistant", "content": [{"type": "web_search_tool_result", "content": []}]},
    ],
)
def test_a_result_with_nothing_to_shorten_is_still_counted(between):
    messages = history([READ, READ])
    messages.insert(3, between)
    shorter = dedupe_history(messages)
    assert (shorter[3], shorter[-1]["content"]) == (between, marker("2 results"))


@pytest.mark.parametrize(
    ("format", "compaction"),
    [
        (responses, {"type": "compaction", "encrypted_content": "..."}),
        (anthropic, {"role": "assistant", "content": [{"type": "compaction", "content": "..."}]}),
    ],
)
def test_nothing_points_behind_a_providers_compaction(format, compaction):
    messages = history([READ] * 3, format)
    messages.insert(3, compaction)
    shorter = dedupe_history(messages)
    assert restore_history(shorter) == messages
    assert shorter.pop(3) == compaction
    assert outputs(shorter) == [TEXT, TEXT, marker()]


@pytest.mark.parametrize("format", FORMATS)
def test_replies_may_be_the_sdks_own_objects(format):
    messages = history([READ, READ], format)
    messages[1] = json.loads(
        json.dumps(messages[1]),
        object_hook=lambda it: it if "path" in it else SimpleNamespace(**it),
    )
    shorter = dedupe_history(messages)
    assert (shorter[1], outputs(shorter)) == (messages[1], [TEXT, marker()])


def test_legacy_functions_custom_tools_and_a_result_whose_call_is_gone():
    def label(*first):
        last = {"role": "tool", "tool_call_id": "last", "content": TEXT}
        return dedupe_history([*first, last])[-1]["content"]

    function = {"role": "assistant", "function_call": {"name": "f", "arguments": '{"x": 1}'}}
    assert label(function, {"role": "function", "content": TEXT}) == marker(call="f(x=1)")
    custom = {"type": "custom_tool_call", "call_id": "1", "name": "sql", "input": "select 1"}
    output = {"type": "custom_tool_call_output", "call_id": "1", "output": TEXT}
    assert label(custom, output) == marker(call="sql(select 1)")
    assert label(output) == marker(call="tool()")


def test_a_reference_to_a_stored_item_passes():
    messages = [{"id": "msg_1"}, *history([READ], responses)]
    assert dedupe_history(messages) == messages


@pytest.mark.parametrize("messages", ["hello", {"role": "user"}, None, ["hello"], [None], [{}]])
def test_what_is_not_a_list_of_messages_is_refused(messages):
    with pytest.raises(TypeError, match=r"list of messages|'role' or a 'type'"):
        dedupe_history(messages)


def shell(id, *streams, **call):
    outcome = {"type": "exit", "exit_code": 0}
    output = [{"stdout": out, "stderr": err, "outcome": outcome} for out, err in streams]
    return [
        {"type": "shell_call", "call_id": id, "action": {"commands": ["cat a.py"]}, **call},
        {"type": "shell_call_output", "call_id": id, "output": output},
    ]


@pytest.mark.parametrize("environment", [None, {"type": "local"}])
def test_each_stream_of_the_shell_tool_is_shortened(environment):
    first = shell("1", (TEXT, ""), environment=environment)
    messages = [*first, *shell("2", ("ok", TEXT), (TEXT, ""))]
    same = marker(call="shell(cat a.py)")
    shorter = dedupe_history(messages)
    assert shorter == [*first, *shell("2", ("ok", same), (same, ""))]
    assert shorter[1] is messages[1]
    assert restore_history(shorter) == [*first, *shell("2", ("ok", TEXT), (TEXT, ""))] == messages


def test_a_shell_that_the_provider_ran_is_only_counted():
    hosted = shell("1", (TEXT, ""), environment={"type": "container_reference"})
    messages = [*history([READ], responses), *hosted, *shell("2", (TEXT, ""))]
    assert dedupe_history(messages)[3:] == [*hosted, *shell("2", (marker("2 results"), ""))]
