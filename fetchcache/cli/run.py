"""`fetchcache run`."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Literal, NoReturn

import click

from fetchcache.core.events import Meter
from fetchcache.dedup.journal import Journal
from fetchcache.dedup.readers import reader_of_stdout
from fetchcache.dedup.rules import Tool, output_hash
from fetchcache.dedup.tokens import count_tokens
from fetchcache.keys.call import call_key
from fetchcache.support import clock

_MAX_HELD = 16 * 1024 * 1024  # longer output streams through, and is never stubbed
_TOOL = Tool("run", hint="pass --force to repeat")


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True)
@click.option("--force", is_flag=True, help="Print the output even if it is a repeat.")
@click.option(
    "--format", "style", type=click.Choice(["text", "json"]), default="text", help="Of the stub."
)
@click.option(
    "--session",
    metavar="ID",
    envvar="FETCHCACHE_SESSION_ID",
    show_envvar=True,
    help="Calls with the same id know of each other. Use one id for each conversation.",
)
# A flag and no variable: a command inside COMMAND would inherit that, and its reader is another.
@click.option(
    "--reader",
    metavar="NAME",
    help="Who reads stdout, for a harness that captures each command in a new pipe.",
)
def command(
    words: tuple[str, ...],
    force: bool,
    style: Literal["text", "json"],
    session: str | None,
    reader: str | None,
) -> None:
    """Run a command, and print one line in place of repeated output.

    COMMAND always runs, with no shell. Its stdout is replaced by a stub if the same command in
    the same folder gave the same stdout to the same reader within FETCHCACHE_DEDUP_WINDOW seconds
    (180 by default). The reader is the terminal or the pipe, or --reader NAME; a file never gets
    a stub. Stderr and the exit code pass through, and a failed command is never stubbed.
    FETCHCACHE_FOOTER=off hides the line on stderr that counts tokens.

    \b
    Example:
      export FETCHCACHE_SESSION_ID=job-7
      fetchcache run -- git diff    # the diff
      fetchcache run -- git diff    # one line, if it hasn't changed
    """
    if reader is not None and not reader.strip():
        raise click.BadParameter("the name can't be empty", param_hint="--reader")
    if not session:
        _pass_through(
            words, "no session, so no dedup: set FETCHCACHE_SESSION_ID or pass --session ID"
        )
    if (reader := reader_of_stdout(reader)) is None:
        _pass_through(words, "no dedup: stdout is a file, or its reader is unknown (see --reader)")
    key = call_key("run", "reader,folder,command", (reader, os.getcwd(), *words))
    with _started(words, subprocess.PIPE) as process:
        assert process.stdout is not None
        output = _hold(process.stdout)
        status = _wait(process)
    if output is not None and status == 0:
        _answer(Journal(session, Meter(None)), key, output, force, style)
    else:
        _write(output or b"")
    raise SystemExit(status)


def _pass_through(words: tuple[str, ...], why: str) -> NoReturn:
    with _started(words, None) as process:
        status = _wait(process)
    _footer(why)
    raise SystemExit(status)


def _answer(
    journal: Journal, key: str, output: bytes, force: bool, style: Literal["text", "json"]
) -> None:
    window, digest = _TOOL.window_in(journal), output_hash(output)
    if window and not force and (original := _TOOL.original(journal, key, window, digest)):
        line = f"{_TOOL.stub_for(original, clock.wall())[0].render(style)}\n"
        shorter = _TOOL.is_no_longer(line, output, original.tokens)
        if shorter and _TOOL.record_stub(journal, key, original):
            _write(line.encode())
            _footer(
                f"same as call #{original.number}, ~{journal.meter.tokens_saved:,} tokens saved"
            )
            return
    _write(output)  # first: if the pipe has closed, nobody got it, and nothing is recorded
    tokens = count_tokens(output)
    call = window and _TOOL.record_full(journal, key, tokens, digest)
    _footer(f"{f'call #{call.number}' if call else 'not recorded'}, ~{tokens:,} tokens")


@contextmanager
def _started(words: tuple[str, ...], stdout: int | None) -> Iterator["subprocess.Popen[bytes]"]:
    try:
        process = subprocess.Popen(words, stdout=stdout, close_fds=False)
    except OSError as error:
        click.echo(f"fetchcache: can't run {words[0]!r}: {error.strerror}", err=True)
        raise SystemExit(127 if isinstance(error, FileNotFoundError) else 126) from None
    # The command decides how it ends, and what it printed until then is still passed on.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: _forward(process, number))
    with process:
        yield process
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _forward(process: "subprocess.Popen[bytes]", number: int) -> None:
    try:
        from_terminal = number == signal.SIGINT and os.tcgetpgrp(2) == os.getpgrp()
    except OSError:
        from_terminal = False
    if not from_terminal:  # which has already sent it to the command
        process.send_signal(number)


def _wait(process: "subprocess.Popen[bytes]") -> int:
    status = process.wait()
    return status if status >= 0 else 128 - status


def _hold(stdout: IO[bytes]) -> bytes | None:
    """All of the output, or None if it was too long to hold and has been passed on."""
    output = stdout.read(_MAX_HELD + 1)
    if len(output) <= _MAX_HELD:
        return output
    while output:
        _write(output)
        output = stdout.read(65536)
    return None


def _write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def _footer(text: str) -> None:
    if os.environ.get("FETCHCACHE_FOOTER", "").strip().lower() not in ("off", "0", "false"):
        click.echo(f"# fetchcache: {text}", err=True)
