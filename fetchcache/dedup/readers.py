"""Who reads this process's output, so that a stub goes only where its original went."""

import os
import stat
from pathlib import Path

_STDOUT = 1
# Names that stand for another terminal in each process.
_ALIASES = ("/dev/tty", "/dev/ptmx", "/dev/pts/ptmx", "/dev/console")


def reader_of_stdout(name: str | None) -> str | None:
    """What identifies the terminal or pipe, or `name` in its place. None for anything else."""
    try:
        found = os.fstat(_STDOUT)
        terminal = os.isatty(_STDOUT)
        if not (terminal or stat.S_ISFIFO(found.st_mode) or stat.S_ISSOCK(found.st_mode)):
            return None
        if name is not None:
            return f"named {name}"
        return _terminal(found) if terminal else _pipe()
    except OSError:
        return None


def _terminal(found: os.stat_result) -> str | None:
    if os.name != "posix" or os.ttyname(_STDOUT) in _ALIASES:
        return None
    # A closed terminal's number goes to the next one opened, which has another ctime.
    return f"terminal {found.st_dev} {found.st_rdev} {found.st_ctime_ns}"


def _pipe() -> str | None:
    """Only Linux gives each pipe a number of its own, until the next boot."""
    target = os.readlink(f"/proc/self/fd/{_STDOUT}")
    if not target.startswith(("pipe:", "socket:")):
        return None  # a named pipe, which has a new reader each time it is opened
    return f"{target} {Path('/proc/sys/kernel/random/boot_id').read_text()}"
