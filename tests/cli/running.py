"""Runs the command in a process of its own."""

import asyncio
import json
import signal
import sys
from asyncio.subprocess import PIPE
from typing import NamedTuple

# A shell ignores Ctrl-C for a job in the background, and the commands would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


class Done(NamedTuple):
    code: int
    out: bytes
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    def column(self, name):
        return [line.get(name) for line in self.lines]


async def start(*args, flags=(), **options):
    command = (sys.executable, *flags, "-m", "fetchcache", *map(str, args))
    streams = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
    return await asyncio.create_subprocess_exec(*command, **streams | options)


async def finish(process, input=b""):
    out, err = await process.communicate(input)
    assert b"Traceback" not in err
    return Done(process.returncode, out, err.decode())


async def cli(*args, input=b"", **options):
    return await finish(await start(*args, **options), input)
