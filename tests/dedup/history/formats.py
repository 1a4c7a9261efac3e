"""Builds one history in each provider's format, from (tool, arguments, output) triples."""

import json


def chat(number, tool, arguments, content):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    call = {"id": f"c{number}", "type": "function", "function": function}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": f"c{number}", "content": content("text")},
    ]


def responses(number, tool, arguments, content):
    call = {"call_id": f"c{number}", "name": tool, "arguments": json.dumps(arguments)}
    return [
        {"type": "function_call", **call},
        {"type": "function_call_output", "call_id": f"c{number}", "output": content("input_text")},
    ]


def anthropic(number, tool, arguments, content):
    use = {"type": "tool_use", "id": f"c{number}", "name": tool, "input": arguments}
    result = {"type": "tool_result", "tool_use_id": f"c{number}", "content": content("text")}
    return [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]


FORMATS = [chat, responses, anthropic]


def history(calls, format=chat):
    """An output that is a list becomes a list of text parts."""
    messages = [{"role": "user", "content": "Fix the bug."}]
    for number, (tool, arguments, output) in enumerate(calls):

        def content(kind, output=output):
            if isinstance(output, str):
                return output
            return [{"type": kind, "text": text} for text in output]

        messages += format(number, tool, arguments, content)
    return messages


def outputs(messages):
    """The inverse of `history`."""
    found = []
    for message in messages[2::2]:
        content = message.get("output", message.get("content"))
        if message.get("role") == "user":
            content = content[0]["content"]
        found.append(content if isinstance(content, str) else [part["text"] for part in content])
    return found


def code(first, last):
    return [f"    total_{n} = add(total_{n - 1}, weights[{n}])" for n in range(first, last + 1)]


def listing(lines, first=1, format="{:6}\t{}"):
    return "\n".join(format.format(n, line) for n, line in enumerate(lines, first))
