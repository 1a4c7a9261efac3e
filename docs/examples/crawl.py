"""Crawl one site, paying once for each page: python docs/examples/crawl.py [URL or folder]

A folder is served on loopback. With no argument, a small built-in site is.
"""

import asyncio
import sys
from collections import Counter
from contextlib import suppress
from html.parser import HTMLParser
from urllib.parse import urljoin

import aiohttp
from local_site import url_of
from tqdm import tqdm
from yarl import URL

from fetchcache import Session, UrlRules, cached_artifact
from fetchcache.http import Politeness, RobotsError, wrap

AGENT, MAX_PAGES = "fetchcache-example", 10_000
RULES = UrlRules(fold_slash=False)  # relative links differ between /a and /a/: let the site say
REPORT = """\
{links:,} links followed to {pages:,} pages ({missing:,} more missing, {failed:,} failed)
{requests:,} requests made, robots.txt included"""
tally = Counter()


class Links(HTMLParser):
    def __init__(self, base: str) -> None:
        super().__init__()
        self.base, self.found = base, []

    def handle_starttag(self, tag, attrs):
        if tag in ("a", "base") and len(href := dict(attrs).get("href") or "") < 2_000:
            with suppress(ValueError):
                if tag == "base":
                    self.base = urljoin(self.base, href.strip())
                elif href:
                    self.found.append(urljoin(self.base, href.strip()))


@cached_artifact(key=lambda client, url: RULES.key(url))
async def visit(client: aiohttp.ClientSession, url: str) -> tuple[str, str, tuple[str, ...]]:
    """A page's fate, the reason for it, and its links. A repeat is a hit or a join."""
    links = Links(url)
    try:  # a redirect is a page with one link, so that its target is checked like any other
        async with client.get(url, allow_redirects=False) as response:
            links.handle_starttag("a", [("href", response.headers.get("Location"))])
            if response.status == 200 and response.content_type == "text/html":
                links.feed(await response.text(errors="replace"))
    except (aiohttp.ClientError, TimeoutError) as error:
        return "forbidden" if isinstance(error, RobotsError) else "failed", str(error), ()
    fate = "pages" if response.ok else "missing" if response.status in (404, 410) else "failed"
    return fate, f"HTTP {response.status}, leading to {links.found[:1]}", tuple(links.found)


async def count_request(request, handler):
    tally["requests"] += 1
    return await handler(request)


async def crawl(start: str) -> None:
    site, seen, queue = f"{URL(RULES.normalize(start)).origin()}/", set(), asyncio.Queue()

    async def work() -> None:
        while True:
            key = RULES.key(url := await queue.get())
            if key in seen or (key.startswith(site) and len(seen) < MAX_PAGES):
                is_new = key not in seen
                seen.add(key)
                fate, _, links = await visit(client, url)
                tally.update({"links": fate != "forbidden", fate: is_new})
                progress.update()
                for link in links if is_new else ():
                    queue.put_nowait(link)
            queue.task_done()

    timeout = aiohttp.ClientTimeout(sock_connect=30, sock_read=30)  # waiting a turn is no failure
    client = aiohttp.ClientSession(timeout=timeout, headers={"User-Agent": AGENT})
    polite = Politeness(concurrency=4, robots=AGENT)
    wrap(client, politeness=polite, inner=[count_request], max_body=0)  # `visit` keeps the links
    async with Session(), client, asyncio.TaskGroup() as tasks:
        queue.put_nowait(start)
        with tqdm(unit=" links", leave=False, disable=None) as progress:
            workers = [tasks.create_task(work()) for _ in range(100)]
            await queue.join()
        for worker in workers:
            worker.cancel()
        if len(seen) == 1:
            print("it got no further:", (await visit(client, start))[1], file=sys.stderr)
    print(REPORT.format_map(tally) + " (stopped at the limit of pages)" * (len(seen) >= MAX_PAGES))


if __name__ == "__main__":
    if {"-h", "--help"} & set(sys.argv) or len(sys.argv) > 2:
        sys.exit(__doc__)
    try:
        with url_of("".join(sys.argv[1:])) as url:
            asyncio.run(crawl(url))
    except ValueError as error:
        sys.exit(f"can't crawl that: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(0 if tally["pages"] else 1)
