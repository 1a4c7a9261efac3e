"""A research agent's tools, against a small web of their own on loopback.

    python docs/examples/research.py

Needs the `documents` extra.
"""

import asyncio
from collections import Counter

import aiohttp
from aiohttp import web

from fetchcache import Session, cached_artifact, deduped, doi_key, query_key, url_key
from fetchcache.documents import Document, PrivateAddressError, fetch_document

PAGE = """<html><head><title>{0}</title></head><body><article><h1>{0}</h1>
<p>Kelp forests take up carbon as they grow. Some of it sinks to the deep sea and stays there.
Warm water thins the forests, and where otters and lobsters have gone, sea urchins graze what is
left until only bare rock remains, which stores no carbon at all.</p></article></body></html>"""

requests: Counter[str] = Counter()


async def small_web(request: web.Request) -> web.Response:
    requests[request.path] += 1
    if request.path == "/search":  # every query finds the one page, under its own tracking tag
        link = request.url.with_path("/kelp").with_query(utm_term=request.query["q"])
        return web.json_response([str(link)])
    if request.path.startswith("/publisher"):
        return web.Response(status=403, text="paywall")
    return web.Response(text=PAGE.format("Kelp and carbon"), content_type="text/html")


def sentences(document: Document) -> int:
    return document.text.count(".")


async def research(client: aiohttp.ClientSession, site: str) -> None:
    @cached_artifact(key=query_key)
    async def search(query: str) -> list[str]:
        async with client.get(f"{site}/search", params={"q": query}) as response:
            return await response.json()

    @cached_artifact(key=url_key, claims=sentences)
    async def page(url: str) -> Document:
        # A model chooses these URLs. Only the small web is excused for being on loopback.
        if url.startswith(f"{site}/"):
            return await fetch_document(client, url)
        return await fetch_document(client, url, allow_private=False)

    def route_through(host: str):
        @cached_artifact(key=doi_key, namespace="papers", claims=sentences)
        async def paper(doi: str) -> Document:
            return await fetch_document(client, doi, resolver=f"{site}/{host}")

        return paper

    @deduped(tool="read")  # the only one of these that the model sees
    async def read(url: str) -> str:
        return (await page(url)).text

    # Two spellings of one query are one search. A third query is another, with the same result.
    queries = ["Does kelp store carbon?", "does kelp store carbon", "kelp carbon sink"]
    results = await asyncio.gather(*map(search, queries))
    await asyncio.gather(*(page(links[0]) for links in results))
    print(f"3 queries: {requests['/search']} searches, {requests['/kelp']} page fetched")

    # The publisher refuses, so the open copy is tried, and the mirror is never needed.
    routes = map(route_through, ["publisher", "open-copy", "mirror"])
    dois = ["10.5555/KELP.7", "doi:10.5555/kelp.7", "https://doi.org/10.5555/kelp.7"]
    await asyncio.gather(*map(lambda route, doi: route(doi), routes, dois), return_exceptions=True)
    print("3 routes to one DOI:", ", ".join(p.split("/")[1] for p in requests if "10.5555" in p))

    try:
        await read(site.replace("127.0.0.1", "localhost") + "/admin")
    except PrivateAddressError as error:
        print(error)

    print((await read(f"{site}/kelp"))[:40])
    print(await read(f"{site}/kelp"))


async def main() -> None:
    runner = web.ServerRunner(web.Server(small_web))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        async with Session() as session, aiohttp.ClientSession() as client:
            await research(client, f"http://127.0.0.1:{runner.addresses[0][1]}")
            print(f"{session.stats.claims} claims from 2 artifacts")
    finally:
        await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(main())
