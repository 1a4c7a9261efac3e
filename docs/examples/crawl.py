"""Crawl one site, paying once for each page however its links are spelled.

    python docs/examples/crawl.py [URL or folder]

A folder is served on loopback. With no argument, a small built-in site is.
"""

import asyncio
import sys
from collections import Counter
from contextlib import asynccontextmanager
from html.parser import HTMLParser
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import urldefrag, urljoin, urlsplit
from urllib.robotparser import RobotFileParser

import aiohttp
from aiohttp import web
from tqdm import tqdm

from fetchcache import Session, UrlRules, cached_artifact, retrying

AGENT = "fetchcache-example"
WORKERS = 100
CONNECTIONS = 6
MAX_PAGES = 10_000
RULES = UrlRules(fold_slash=False)  # relative links differ between /a and /a/: let the site say


class Page(NamedTuple):  # immutable, so every caller can share the one copy
    status: int
    links: tuple[str, ...] = ()


@cached_artifact(key=lambda client, url: RULES.key(url), retry=retrying())
async def fetch(client: aiohttp.ClientSession, url: str) -> Page:
    """No "seen" check guards this: a repeat is a hit, and a page in flight is joined."""
    # A redirect is a page with one link, so that its target is checked and cached like any other.
    async with client.get(url, allow_redirects=False) as response:
        if response.status >= 500 or response.status in (408, 429):
            response.raise_for_status()  # retried, and never stored
        links = Links(url)
        if response.status in (301, 302, 303, 307, 308):
            links.add(response.headers.get("Location"))
        elif response.ok and response.content_type == "text/html":
            links.feed(await response.text(errors="replace"))
        return Page(response.status, tuple(links.found))


class Links(HTMLParser):
    def __init__(self, base: str) -> None:
        super().__init__()
        self.base, self.found = base, []

    def handle_starttag(self, tag, attrs):
        if tag == "a":
            self.add(dict(attrs).get("href"))
        elif tag == "base" and self.add(dict(attrs).get("href")):
            self.base = self.found.pop()

    def add(self, href: str | None) -> bool:
        try:
            if href is not None and len(href) < 2_000:
                self.found.append(urljoin(self.base, href.strip()))
                return True
        except ValueError:
            pass
        return False


async def read_robots(client: aiohttp.ClientSession, site: str) -> RobotFileParser:
    robots = RobotFileParser()
    async with client.get(f"{site}robots.txt") as response:
        if response.status >= 500 or response.status == 429:
            response.raise_for_status()  # RFC 9309: with the rules unknown, crawl nothing
        text = await response.text("utf-8-sig", "replace") if response.ok else ""
    robots.parse([line for line in text.splitlines() if line.strip()])
    return robots


async def crawl(start: str) -> int:
    site = urljoin(RULES.normalize(start), "/")
    queue: asyncio.Queue[str] = asyncio.Queue()
    queue.put_nowait(start)
    tally, expanded, broken, allowed = Counter(), set(), set(), {}
    delay, turn = 0.0, asyncio.Lock()

    async def count_request(request, handler):
        async with turn:
            await asyncio.sleep(delay)
        tally["requests"] += 1
        return await handler(request)

    async def follow(url: str) -> None:
        key = RULES.key(url)
        if key not in allowed and len(allowed) < MAX_PAGES and key.startswith(site):
            allowed[key] = robots.can_fetch(AGENT, urldefrag(url).url)
        if not allowed.get(key) or key in broken:
            return
        tally["links"] += 1
        progress.update()
        try:
            page = await fetch(client, url)
        except (aiohttp.ClientError, TimeoutError):
            broken.add(key)
            return
        if key not in expanded:
            expanded.add(key)
            tally["pages" if page.status < 400 else "missing"] += 1
            if url == start and 300 <= page.status < 400 and page.links:
                tqdm.write(f"the start page redirects to {page.links[0]!r}", sys.stderr)
            for link in page.links:
                queue.put_nowait(link)

    async def work() -> None:
        while True:
            await follow(await queue.get())
            queue.task_done()

    client = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=CONNECTIONS),
        timeout=aiohttp.ClientTimeout(sock_connect=30, sock_read=30),  # queueing is no failure
        headers={"User-Agent": AGENT},
        middlewares=[count_request],
    )
    async with Session() as session, client, asyncio.TaskGroup() as tasks:
        robots = await read_robots(client, site)
        delay = float(robots.crawl_delay(AGENT) or 0)
        with tqdm(unit=" links", leave=False) as progress:
            workers = [tasks.create_task(work()) for _ in range(WORKERS)]
            await queue.join()
        for worker in workers:
            worker.cancel()

    if not tally["links"]:
        print("robots.txt forbids the start page", file=sys.stderr)
    if len(allowed) >= MAX_PAGES:
        print(f"stopped at {MAX_PAGES:,} pages", file=sys.stderr)
    print(f"{tally['links']:,} links followed to {tally['pages']:,} pages", end="")
    print(f" ({tally['missing']:,} more missing, {len(broken):,} failed)")
    print(f"{tally['requests']:,} requests made, robots.txt included")
    print(session.stats)
    return 0 if tally["pages"] else 1


@asynccontextmanager
async def serving(folder: Path):
    async def page(request: web.Request) -> web.StreamResponse:
        path = (folder / request.path.lstrip("/")).resolve()
        if path.is_dir() and not request.path.endswith("/"):
            raise web.HTTPMovedPermanently(request.rel_url.raw_path + "/")
        path = path / "index.html" if path.is_dir() else path
        if not (path.is_relative_to(folder) and path.is_file()):
            raise web.HTTPNotFound
        return web.FileResponse(path)

    runner = web.ServerRunner(web.Server(page))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/"
    finally:
        await runner.cleanup()


def write_small_site(folder: Path) -> None:
    names = ["index", *(f"page{number}" for number in range(1, 20))]
    spellings = ("{}.html", "./{}.html#top", "/{}.html?utm_source=menu")
    menu = [f'<a href="{it.format(name)}">{name}</a>' for name in names for it in spellings]
    for name in names:
        (folder / f"{name}.html").write_text(f'{"".join(menu)}<a href="/private.html">no</a>')
    (folder / "robots.txt").write_text("User-agent: *\nDisallow: /private\n")


async def main(target: str | None) -> int:
    if target and urlsplit(target).scheme in ("http", "https"):
        return await crawl(target)
    with TemporaryDirectory() as scratch:
        folder = Path(target or scratch).resolve()
        if not target:
            write_small_site(folder)
        if not (folder / "index.html").is_file():
            sys.exit(f"{target} is neither an http(s) URL nor a folder with an index.html")
        async with serving(folder) as site:
            return await crawl(f"{site}index.html")


if __name__ == "__main__":
    if {"-h", "--help"} & set(sys.argv) or len(sys.argv) > 2:
        sys.exit(__doc__)
    try:
        sys.exit(asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else None)))
    except* (aiohttp.ClientError, TimeoutError, ValueError) as errors:
        sys.exit(f"can't crawl: {errors.exceptions[0]}")
    except* KeyboardInterrupt:
        sys.exit(130)
