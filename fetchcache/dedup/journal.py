"""A history that processes share: one append-only JSONL file, and no lock.

Every record is one `write` of exactly `WIDTH` bytes to a file opened with O_APPEND, so records
never interleave, and a record's offset gives it a number that no other can have. A stub's record
repeats its original's figures, so only the last record of a key matters.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from fetchcache.core.events import Meter
from fetchcache.dedup.calls import GENERATION, Call, CallHistory
from fetchcache.support import clock
from fetchcache.support.hashing import digest

WIDTH = 208
_IDLE_SECONDS = 48 * 3600
_SWEEP_EVERY = 4096  # records, starting with a journal's first
_FORGET = "0" * 32
_NAME = re.compile(r"journal-[0-9a-f]{32}\.jsonl")
_FORMAT = '{"v":1,"key":"%s","output":"%s","of":%d,"tokens":%d,"first":%d,"last":%d,"stubs":%d}'
# Not anchored at a line's start, so a record is still found behind a torn one.
_RECORD = re.compile(
    rb'\{"v":1,"key":"([0-9a-f]{32})","output":"([0-9a-f]{0,32})","of":(\d{1,12}),'
    rb'"tokens":(\d{1,12}),"first":(\d{1,15}),"last":(\d{1,15}),"stubs":(\d{1,9})\} *+\r?\n'
)
_FLAGS = os.O_RDWR | os.O_APPEND | os.O_CREAT
_FLAGS |= getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)


def state_folder() -> Path:
    if chosen := os.environ.get("FETCHCACHE_STATE_DIR"):
        return Path(chosen).expanduser().absolute()
    from platformdirs import user_state_path

    return user_state_path("fetchcache")


def journal_path(session_id: str, conversation: str | None = None) -> Path:
    name = digest(session_id)
    if conversation is not None:
        name = digest(name + conversation)
    return state_folder() / f"journal-{name}.jsonl"


class Journal(CallHistory):
    """Any trouble with the file means that nothing is found, so the caller gets full output."""

    def __init__(
        self, session_id: str, meter: Meter, conversation: str | None = None, sweeps: bool = True
    ) -> None:
        super().__init__(meter)
        self.path = journal_path(session_id, conversation)
        self._sweeps = sweeps  # whether it is one of those that remove idle journals
        self._offset = 0
        self._anchor = b""  # the bytes before `_offset`: if they change, it is another file
        self._writable = True

    def find(self, key: str) -> Call | None:
        try:
            self._read_new()
        except OSError:
            return None
        return super().find(key) if self._writable else None

    def add(self, key: str, call: Call) -> int | None:
        times = (call.first * 1000, call.last * 1000)
        line = _FORMAT % (key, call.output, call.number, call.tokens, *times, call.stubs)
        try:
            file = self._open()
            try:
                written = os.write(file, f"{line:<{WIDTH - 1}}\n".encode())
                end = os.lseek(file, 0, os.SEEK_CUR)
            finally:
                os.close(file)
        except OSError:
            written = 0
        self._writable = written >= WIDTH
        if not self._writable:
            return None
        number = (end - written) // WIDTH + 1
        call.number = call.number or number
        if self._sweeps and number % _SWEEP_EVERY == 1:
            self._remove_idle_journals()
        return number

    def forget(self) -> None:
        with self.lock:
            if self.add(_FORGET, Call(0, 0, "", 0, clock.wall(), 0)) is None:
                with suppress(OSError):  # a full disk still lets a file go
                    self.path.unlink()
                with suppress(OSError):  # and if it stays, what it holds must not come back
                    self._offset, self._anchor = self.path.stat().st_size, b""
            super().forget()

    def _open(self) -> int:
        try:
            return os.open(self.path, _FLAGS, 0o600)
        except FileNotFoundError:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            return os.open(self.path, _FLAGS, 0o600)

    def _read_new(self) -> None:
        file = self._open()
        try:
            size = os.lseek(file, 0, os.SEEK_END)
            anchor_at = self._offset - len(self._anchor)
            if size < self._offset or _read(file, anchor_at, self._offset) != self._anchor:
                super().forget()
                self._offset, self._anchor = 0, b""
            start = max(self._offset, size - GENERATION * WIDTH)
            data = _read(file, start, size)
        finally:
            os.close(file)
        if start > self._offset:  # what is skipped may have overruled what is known
            super().forget()
        for record in _RECORD.finditer(data):
            key, output, of, tokens, first, last, stubs = record.groups()
            if key.decode() == _FORGET:
                super().forget()
                continue
            times = (int(first) / 1000, int(last) / 1000)
            call = Call(int(of), int(tokens), output.decode(), *times, int(stubs))
            self._remember(key.decode(), call, (start + record.start()) // WIDTH + 1)
        if whole_lines := data.rfind(b"\n") + 1:
            self._offset = start + whole_lines
            self._anchor = data[max(0, whole_lines - WIDTH) : whole_lines]

    def _remove_idle_journals(self) -> None:
        oldest = clock.wall() - _IDLE_SECONDS
        with suppress(OSError), os.scandir(self.path.parent) as found:
            for file in found:
                ours = _NAME.fullmatch(file.name) and file.is_file(follow_symlinks=False)
                with suppress(OSError):
                    if ours and file.name != self.path.name and file.stat().st_mtime < oldest:
                        os.unlink(file)


def _read(file: int, start: int, end: int) -> bytes:
    os.lseek(file, start, os.SEEK_SET)
    return os.read(file, end - start)
