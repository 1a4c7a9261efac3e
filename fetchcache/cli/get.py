"""`fetchcache get`: its options. The work is in `batch`."""

import asyncio
import gc
import math
import re
from pathlib import Path
from typing import IO, Any

import click
from yarl import URL

from fetchcache.keys.addresses import DOI_RESOLVER, web_url
from fetchcache.session import Session

_HEADER = re.compile(r"([A-Za-z0-9!#$%&'*+.^_`|~-]+):[ \t]*([^\x00-\x08\x0a-\x1f\x7f]*)")
_POSITIVE = click.FloatRange(0, math.inf, min_open=True, max_open=True)


def _headers(context: Any, option: Any, lines: tuple[str, ...]) -> list[tuple[str, str]]:
    found = [_HEADER.fullmatch(line.strip()) for line in lines]
    if not all(found):  # the line isn't echoed: it may be a credential
        raise click.BadParameter("write each header on one line, as 'Name: value'")
    return [(header[1], header[2]) for header in found if header]


def _proxy(context: Any, option: Any, text: str | None) -> URL | None:
    if not text:
        return None
    try:
        return web_url(text if "://" in text else f"http://{text}", "a proxy")
    except ValueError:
        raise click.BadParameter("write it as http://HOST:PORT or https://HOST:PORT") from None


@click.command("get")
@click.argument("inputs", metavar="[URL|DOI]...", nargs=-1)
@click.option(
    "-i",
    "--input",
    "listing",
    type=click.File("rb"),
    help="A file with one URL or DOI on each line, or - for stdin. Blank lines and # comments"
    " are skipped.",
)
@click.option("--text", is_flag=True, help="Add the extracted document (the documents extra).")
@click.option("--markdown", is_flag=True, help="As --text, with headings, fenced code and links.")
@click.option("--plain", is_flag=True, help="Print the text alone, in place of JSON.")
@click.option(
    "--max-tokens", type=click.IntRange(1), help="Give one page of the text, of at most this size."
)
@click.option("--page", type=click.IntRange(1), help="Which page, counting from 1.")
@click.option(
    "-o",
    "--output",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="Save each body in this folder.",
)
@click.option(
    "--concurrency", type=click.IntRange(1, 1000), default=16, show_default=True, help="In all."
)
@click.option(
    "--per-host", type=click.IntRange(1), default=4, show_default=True, help="At any one host."
)
@click.option("--rate", type=_POSITIVE, help="The most requests a second to any one host.")
@click.option("--robots", metavar="TOKEN", help="Obey robots.txt, as the crawler of this name.")
@click.option(
    "--timeout",
    type=_POSITIVE,
    default=30,
    show_default=True,
    help="Seconds on the network for each input.",
)
@click.option(
    "-H",
    "--header",
    "headers",
    metavar="'NAME: VALUE'",
    multiple=True,
    callback=_headers,
    help="Sent to each input's host. One that may be a credential doesn't follow a redirect to"
    " another.",
)
@click.option(
    "--proxy",
    metavar="URL",
    envvar="FETCHCACHE_PROXY",
    show_envvar=True,
    callback=_proxy,
    help="Send every request through this HTTP proxy.",
)
@click.option(
    "--allow-private/--no-private",
    default=None,
    help="Follow a redirect from a public address to a private one, or refuse even an input that"
    " is private.",
)
@click.option(
    "--resolver", metavar="URL", default=DOI_RESOLVER, show_default=True, help="For DOIs."
)
@click.option(
    "--store",
    metavar="URL",
    envvar="FETCHCACHE_STORE",
    show_envvar=True,
    help="sqlite:///file.db or redis://host. With --session and --ttl, a second run resumes.",
)
@click.option(
    "--session",
    metavar="ID",
    envvar="FETCHCACHE_SESSION_ID",
    show_envvar=True,
    help="Runs with the same id share the store's entries.",
)
@click.option(
    "--ttl",
    type=click.FloatRange(0, min_open=True),
    help="Seconds that a response stays good, or inf.",
)
@click.option("--offline", is_flag=True, help="Answer from the store alone, and send nothing.")
def command(
    inputs: tuple[str, ...],
    listing: IO[bytes] | None,
    store: str | None,
    session: str | None,
    ttl: float | None,
    offline: bool,
    per_host: int,
    rate: float | None,
    robots: str | None,
    **options: Any,
) -> None:
    """Fetch URLs, DOIs and arXiv ids, each one once.

    Prints one JSON line for each input, in input order: the final URL, status, cache outcome
    and size, or the error. The exit code is 1 if any input failed or had an error status.

    \b
    Examples:
      fetchcache get https://example.com/ doi:10.5555/kelp --text
      fetchcache get arXiv:1706.03762 --markdown --plain --max-tokens 2000 --page 1
      fetchcache get -i urls.txt -o pages/ \\
          --store sqlite:///crawl.db --session crawl-7 --ttl 86400
    """
    if not inputs and listing is None:
        raise click.UsageError("give URLs or DOIs, or a list of them with -i FILE (- for stdin)")
    if offline and not (store and session):
        raise click.UsageError("--offline needs --store URL and --session ID")
    if store and not offline and not (session and ttl):
        raise click.UsageError("--store needs --session ID and --ttl SECONDS")
    if math.isnan(options["timeout"]):  # which no range excludes
        raise click.UsageError("--timeout must be a number")
    if options["page"] and not options["max_tokens"]:
        raise click.UsageError("--page needs --max-tokens")
    options["text"] = any(options[name] for name in ("text", "markdown", "plain", "max_tokens"))

    from fetchcache.cli.batch import run_batch
    from fetchcache.cli.fetcher import Options
    from fetchcache.http import Politeness

    try:
        politeness = Politeness(rate=rate, concurrency=per_host, robots=robots)
        web_url(options["resolver"], "an http(s) URL, as --resolver must be")
        opened = Session(session or None, store=store or None, ttl=ttl, offline=offline)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    # At its default, the collector keeps scanning the hundreds of inputs that are under way.
    gc.set_threshold(10_000)
    failures = asyncio.run(
        run_batch(inputs, listing, opened, Options(politeness=politeness, **options))
    )
    raise SystemExit(int(failures > 0))
