"""python -m benchmarks [SECTION...] [--chart FILE.svg]. Prints Markdown tables."""

import argparse
import asyncio
from importlib import import_module

from benchmarks.harness import comparisons
from tests import servers

SECTIONS = [
    "core",
    "batch",
    "dedup",
    "http",
    "saving",
    "politeness",
    "documents",
    "commands",
    "stores",
    "wide",
    "faults",
]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; all by default")
    parser.add_argument("--chart", metavar="FILE", help="draw the ratios that have a target")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    if not (servers.NGINX and servers.REDIS and servers.MANUAL.is_dir()):
        parser.error("first: apt-get install nginx-light redis-server python3.11-doc")
    for name in options.sections or SECTIONS:
        print(f"\n## {name}")
        asyncio.run(import_module(f"benchmarks.{name}").main())
    if options.chart:
        import_module("benchmarks.chart").draw(comparisons, options.chart)


if __name__ == "__main__":
    main()
