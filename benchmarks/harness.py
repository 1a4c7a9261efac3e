"""Interleaved rounds, medians, and the table that they print as."""

import asyncio
import gc
import time
from dataclasses import dataclass
from html.parser import HTMLParser
from statistics import median
from urllib.parse import urljoin

from tests.servers import MANUAL

OURS = "fetchcache"


@dataclass
class Comparison:
    work: str
    figures: dict[str, float]
    rival: str | None
    target: str
    unit: str

    @property
    def ratio(self):
        return self.figures[self.rival] / self.figures[OURS]


comparisons: list[Comparison] = []


def shown(value, unit="s"):
    if unit != "s":
        return f"{value:,.0f} {unit}"
    for name, scale in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if value >= scale:
            return f"{value / scale:.3g} {name}"
    return f"{value * 1e9:.0f} ns"


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(*titles):
    print()
    row(*titles)
    row(*["---"] * len(titles))


def comparison_table():
    table("work", OURS, "others", "ratio", "target")


async def medians(contenders, rounds):
    """Each contender is an async function that returns one measurement."""
    samples = {name: [] for name in contenders}
    order = list(contenders)
    for _ in range(rounds):
        for name in order:
            gc.collect()
            samples[name].append(await contenders[name]())
        order.append(order.pop(0))
    return {name: median(values) for name, values in samples.items()}


async def compare(work, contenders, rival, target=None, rounds=9, unit="s"):
    """Print one row. `rival` names who the ratio is against: of several, the fastest."""
    figures = await medians(contenders, rounds)
    rival = min([rival] if isinstance(rival, str) else rival, key=figures.get)
    result = Comparison(work, figures, rival, target, unit)
    comparisons.append(result)
    others = ", ".join(f"{name} {shown(it, unit)}" for name, it in figures.items() if name != OURS)
    goal = f"{target}x: {'met' if result.ratio >= target else '**missed**'}" if target else ""
    row(work, shown(figures[OURS], unit), others, f"{result.ratio:.2f}x {rival}", goal)
    return figures


def bounded(work, ours, base, name, most):
    """Print a row for a target of the form "at most so many times `base`"."""
    goal = f"at most {most}x: {'met' if ours <= most * base else '**missed**'}"
    row(work, shown(ours), f"{name} {shown(base)}", f"costs {ours / base:.2f}x", goal)


async def each(call, inputs, timer=time.perf_counter):
    """Seconds for each of a run of awaited calls."""
    started = timer()
    for item in inputs:
        await call(item)
    return (timer() - started) / len(inputs)


async def workers(count, call, inputs, timer=time.perf_counter):
    """Seconds for each input, when `count` workers share them."""
    remaining = iter(inputs)

    async def work():
        for item in remaining:
            await call(item)

    started = timer()
    await asyncio.gather(*(work() for _ in range(count)))
    return (timer() - started) / len(inputs)


class _Links(HTMLParser):
    def __init__(self):
        super().__init__()
        self.found = []

    def handle_starttag(self, tag, attrs):
        if tag == "a" and (href := dict(attrs).get("href")) is not None:
            self.found.append(href)


_hrefs: dict[str, list[str]] = {}


def manual_links(site):
    """The Python manual's links as if it were at `site`: (internal, external), in page order."""
    for path in [] if _hrefs else sorted(MANUAL.rglob("*.html")):
        parser = _Links()
        parser.feed(path.read_text())
        _hrefs[str(path.relative_to(MANUAL))] = parser.found
    links = [urljoin(f"{site}/{page}", href) for page, hrefs in _hrefs.items() for href in hrefs]
    internal = [link for link in links if link.startswith(site)]
    return internal, [it for it in links if it.startswith("http") and not it.startswith(site)]
