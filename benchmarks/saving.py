"""What a crawl costs on the set-ups that real sites have, beside aiohttp-client-cache."""

import logging
import tempfile

import aiohttp
from aiohttp_client_cache import CachedSession, SQLiteBackend

from benchmarks.harness import OURS, row, table
from fetchcache import Session
from fetchcache.http import wrap
from tests.http.sites import SET_UPS, Site


async def ours(site, folder, **options):
    async with (
        Session("job", store=f"sqlite:///{folder}/ours.db", ttl=600),
        wrap(aiohttp.ClientSession(**site.client_options()), **options) as client,
    ):
        return await site.crawl(client)


async def named(site, folder):
    return await ours(site, folder, identity="crawler")


async def peer(site, folder, **options):
    backend = SQLiteBackend(f"{folder}/peer.db", expire_after=600, **options)
    async with CachedSession(cache=backend, **site.client_options()) as client:
        return await site.crawl(client)


async def careful_peer(site, folder):
    return await peer(site, folder, include_headers=True)


async def two_runs(crawl, set_up):
    with tempfile.TemporaryDirectory() as folder:
        async with Site(set_up).running() as site:
            try:
                return f"{await crawl(site, folder)}, {await crawl(site, folder)}"
            except (aiohttp.ClientError, AssertionError):
                return "the second run fails"


async def main():
    logging.disable(logging.ERROR)  # the warnings are the point of the first column
    table("set-up", OURS, "with `identity=`", "aiohttp-client-cache", "with `include_headers`")
    for name, set_up in SET_UPS.items():
        row(name, *[await two_runs(it, set_up) for it in (ours, named, peer, careful_peer)])
    logging.disable(logging.NOTSET)
