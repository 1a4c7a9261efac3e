"""Runs each page's examples in order, with example.com replaced by a server on loopback."""

import asyncio
import os
import re
import sys
from pathlib import Path

import pytest

import fetchcache
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNER = """
import ast, asyncio, sys
running = eval(compile(sys.argv[1], "page", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT))
running and asyncio.run(running)
"""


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
    code = examples(page, language).replace("https://example.com", origin.base)
    command = (sys.executable, "-c", RUNNER) if language == "python" else ("bash", "-ec")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = await asyncio.create_subprocess_exec(
        *command, code, cwd=tmp_path, env=os.environ | {"PATH": path}
    )
    assert await process.wait() == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / file).read_text())
        assert not anchor or anchor in [it.lower().replace(" ", "-") for it in headings]


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/api.md").read_text()
    assert [name for name in fetchcache.__all__ if name not in reference] == []
