"""How true and how fast `extract` is, on the Python manual and on public data sets.

Clone these into one folder, and name it in FETCHCACHE_BENCH_DATA:
github.com/scrapinghub/article-extraction-benchmark, github.com/adbar/htmldate and
github.com/adbar/trafilatura. A set that isn't there is left out.
"""

import gzip
import json
import os
import re
import time
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import mean, median

import lxml.html
import trafilatura

from benchmarks.harness import row, table
from fetchcache import DocumentError
from fetchcache.documents import extract
from tests.servers import MANUAL

DATA = Path(os.environ.get("FETCHCACHE_BENCH_DATA", "."))
UTF8 = "text/html; charset=utf-8"  # the sets were saved so, whatever each page declares


def document(body, content_type=UTF8, **options):
    try:
        return extract(body, url="https://example.org/", content_type=content_type, **options)
    except DocumentError:
        return None


def ours(body, **options):
    found = document(body, **options)
    return found.text if found else ""


def theirs(body):
    return trafilatura.extract(body, include_comments=False) or ""


def words(text):
    return re.findall(r"[^\W_]+", text)


def shingles(text):
    tokens = re.findall(r"\w+", text)
    return Counter(tuple(tokens[n : n + 4]) for n in range(max(len(tokens) - 3, bool(tokens))))


def f1(precision, recall):
    return (
        f"{2 * precision * recall / (precision + recall):.4f} (P {precision:.3f}, R {recall:.3f})"
    )


def article_score(read, pages):
    """The set's own measure: runs of four words, with each page weighing the same."""
    pairs = [(shingles(read(body)), shingles(truth)) for body, truth in pages]
    precision = mean((got & want).total() / got.total() for got, want in pairs if got)
    return f1(precision, mean((got & want).total() / want.total() for got, want in pairs if want))


def passage_score(read, pages):
    """Each page has a few passages that belong in its text, and a few that don't."""
    found = wanted = wrong = 0
    for body, labels in pages:
        text = " ".join(read(body).split())
        found += sum(" ".join(it.split()) in text for it in labels["with"])
        wrong += sum(" ".join(it.split()) in text for it in labels["without"])
        wanted += len(labels["with"])
    return f1(found / (found + wrong), found / wanted)


def manual_scores(read, bodies):
    blocks = intact = whole = 0
    for body in bodies:
        main, text = lxml.html.fromstring(body).xpath("//*[@role='main']")[0], read(body)
        code = [it.text_content().strip("\n").rstrip() for it in main.iter("pre")]
        blocks += sum("\n" in it for it in code)
        intact += sum("\n" in it and it in text for it in code)
        lxml.etree.strip_elements(main, "script", with_tail=False)
        want = Counter(words(main.text_content()))
        whole += (want & Counter(words(text))).total() >= 0.9 * want.total()
    return f"{intact:,} of {blocks:,}", f"{whole} of {len(bodies)}"


def unrelated_titles(bodies):
    stated = unrelated = 0
    for body in bodies:
        page = lxml.html.fromstring(body.decode(errors="replace").encode(), parser=_PARSER)
        said = page.xpath(
            "(//title)[1]/text() | //meta[@property='og:title' or @name='citation_title']/@content"
        )
        if said := set(words(" ".join(said).casefold())):
            found = document(body)
            stated += 1
            unrelated += said.isdisjoint(words(((found and found.title) or "").casefold()))
    return f"{unrelated} of {stated}"


_PARSER = lxml.html.HTMLParser(encoding="utf-8")


def dates(folder, name):
    outcomes = Counter()
    files = {path.name: path for path in folder.glob("*/*")}
    for label in json.loads((folder / name).read_text()).values():
        found = document(files[label["file"]].read_bytes())
        if found and found.published_at:
            outcomes[str(found.published_at.date()) == label["date"]] += 1
    return f"{outcomes[True]} right, {outcomes[False]} wrong"


def speed(work, bodies, rounds=3):
    """CPU time, with the contenders taking turns on each page."""
    contenders = {"text": ours, "markdown": partial(ours, format="markdown"), "theirs": theirs}
    totals = {name: [0.0] * rounds for name in contenders}
    for turn in range(rounds):
        for body in bodies:
            for name, read in contenders.items():
                started = time.process_time()
                read(body)
                totals[name][turn] += time.process_time() - started
    text, markdown, rival = (median(it) / len(bodies) * 1000 for it in totals.values())
    cost = f"{text:.1f} ms ({rival / text:.2f}x); Markdown {markdown:.1f} ms"
    row(f"CPU for {work}", cost, f"{rival:.1f} ms")


async def main():
    table("measure", "fetchcache", "trafilatura's default")
    manual = [path.read_bytes() for path in sorted(MANUAL.rglob("*.html"))]
    scores = manual_scores(ours, manual), manual_scores(theirs, manual)
    row("the manual: code blocks of several lines intact", *(it[0] for it in scores))
    row("the manual: pages that keep 90% of their main text", *(it[1] for it in scores))
    speed("a page of the manual", manual[::4])
    titled = manual
    if (folder := DATA / "article-extraction-benchmark").is_dir():
        truths = json.loads((folder / "ground-truth.json").read_text())
        pages = [
            (gzip.decompress((folder / f"html/{name}.html.gz").read_bytes()), it["articleBody"])
            for name, it in truths.items()
        ]
        row("articles, F1", article_score(ours, pages), article_score(theirs, pages))
        speed("an article", [body for body, _ in pages])
        titled += [body for body, _ in pages]
    if (folder := DATA / "trafilatura/tests").is_dir():
        files = {path.name: path for path in folder.glob("*/*")}
        labels = json.loads((folder / "evaldata.json").read_text()).values()
        pages = [(files[it["file"]].read_bytes(), it) for it in labels if it["file"] in files]
        undeclared = partial(ours, content_type="text/html")
        work = f"trafilatura's own {len(pages)} pages, F1"
        row(work, passage_score(undeclared, pages), passage_score(theirs, pages))
    if (folder := DATA / "htmldate/tests").is_dir():
        row("dates, Media Cloud's 200 pages", dates(folder, "eval_mediacloud_2020.json"), "")
        row("dates, htmldate's own 800 pages", dates(folder, "eval_default.json"), "")
        titled += [path.read_bytes() for path in sorted(folder.glob("test_set/*"))]
    row("titles that share no word with the stated one", unrelated_titles(titled), "")
