"""Each command as a process, start-up included."""

import compileall
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import fetchcache
from benchmarks.harness import medians, row, shown, table
from tests import servers

FETCHCACHE = str(Path(sys.executable).with_name("fetchcache"))


def run(*command):
    """Seconds, and peak memory in bytes."""
    measured = (
        "import resource, subprocess as s, sys, time; t = time.perf_counter();"
        "s.run(sys.argv[1:], stdout=s.DEVNULL, stderr=s.DEVNULL, check=True);"
        "print(time.perf_counter() - t, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    seconds, peak = subprocess.check_output(
        [sys.executable, "-c", measured, *map(str, command)]
    ).split()
    return float(seconds), int(peak) * 1024


async def main():
    async def seconds(*command):
        return run(*command)[0]

    compileall.compile_dir(Path(fetchcache.__file__).parent, quiet=1)  # as installing does
    table("command", "time", "note")
    with tempfile.TemporaryDirectory() as name, servers.nginx(name) as (site, _):
        folder = Path(name)
        os.environ["FETCHCACHE_STATE_DIR"] = name
        starts = {
            "python": partial(seconds, sys.executable, "-c", "pass"),
            "run": partial(seconds, FETCHCACHE, "run", "--session", "s", "--", "true"),
        }
        costs = await medians(starts, 21)
        extra = costs["run"] - costs["python"]
        goal = f"at most 100 ms: {'met' if extra <= 0.1 else '**missed**'}"
        row(
            "`run -- true`",
            shown(costs["run"]),
            f"{shown(extra)} more than starting Python; {goal}",
        )
        for megabytes in (1, 10):
            (folder / "output").write_text("a line of output.\n" * (megabytes * 55_555))
            took, _ = run(FETCHCACHE, "run", "--session", "s", "--", "cat", folder / "output")
            row(f"`run`, {megabytes} MB of output", shown(took), "")
        for count in (1_000, 10_000):
            took, _ = run(FETCHCACHE, "key", *(f"https://example.com/{n}" for n in range(count)))
            row(f"`key`, {count:,} URLs", shown(took), "")

        (folder / "page").write_bytes(b"x" * 1000)

        def get(lines, distinct, *options):
            with (folder / "list").open("w") as listing:
                listing.writelines(f"{site}/page?{n % distinct}\n" for n in range(lines))
            took, peak = run(FETCHCACHE, "get", "-i", folder / "list", *options)
            work = f"`get{' --store' * bool(options)}`, {lines:,} lines, {distinct:,} distinct"
            row(work, shown(took), f"peak {peak / 1e6:.0f} MB")

        for lines in (100_000, 1_000_000):
            get(lines, 1000)
        for count in (1_000, 10_000):
            store = f"sqlite:///{folder}/{count}.db"
            get(count, count)
            get(count, count, "--store", store, "--session", "s", "--ttl", 600)
            for action in ("stats", "prune", "clear"):
                took, _ = run(FETCHCACHE, "store", action, store)
                row(f"`store {action}`, {count:,} entries", shown(took), "")
