"""Every interface at its usual size and at ten times that, on asyncio and on uvloop."""

import asyncio
import os
import tempfile
from unittest.mock import patch

import uvloop

from benchmarks.harness import row, shown, table
from benchmarks.wide import calls, web
from tests import servers


async def main():
    table("one call of", "asyncio", "at 10x", "growth", "uvloop", "at 10x")
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.dict(os.environ, FETCHCACHE_STATE_DIR=folder),
        servers.nginx(folder) as (site, _),
        servers.redis() as (port, _),
    ):
        cases = calls.cases(folder, f"redis://127.0.0.1:{port}") | web.cases(site, folder)
        for name, measure in cases.items():
            figures = [
                sorted([await asyncio.to_thread(run, measure(scale)) for _ in range(3)])[1]
                for run in (asyncio.run, uvloop.run)
                for scale in (1, 10)
            ]
            cells = list(map(shown, figures))
            row(name, *cells[:2], f"{figures[1] / figures[0]:.1f}x", *cells[2:])
