import subprocess
import sys
from collections import Counter

import pytest

from tests import servers
from tests.helpers import ROOT, python

CRAWL = ROOT / "docs/examples/crawl.py"


def test_the_crawl_of_its_own_site():
    output = python(CRAWL)
    assert "1,201 links followed to 20 pages (0 more missing, 0 failed)\n21 requests made" in output
    assert output.splitlines()[-1] == "21 requests made, robots.txt included"


def test_the_crawl_of_a_folder_keeps_to_the_site_and_its_robots(tmp_path):
    (tmp_path / "docs").mkdir()
    links = ["docs", "docs/", "gone", "secret.html", "http://127.0.0.1:1/", "http://[", "mailto:a"]
    (tmp_path / "index.html").write_text("".join(f'<A HREF="{link}">' for link in links))
    (tmp_path / "docs/index.html").write_text('<base href="/"><a href="index.html#top">')
    (tmp_path / "secret.html").write_text("")
    (tmp_path / "robots.txt").write_bytes(b"\xef\xbb\xbfuser-agent: *\r\n\r\nDISALLOW: /secret\r\n")
    assert "to 3 pages (1 more missing, 0 failed)\n5 requests" in python(CRAWL, tmp_path)


@pytest.mark.parametrize("target", ["no-such-folder", "http://127.0.0.1:{port}/", "http://["])
def test_a_bad_target_is_a_clear_error(target):
    target = target.format(port=servers.free_port())
    done = subprocess.run([sys.executable, CRAWL, target], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)


@pytest.mark.skipif(
    not (servers.NGINX and servers.MANUAL.is_dir()), reason="needs nginx and python3.11-doc"
)
def test_the_python_manual_takes_one_request_for_each_page():
    with servers.nginx(servers.MANUAL) as (site, log):
        output = python(CRAWL, f"{site}/index.html")
        requests = Counter(line.partition("?")[0] for line in log.read_text().splitlines())
    assert int(output.split()[0].replace(",", "")) > 150_000
    assert len(requests) > 520
    assert set(requests.values()) == {1}


def test_the_research_example():
    lines = python(ROOT / "docs/examples/research.py").splitlines()
    assert lines[:2] == [
        "3 queries: 2 searches, 1 page fetched",
        "3 routes to one DOI: publisher, open-copy",
    ]
    assert lines[-2].startswith("# read: already returned in call #1")
    assert lines[-1] == "6 claims from 2 artifacts"
