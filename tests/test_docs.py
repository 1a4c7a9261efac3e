"""Runs each page's examples in order, with example.com replaced by a server on loopback."""

import asyncio
import json
import os
import re
import sys
from collections import Counter
from pathlib import Path

import pytest

import fetchcache
from fetchcache.http import advice, cookies
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LOOPBACK_IS_PUBLIC = """
from fetchcache.http.aiohttp import guard
guard.is_public = lambda address: address == "127.0.0.1"
"""
RUNNER = """
import ast, asyncio, sys
running = eval(compile(sys.argv[1], "page", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT))
running and asyncio.run(running)
"""


def serve_the_tutorials_site(origin):
    def html(path, body):
        page = f"<html><title>Kelp</title><body><main>{body}</main></body></html>"
        origin.reply(path, body=page.encode(), Content_Type="text/html")

    links = ["growth", "growth?utm_source=menu", "reefs#north", "private/notes"]
    html("/docs/", "".join(f'<a href="{link}">{link}</a>' for link in links))
    for name in ("growth", "reefs"):
        html(f"/docs/{name}", "".join(f"<p>Survey {n} measured the {name}.</p>" for n in range(40)))
    origin.reply("/robots.txt", body=b"User-agent: kelp-crawler\nDisallow: /docs/private/\n")
    found = json.dumps([origin("/docs/growth")]).encode()
    origin.reply("/search", body=found, Content_Type="application/json")


def examples(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.parametrize(
    ("page", "language"),
    [
        (page, language)
        for page in PAGES
        for language in ("python", "sh")
        if examples(page, language) and (page.name, language) != ("README.md", "sh")  # .ci/run's
    ],
    ids=lambda value: getattr(value, "name", value),
)
async def test_examples(page, language, origin, tmp_path):
    serve_the_tutorials_site(origin)
    code = examples(page, language).replace("https://example.com", origin.base)
    if page.name == "tutorial-agent.md":  # which refuses private addresses
        code = LOOPBACK_IS_PUBLIC + code
    command = (sys.executable, "-c", RUNNER) if language == "python" else ("bash", "-ec")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = await asyncio.create_subprocess_exec(
        *command, code, cwd=tmp_path, env=os.environ | {"PATH": path}
    )
    assert await process.wait() == 0
    if page.name.startswith("tutorial"):
        requests = Counter(request.path for request in origin.requests)
        assert (set(requests.values()), requests["/docs/growth"]) == ({1}, 1)
        assert "/docs/private/notes" not in requests


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / file).read_text())
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings
        ]


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/api.md").read_text()
    assert [name for name in fetchcache.__all__ if name not in reference] == []


def test_every_reason_in_cache_status_and_every_ignored_cookie_is_explained():
    reasons = (ROOT / "docs/not-cached.md").read_text()
    named = {*advice._STORE_ADVICE, *advice._MEMORY_ADVICE} - {"no-lifetime"}
    assert [reason for reason in named if f"`{reason}`" not in reasons] == []
    manual = (ROOT / "docs/aiohttp.md").read_text()
    names = [*cookies.INFRASTRUCTURE, *cookies.INFRASTRUCTURE_PREFIXES]
    assert [name for name in names if f"`{name.removesuffix('CORS')}`" not in manual] == []
