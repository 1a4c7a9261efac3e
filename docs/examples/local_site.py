"""Gives crawl.py something to crawl with no network: a folder, or a small made-up site."""

from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


def write_site(folder: Path) -> None:
    """Each page links to every page in three spellings, and to one that robots.txt forbids."""
    names = ["index", *(f"page{number}" for number in range(1, 20))]
    spellings = ("{}.html", "./{}.html#top", "/{}.html?utm_source=menu")
    menu = "".join(f'<a href="{it.format(name)}">' for name in names for it in spellings)
    for name in names:
        (folder / f"{name}.html").write_text(f'{menu}<a href="/private.html">')
    (folder / "robots.txt").write_text("User-agent: *\nAllow: /\nDisallow: /private\n")


@contextmanager
def url_of(target: str):
    """`target` if that is a URL, or else where it is served on loopback."""
    if target.lower().startswith(("http://", "https://")):
        yield target
        return
    with TemporaryDirectory() as scratch:
        if not target:
            write_site(Path(scratch))
        elif not Path(target, "index.html").is_file():
            raise ValueError(f"{target} is neither an http(s) URL nor a folder with an index.html")
        files = partial(QuietFiles, directory=target or scratch)
        server = ThreadingHTTPServer(("127.0.0.1", 0), files)
        server.handle_error = lambda *_: None  # a crawler may hang up on a large file
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/index.html"
