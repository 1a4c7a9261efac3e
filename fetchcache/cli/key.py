"""`fetchcache key`."""

import json
import re
from collections.abc import Callable

import click

from fetchcache.keys.doi import doi_key, find_doi, normalize_doi
from fetchcache.keys.query import normalize_query, query_key
from fetchcache.keys.secrets import hash_parameters
from fetchcache.keys.url import normalize_url, url_key

_KINDS: dict[str, tuple[Callable[[str], str], Callable[[str], str]]] = {
    "url": (lambda text: hash_parameters(normalize_url(text)), url_key),
    "doi": (normalize_doi, doi_key),
    "query": (normalize_query, query_key),
}


def _kind_of(text: str) -> str:
    if find_doi(text):
        return "doi"
    return "url" if re.match(r"\s*[A-Za-z][A-Za-z0-9+.-]*://", text) else "query"


@click.command("key")
@click.argument("texts", metavar="TEXT...", nargs=-1, required=True)
@click.option("--kind", type=click.Choice(list(_KINDS)), help="Read each TEXT as this kind.")
def command(texts: tuple[str, ...], kind: str | None) -> None:
    """Show why two URLs, DOIs or queries do or don't merge.

    Prints one JSON line for each TEXT: its kind, its normal form and its key. Texts with the
    same key are fetched once. Credentials are shown as hashes.

    \b
    Example:
      fetchcache key 'doi:10.5555/AB' 'https://doi.org/10.5555/ab'
    """
    failed = False
    for position, text in enumerate(texts, 1):
        try:
            name = kind or _kind_of(text)
            normalize, key = _KINDS[name]
            normal = normalize(text)
            line = {"kind": name, "normal": normal, "key": key(text)}
            click.echo(json.dumps(line, ensure_ascii=not normal.isprintable()))
        except ValueError as error:
            click.echo(f"Error: text {position}: {error}", err=True)
            failed = True
    raise SystemExit(int(failed))
