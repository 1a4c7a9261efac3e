"""What holds for every history: versions of one file, seen through several kinds of tool."""

import copy
import re
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fetchcache import dedupe_history, restore_history
from tests.dedup.history.formats import FORMATS, code, history, listing, outputs

AWKWARD = [
    *("", " ", "\r", "}", "7", "12 apples", "   3\tthree", "\\", "日本語 \ud800 \u2028 \x0b"),
    "a long line, " * 30,
    '"] starting 1 result back, ' * 12,
]
LOOKALIKES = [
    "[same as all of read(a.py), 1 result back]",
    "\\[same as lines 1-9 of read, 2 results back, now 2-10]",
    "[same as 1st line of read(a.py), 1 result back]\r",
    "[same as what you got, 3 results back",
]
NUMBERINGS = ["{1}", "{1}\r", "{:6}\t{}", "{}:{}", "{:3} {}", "{:04}| {}"]
MARKER = re.compile(r"\[same as (all|\S+ \S+) of (?:part (\d+) of )?(\w+).*?, (\d+) results? back")


@st.composite
def histories(draw, extras=AWKWARD + LOOKALIKES):
    rng = draw(st.randoms(use_true_random=True))
    lines, calls = code(1, 60), []

    def view():
        start = rng.choice([0, rng.randrange(len(lines))])
        shown = lines[start : rng.choice([None, start + rng.randrange(30)])]
        text = listing(shown, start + rng.choice([1, 1, 85]), rng.choice(numberings))
        return rng.choice(["", "header\n"]) + text + rng.choice(["", "\n"])

    numberings = draw(st.lists(st.sampled_from(NUMBERINGS), min_size=1, max_size=2))
    for _ in range(draw(st.integers(2, 8))):
        for _ in range(rng.randrange(3)):
            at = rng.randrange(len(lines))
            lines[at : at + rng.randrange(2)] = [rng.choice(extras)] * rng.choice([1, 1, 5])
        output = rng.choice([view(), view(), [view(), view()], f"{view()}\n{view()}"])
        arguments = {"path": rng.choice(["a.py", *extras])}
        calls.append((rng.choice(["read", "bash"]), arguments, output))
        calls += rng.sample(calls, rng.random() < 0.2)
    return calls, history(calls, draw(st.sampled_from(FORMATS)))


def texts(output):
    return [output] if isinstance(output, str) else output


quick = settings(max_examples=200, deadline=None, derandomize=True, database=None)


@quick
@given(histories())
def test_it_is_lossless_and_leaves_its_input_alone(made):
    _, messages = made
    before = copy.deepcopy(messages)
    shorter = dedupe_history(messages)
    assert restore_history(copy.deepcopy(shorter)) == before == messages
    assert restore_history(dedupe_history(shorter)) == shorter


@quick
@given(histories())
def test_appending_never_changes_what_came_before(made):
    _, messages = made
    shorter = dedupe_history(messages)
    for length in range(len(messages)):
        assert dedupe_history(messages[:length]) == shorter[:length]


@quick
@given(histories(AWKWARD), st.sampled_from(FORMATS))
def test_only_texts_change_and_none_gets_longer(made, format):
    calls, _ = made
    shorter = dedupe_history(history(calls, format))
    new = outputs(shorter)
    rebuilt = [(*call[:2], output) for call, output in zip(calls, new, strict=True)]
    assert shorter == history(rebuilt, format)
    for call, output in zip(calls, new, strict=True):
        assert all(len(a) <= len(b) for a, b in zip(texts(output), texts(call[2]), strict=True))


def follow(line, calls, shown):
    """The lines that a marker names, found as its words say and with none of the product's code."""
    where, part, tool, back = MARKER.match(line).groups()
    assert calls[len(shown) - int(back)][0] == tool
    source = texts(shown[-int(back)])[int(part or 1) - 1].split("\n")
    if where == "all":
        return source
    numbers = [int(number) for number in re.findall(r"\d+", where)] or [1]
    first, count = numbers[0], numbers[-1] - numbers[0] + 1
    if where.startswith("line") and any(re.match(r" *\d", it) for it in source):
        (first,) = [n for n, it in enumerate(source, 1) if re.match(rf" *0*{first}\b", it)]
    return source[first - 1 :][:count]


@quick
@given(histories(AWKWARD))
def test_a_reader_finds_every_omitted_line_in_full(made):
    def words(lines):
        return [re.sub(r"^[\d\s:|]*", "", line) for line in lines]

    calls, messages = made
    shown = outputs(dedupe_history(messages))
    for at, call in enumerate(calls):
        for short, full in zip(texts(shown[at]), texts(call[2]), strict=True):
            read = []
            for line in short.split("\n"):
                read += follow(line, calls, shown[:at]) if MARKER.match(line) else [line]
            assert words(read) == words(full.split("\n"))


def steps(texts):
    """Lines of Python run, as a measure of time that is the same on every machine."""
    messages, count = history([("read", {}, text) for text in texts]), 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        restore_history(dedupe_history(messages))
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize(
    "make",
    [
        lambda n: ["same\n" * n, "same\n" * n + "end"],
        lambda n: ["\n" * n, "\n" * n + "end"],
        lambda n: ["same line\n" * 9, "same line\n" * n],
        lambda n: ["same\n" * n, "same\nsame\nsame\nother\n" * (n // 4)],
        lambda n: [listing(["same"] * n), listing(["same"] * n, 2)],
        lambda n: [listing(code(1, n)), listing([it for it in code(1, n) if "7]" not in it])],
        lambda n: [f"{number}\n" + "\n".join(code(1, 10)) for number in range(n // 10)],
    ],
)
def test_work_is_linear(make):
    assert steps(make(4000)) < 4.4 * steps(make(1000))


def test_a_million_identical_lines():
    messages = history([("read", {}, "same\n" * 1_000_000 + end) for end in ("one", "two")])
    shorter = dedupe_history(messages)
    marker = "[same as lines 1-999999 of read(), 1 result back]"
    assert outputs(shorter)[1] == f"{marker}\nsame\ntwo"
    assert restore_history(shorter) == messages
