"""A tool call in a few tokens, such as `read(models.py)`, for a marker to name it by."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

_VALUE_WIDTH = 20
_FILE_NAME_WIDTH = 40
_SEVERAL_WIDTH = 16  # further arguments are shown only while they all fit in this
_NAME_WIDTH = 64  # the longest that providers allow a tool
# Names of the arguments that usually say what a call was about, most telling first.
_SUBJECTS = ["path", "file", "url", "uri", "query", "pattern", "command", "cmd", "id", "name"]
_NOT_IN_NAME = re.compile(r"[^\w.:-]")
_ENDS_LABEL = re.compile(r"(?<=result) (?=back)|(?<=results) (?=back)")  # as a marker is parsed
_SPACE = re.compile(r"\s")
_FILE_NAME = re.compile(r"[/\\]([^/\\]+[/\\]?)$")
_BOUNDARY = re.compile(r"[/\\\s]")


class Labels(NamedTuple):
    """A call with its arguments, and without them for when they have just been given."""

    call: str
    tool: str


def labels_of(tool: str, arguments: object) -> Labels:
    """The same whatever order the arguments are in, since storing a history may change that."""
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):  # a model may write anything here
            arguments = json.loads(arguments)
    shown = _telling(arguments) if isinstance(arguments, Mapping) else [_value(arguments or "")]
    name = _NOT_IN_NAME.sub("_", tool[:_NAME_WIDTH])
    listed = " ".join(", ".join(shown).split())
    return Labels(f"{name}({_ENDS_LABEL.sub('_', listed)})", name)


def _telling(arguments: Mapping[object, object]) -> list[str]:
    def rank(item: tuple[object, object]) -> tuple[bool, tuple[bool, ...], bool, str]:
        name, value = str(item[0]), item[1]
        payload = isinstance(value, str) and "\n" in value  # such as a patch
        return payload, _unlike_subjects(name), not isinstance(value, str), name

    shown: list[str] = []
    for name, value in sorted(arguments.items(), key=rank):
        text = _value(value) if isinstance(value, str) else f"{_value(str(name))}={_value(value)}"
        if shown and len(", ".join([*shown, text])) > _SEVERAL_WIDTH:
            break
        shown.append(text)
    return shown


@lru_cache(256)
def _unlike_subjects(name: str) -> tuple[bool, ...]:
    return tuple(subject not in name.lower() for subject in _SUBJECTS)


def _value(value: object) -> str:
    """A long value keeps its end, because a path or a command ends with what it is about."""
    try:
        text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
    except (TypeError, ValueError, RecursionError):
        return "..."
    if len(text) <= _VALUE_WIDTH:
        return text
    if not _SPACE.search(text) and (name := _FILE_NAME.search(text[-_FILE_NAME_WIDTH:])):
        return name[1]
    end = text[-_VALUE_WIDTH:]
    boundary = _BOUNDARY.search(end, 0, _VALUE_WIDTH - 4)
    return f"...{end[boundary.start() :] if boundary else end}"
