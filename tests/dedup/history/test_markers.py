"""What a model reads."""

import pytest

from fetchcache import dedupe_history, restore_history
from tests.dedup.history.formats import code, history, listing, outputs

FILE = code(1, 60)
TEXT = "\n".join(FILE)


def shortened(*calls):
    calls = [("read", {"path": "a.py"}, it) if not isinstance(it, tuple) else it for it in calls]
    messages = history(calls)
    shorter = dedupe_history(messages)
    assert restore_history(shorter) == messages
    return outputs(shorter)


def test_an_exact_repeat_names_the_result_that_stands_in_full():
    assert shortened(TEXT, "ok", TEXT, TEXT)[2:] == [
        "[same as all of read(a.py), 2 results back]",
        "[same as all of read(a.py), 3 results back]",
    ]


@pytest.mark.parametrize(
    "format", ["{:6}\t{}", "{:6}→{}", "{}:{}", "{}: {}", "{:4} | {}", "{:05}| {}", "{}\t{}\r"]
)
def test_a_listing_after_an_edit_keeps_only_the_edit(format):
    edited = [*FILE[:20], "added", "too", *FILE[20:]]
    assert shortened(listing(FILE, 1, format), listing(edited, 1, format))[1].split("\n") == [
        "[same as lines 1-20 of read(a.py), 1 result back]",
        format.format(21, "added"),
        format.format(22, "too"),
        "[same as lines 21-60 of read, 1 result back, now 23-62]",
    ]


def test_numbers_may_move_to_another_width():
    first, second = listing(FILE, 80, "{}:{}"), listing(FILE, 990, "{}:{}")
    assert shortened(first, second)[1] == (
        "[same as lines 80-139 of read(a.py), 1 result back, now 990-1049]"
    )


def test_an_overlapping_range_goes_by_its_printed_numbers():
    first, second = f"a.py:\n{listing(FILE[9:40], 10)}", listing(FILE[29:42], 30)
    marker = "[same as lines 30-40 of read(a.py), 1 result back]"
    assert shortened(first, second)[1] == f"{marker}\n{listing(FILE[40:42], 41)}"


def test_a_file_seen_with_numbers_and_then_without():
    marker = "[same as lines 1-60 of read(a.py), 1 result back, unnumbered]"
    assert shortened(listing(FILE), TEXT)[1] == marker


def test_numbers_that_two_listings_share_are_not_used():
    both = f"{listing(code(101, 160))}\n{listing(FILE)}"
    assert shortened(both, listing(FILE))[1].split("\n") == [
        listing(FILE[:1]),
        "[same as 62nd-119th lines of read(a.py), 1 result back]",
        listing(FILE[-1:], 60),
    ]


@pytest.mark.parametrize(
    "format", ["src/a.py:{}:{}", "a.py-{}-{}", "L{}: {}", "  Line {}: {}", "[{}] {}", "| {} | {}"]
)
def test_a_count_from_the_top_is_not_mistaken_for_numbers_in_another_style(format):
    first, second = listing(FILE[4:40], 5, format), listing(FILE[9:21], 10, format)
    assert shortened(first, second)[1].split("\n") == [
        "[same as 6th-16th lines of read(a.py), 1 result back]",
        format.format(21, FILE[20]),
    ]


def test_figures_that_changed_are_not_taken_for_line_numbers():
    first, second = ("\n".join(f"{n * 2 + more} {FILE[n]}" for n in range(60)) for more in (0, 1))
    assert shortened(first, second) == [first, second]


def after_noise(count, *lines):
    """Two results in which `lines` are all that repeats, after `count` lines that don't."""
    noise = [[f"{name}{n}" for n in range(count)] for name in "ab"]
    texts = ["\n".join([*it, *lines, f"end of {it[0]}"]) for it in noise]
    return shortened(*(("bash", {"command": "make"}, it) for it in texts))[1].split("\n")[count:-1]


def test_a_long_run_keeps_its_first_and_last_lines_that_are_not_blank():
    marker = "[same as lines 33-90 of bash(make), 1 result back]"
    assert after_noise(30, "", *FILE, "") == ["", FILE[0], marker, FILE[-1], ""]


@pytest.mark.parametrize(
    ("before", "length", "lines", "kept"),
    [(30, 10, "31-39", [FILE[9]]), (5, 60, "6-64", [FILE[59]]), (5, 10, "6-15", [])],
)
def test_a_line_that_is_a_short_count_away_need_not_stay(before, length, lines, kept):
    marker = f"[same as lines {lines} of bash(make), 1 result back]"
    assert after_noise(before, *FILE[:length]) == [marker, *kept]


@pytest.mark.parametrize("end", ["", "\n"])
def test_the_last_line_of_a_log_stays(end):
    first, second = ("\n".join([it, *FILE[:9], "exit code 1"]) + end for it in "ab")
    marker = "[same as lines 2-10 of read(a.py), 1 result back]"
    assert shortened(first, second)[1] == f"b\n{marker}\nexit code 1{end}"


PARAGRAPH = "Kelp forests cover a quarter of the world's coasts. " * 12


def test_a_long_line_is_named_by_how_it_starts():
    assert after_noise(30, PARAGRAPH) == [
        "[same as line 31 of bash(make), 1 result back,"
        " starting Kelp forests cover a quarter of...]"
    ]


def test_a_heading_above_a_listing_is_not_called_line_1():
    first, second = (f"{PARAGRAPH}\n{listing(it)}" for it in (FILE, ["other"]))
    marker = "[same as first line of read(a.py), 1 result back]"
    assert shortened(first, second)[1] == f"{marker}\n{listing(['other'])}"


def test_each_marker_names_the_version_that_shows_its_lines():
    second = [*FILE[:20], *code(101, 120), *FILE[40:]]
    assert shortened(listing(FILE), listing(second), listing(second))[2].split("\n") == [
        "[same as lines 1-20 of read(a.py), 2 results back]",
        "[same as lines 21-40 of read, 1 result back]",
        "[same as lines 41-60 of read, 2 results back]",
    ]


def test_a_result_of_several_texts():
    assert shortened(["a note", TEXT, TEXT], [TEXT]) == [
        ["a note", TEXT, TEXT],
        ["[same as all of part 3 of read(a.py), 1 result back]"],
    ]


@pytest.mark.parametrize(
    ("arguments", "label"),
    [
        ({}, "t()"),
        ({"path": "/srv/project/src/models/user.py", "limit": 50}, "t(user.py)"),
        ({"limit": 50, "path": "a.py"}, "t(a.py, limit=50)"),
        ({"file_text": "first\nsecond", "command": "edit", "path": "a.py"}, "t(a.py, edit)"),
        ({"command": "cd /srv/project && python -m pytest -x"}, "t(... python -m pytest -x)"),
        ({"text": "two\nlines"}, "t(two lines)"),
        ({"query": "x), 9 results back]"}, "t(x), 9 results_back])"),
        ("not an object", "t(not an object)"),
    ],
)
def test_a_call_is_named_by_its_telling_arguments(arguments, label):
    assert shortened(("t", arguments, TEXT), TEXT)[1] == f"[same as all of {label}, 1 result back]"


def test_short_repeats_stay():
    text = "File written.\n[exit code 0]\n[working directory: /srv/project/src]\n[took 0 s]"
    assert shortened(text, text) == [text, text]


def test_a_lookalike_is_escaped():
    fake = "[same as all of read(a.py), 1 result back]"
    assert shortened(TEXT, fake, f"x\n\\{fake}\r\n", "[same as before]")[1:] == [
        f"\\{fake}",
        f"x\n\\\\{fake}\r\n",
        "[same as before]",
    ]


@pytest.mark.parametrize("dropped", [slice(3, 5), slice(5, 7)], ids=["the source", "one between"])
def test_restoring_a_trimmed_history_is_an_error(dropped):
    calls = [
        ("read", {"path": name}, text) for name, text in ("0x", ("a", TEXT), "by", ("a", TEXT))
    ]
    shorter = dedupe_history(history(calls))
    del shorter[dropped]
    with pytest.raises(ValueError, match=r"marker in tool result 3: .* nothing trimmed"):
        restore_history(shorter)


@pytest.mark.parametrize("where", ["lines 50-70", "lines 9-2", "0th-5th lines", "some"])
def test_restoring_a_marker_that_leads_nowhere_is_an_error(where):
    texts = [listing(FILE), f"[same as {where} of read, 1 result back]"]
    with pytest.raises(ValueError, match="can't follow a marker in tool result 2"):
        restore_history(history([("read", {}, text) for text in texts]))
