"""Tool tokens saved on recorded runs of real agents.

    python -m benchmarks.replay FOLDER...

Each folder is searched for JSON files in one of two layouts: OpenHands' logs of completions, as
in github.com/gsmoon97/swe-agent-eval, and the trajectories of github.com/sierra-research/tau-bench.
"""

import argparse
import json
import time
from functools import cache
from pathlib import Path
from statistics import median

import tiktoken

from benchmarks.harness import row, table
from fetchcache import Session, dedupe_history, deduped, restore_history
from fetchcache.dedup.history.messages import rewrite_results


def runs_in(folder):
    """Each run's messages, and whether it is of the half that no setting was tuned on."""
    files = 0
    for path in sorted(folder.rglob("*.json"), key=str):
        data = json.loads(path.read_bytes())
        if isinstance(data, dict) and "messages" in data:
            yield data.get("fncall_messages") or data["messages"], files % 2 == 1
            files += 1
        elif isinstance(data, list):
            runs = [run for run in data if isinstance(run, dict) and "traj" in run]
            yield from ((run["traj"], run["task_id"] >= 25) for run in runs)


def calls_in(messages):
    """The tool, the arguments and the text of each result."""
    calls = []

    def note(tool, arguments, texts):
        calls.append((tool, arguments, "\n".join(texts)))
        return texts

    rewrite_results(messages, lambda: note)
    return calls


def texts_in(messages):
    return [text for _, _, text in calls_in(messages)]


@cache
def tokens(text):
    return len(tiktoken.get_encoding("cl100k_base").encode_ordinary(text))


def through_the_decorator(messages):
    """What the tools would have returned under `@deduped`, with no time between calls."""

    @deduped("tool", key=lambda call: call[:2])
    def replayed(call):
        return call[2]

    with Session().use():
        return [str(replayed(call)) for call in calls_in(messages)]


def megabytes_a_second(runs):
    """Of tool results alone, by CPU time."""
    size = sum(len(text.encode()) for run in runs for text in texts_in(run))
    rounds = []
    for _ in range(5):
        started = time.process_time()
        for run in runs:
            dedupe_history(run)
        rounds.append(time.process_time() - started)
    return size / median(rounds) / 1e6


def report(name, runs):
    shorter = [dedupe_history(run) for run in runs]
    if [restore_history(run) for run in shorter] != runs:
        raise SystemExit(f"{name}: a run didn't come back the same")
    before = [[tokens(text) for text in texts_in(run)] for run in runs]
    after = [[tokens(text) for text in texts_in(run)] for run in shorter]
    stubbed = sum(tokens(text) for run in runs for text in through_the_decorator(run))
    total = sum(map(sum, before)) or 1
    pairs = list(zip(before, after, strict=True))
    row(
        name,
        len(runs),
        f"{total:,}",
        f"{1 - stubbed / total:.1%}",
        f"{1 - sum(map(sum, after)) / total:.1%}",
        f"{median(1 - sum(new) / sum(old) if sum(old) else 0 for old, new in pairs):.1%}",
        sum(b > a for old, new in pairs for a, b in zip(old, new, strict=True)),
        f"{megabytes_a_second(runs):.0f} MB/s",
    )


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.replay", description=__doc__)
    parser.add_argument("folders", metavar="FOLDER", nargs="+", type=Path)
    folders = parser.parse_args().folders
    table(
        *("runs", "count", "tool tokens", "saved by `@deduped`", "saved by `dedupe_history`"),
        *("in the median run", "results with more tokens", "speed"),
    )
    for folder in folders:
        if not (runs := list(runs_in(folder))):
            parser.error(f"no runs in {folder}")
        report(folder.name, [run for run, _ in runs])
        if held_out := [run for run, is_held_out in runs if is_held_out]:
            report(f"{folder.name}, held out", held_out)


if __name__ == "__main__":
    main()
