"""`fetchcache run`."""

import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NoReturn

import click

from fetchcache.core.events import Meter
from fetchcache.dedup.journal import Journal
from fetchcache.dedup.readers import reader_of_stdout
from fetchcache.dedup.rules import Tool, output_hash
from fetchcache.dedup.tokens import count_tokens
from fetchcache.keys.call import call_key
from fetchcache.support import clock

_MAX_HELD = 16 * 1024 * 1024  # longer output streams through, and is never stubbed
_PIPE_SIZE = 1024 * 1024  # the most that one can hold
_POSIX = os.name == "posix"
_FORWARDED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT") if _POSIX else ("SIGINT", "SIGTERM")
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
    try:
        key = call_key("run", "reader,folder,command", (reader, os.getcwd(), *words))
    except OSError:
        _pass_through(words, "no dedup: the current folder is gone")
    with _started(words, subprocess.PIPE) as process:
        output = _hold(process)
        status = process.wait()
    if output is not None and status == 0:
        _answer(Journal(session, Meter(None)), key, output, force, style)
    else:
        _write(output or b"")
    _exit(status)


def _pass_through(words: tuple[str, ...], why: str) -> NoReturn:
    with _started(words, None) as process:
        status = process.wait()
    _footer(why)
    _exit(status)


def _exit(status: int) -> NoReturn:
    # A shell stops its script at Ctrl-C only if the command has died of it, whatever its code.
    if status == -signal.SIGINT and any(map(_in_foreground, (0, 1, 2))):
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    raise SystemExit(status if status >= 0 else 128 - status)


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
        process = subprocess.Popen(words, stdout=stdout, close_fds=False, env=_environment())
    except OSError as error:
        click.echo(f"fetchcache: can't run {words[0]!r}: {error.strerror}", err=True)
        raise SystemExit(127 if isinstance(error, FileNotFoundError) else 126) from None
    # The command decides how it ends, and what it printed until then is still passed on.
    before = {
        number: signal.signal(number, lambda number, frame: _forward(process, number))
        for number in (signal.Signals[name] for name in _FORWARDED)
    }
    with process:
        yield process
    for number, handler in before.items():
        signal.signal(number, handler)


def _environment() -> dict[str, str]:
    """Ours, less the LC_CTYPE that Python gives itself in the C locale. Only Linux can tell."""
    environment = dict(os.environ)
    with suppress(OSError):
        given = Path("/proc/self/environ").read_bytes().split(b"\0")
        environment.pop("LC_CTYPE", None)
        for name, _, value in (it.partition(b"=") for it in given):
            if name == b"LC_CTYPE":
                environment["LC_CTYPE"] = os.fsdecode(value)
    return environment


def _forward(process: "subprocess.Popen[bytes]", number: int) -> None:
    from_terminal = signal.Signals(number).name in ("SIGINT", "SIGQUIT") and _in_foreground(2)
    if not from_terminal:  # which has already sent it to the command
        process.send_signal(number)


def _in_foreground(stream: int) -> bool:
    try:
        return _POSIX and os.tcgetpgrp(stream) == os.getpgrp()
    except OSError:
        return False


def _hold(process: "subprocess.Popen[bytes]") -> bytes | None:
    """All of the output, or None if it was too long or unfinished, and has been passed on."""
    assert process.stdout is not None
    pipe, held, streaming = process.stdout.fileno(), bytearray(), False
    reads_left = 2  # once the command has ended: the last of its output, and the end of the pipe
    while reads_left:
        if _POSIX:
            reads_left -= process.poll() is not None
            if not select.select([pipe], [], [], 0.1)[0]:
                continue
        if not (chunk := os.read(pipe, _PIPE_SIZE)):
            return None if streaming else bytes(held)
        held += chunk
        if streaming := streaming or len(held) > _MAX_HELD:
            _write(bytes(held))
            held.clear()
    # It has left something running that may print more, such as a server. Nobody waits for that.
    _write(bytes(held))
    subprocess.Popen(["cat"], stdin=pipe, stderr=subprocess.DEVNULL, env={"PATH": os.defpath})
    return None


def _write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def _footer(text: str) -> None:
    if os.environ.get("FETCHCACHE_FOOTER", "").strip().lower() not in ("off", "0", "false"):
        click.echo(f"# fetchcache: {text}", err=True)
