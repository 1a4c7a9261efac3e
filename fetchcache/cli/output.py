"""What `fetchcache get` prints for each input, and the memory of it that makes a repeat cheap."""

import json
import re
import sys
from collections import OrderedDict
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import click
from tqdm import tqdm

from fetchcache.core.events import Stats
from fetchcache.support import clock

Line = dict[str, Any]

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_MOST_REMEMBERED = 32 * 1024 * 1024
_OVERHEAD = 400  # bytes for each line that is remembered


class Output(NamedTuple):
    """One input's text for stdout and its note for stderr, either of which may be empty."""

    text: str
    note: str
    failed: bool


def as_json(line: Line) -> Output:
    return Output(json.dumps(line) + "\n", "", "error" in line)


def as_plain(line: Line) -> Output:
    """Nothing on stdout differs from run to run, so that `fetchcache run` can stub it."""
    if "error" in line:
        return Output("", f"{line['input']}: {line['error']}", True)
    is_part = line.get("pages", 1) > 1
    note = f"{line['input']}: page {line['page']} of {line['pages']}" if is_part else ""
    return Output(line["text"].removesuffix("\n") + "\n", note, False)


class Repeats:
    """The output for inputs that the cache would answer again, for as long as it would."""

    def __init__(self) -> None:
        self._known: OrderedDict[str, tuple[Output, float, int]] = OrderedDict()
        self._size = 0
        self._hits = self._bytes_saved = 0

    def get(self, text: str) -> Output | None:
        known = self._known.get(text)
        if known is None or known[1] <= clock.monotonic():
            return None
        self._hits += 1
        self._bytes_saved += known[2]
        return known[0]

    def add(self, text: str, output: Output, seconds: float, body_size: int) -> None:
        if text in self._known:
            self._size -= _weight(text, self._known.pop(text)[0])
        self._known[text] = output, clock.monotonic() + seconds, body_size
        self._size += _weight(text, output)
        while self._size > _MOST_REMEMBERED:
            oldest, known = self._known.popitem(last=False)
            self._size -= _weight(oldest, known[0])

    def added_to(self, stats: Stats) -> Stats:
        saved = stats.bytes_saved + self._bytes_saved
        return replace(stats, hits=stats.hits + self._hits, bytes_saved=saved)


def _weight(text: str, output: Output) -> int:
    return _OVERHEAD + len(text) + sys.getsizeof(output.text)


class Printer:
    """Writes outputs, with a progress bar if stderr is a terminal."""

    def __init__(self, total: int | None, separator: str) -> None:
        self.done = self.failed = 0
        self._separator = separator
        self._pending: list[str] = []
        self._progress = tqdm(total=total, unit=" inputs", disable=None, leave=False, nrows=24)
        self._is_terminal = sys.stdout.isatty()

    def add(self, output: Output) -> None:
        if output.text:
            if self._separator and self.done > self.failed:
                self._pending.append(self._separator)
            self._pending.append(output.text)
        self.done += 1
        self.failed += output.failed
        if output.note:
            self.flush()
            self._progress.write(_harmless(output.note), sys.stderr)

    def flush(self) -> None:
        text, self._pending = "".join(self._pending), []
        if self._is_terminal:
            self._progress.clear()
            text = _harmless(text.replace("\r\n", "\n"))
        sys.stdout.buffer.write(text.encode(errors="replace"))  # UTF-8, whatever the locale
        sys.stdout.buffer.flush()
        if not self._progress.disable:
            self._progress.update(self.done - self._progress.n)

    def close(self, stats: Stats) -> None:
        self._progress.close()
        with suppress(OSError):
            click.echo(f"{self.done:,} inputs, {self.failed:,} failed; {stats}", err=True)


def _harmless(text: str) -> str:
    """A page must not be able to send commands to a terminal."""
    return _CONTROLS.sub("\ufffd", text)
