"""What functions return: nothing is changed on the way, and nothing escapes `max_bytes`."""

import asyncio
import codecs
import gc
import io
import json
import weakref
from dataclasses import dataclass

import anyio
import bs4
import httpx
import lxml.etree
import lxml.html
import numpy as np
import pandas as pd
import pydantic
import pytest

from fetchcache import Session, UncopyableError, UnstorableError, cached_artifact
from tests.helpers import counting, until

pytestmark = pytest.mark.usefixtures("session")

HTML = (
    "<!DOCTYPE html><!--top--><html><body><h1 class='a b'>Title</h1>tail"
    "<p><a href='/x'>one</a></p><p>two</p></body></html>"
)
MEBIBYTE = 2**20


@dataclass(frozen=True)
class Frozen:
    content: object


@dataclass
class Open:
    content: object


class Model(pydantic.BaseModel, arbitrary_types_allowed=True):
    content: object


HOLDERS = [
    (lambda it: it, lambda value: value),
    (lambda it: {"a": [it]}, lambda value: value["a"][0]),
    (Frozen, lambda value: value.content),
    (Open, lambda value: value.content),
    (lambda it: Model(content=it), lambda value: value.content),
    (lambda it: pd.DataFrame({"a": [Open(it)]}), lambda value: value["a"][0].content),
]


def soup():
    return bs4.BeautifulSoup(HTML, "lxml")


def tree():
    return lxml.html.document_fromstring(HTML, base_url="http://h/page")


async def charged(value, **options):
    async with Session() as session:
        await counting(lambda name: value, **options)("a")
        return session.stats.bytes


@pytest.mark.parametrize(("hold", "reach"), HOLDERS)
async def test_an_lxml_element_keeps_its_place_in_a_tree_of_its_own(hold, reach):
    fetch = counting(lambda name: hold(tree().find(".//h1")))
    for _ in range(3):
        heading = reach(await fetch("a"))
        assert heading.xpath("following-sibling::p//text()") == ["one", "two"]
        assert (heading.tail, heading.base_url) == ("tail", "http://h/page")
        assert lxml.etree.tostring(heading.getroottree()) == lxml.etree.tostring(
            tree().getroottree()
        )
        heading.getnext().drop_tree()


@pytest.mark.parametrize(("hold", "reach"), HOLDERS)
async def test_a_tag_keeps_its_place_in_a_soup_of_its_own(hold, reach):
    fetch = counting(lambda name: hold(soup().h1))
    for _ in range(3):
        heading = reach(await fetch("a"))
        assert (heading.find_next("p").text, heading["class"]) == ("one", ["a", "b"])
        assert str(list(heading.parents)[-1]) == str(soup())
        heading.find_next("p").decompose()
        heading["class"].append("mine")


async def test_a_document_and_a_comment_beside_its_root_are_copied_whole():
    def parts(name):
        root = tree()
        return root.getroottree(), root.getprevious(), lxml.etree.ElementTree(root.body)

    document, comment, part = await counting(parts)("a")
    assert lxml.etree.tostring(document) == lxml.etree.tostring(tree().getroottree())
    assert (document.docinfo.URL, document.docinfo.doctype) == ("http://h/page", "<!DOCTYPE html>")
    assert comment.getnext() is document.getroot() is part.getroot().getparent()


async def test_nodes_of_one_tree_stay_in_one_tree():
    def nodes(name):
        root = tree()
        removed = root.find(".//a")
        removed.getparent().remove(removed)
        return root.findall(".//p"), root.getroottree(), removed, soup().find_all("p")

    (first, second), document, removed, tags = await counting(nodes)("a")
    assert first.getnext() is second is document.findall(".//p")[1]
    assert (removed.getparent(), removed.text) == (None, "one")
    assert tags[0].next_sibling is tags[1]


@pytest.mark.parametrize(("hold", "reach"), HOLDERS)
@pytest.mark.parametrize("library", ["lxml", "bs4"])
async def test_a_parsers_string_is_a_string_and_keeps_no_tree(hold, reach, library, session):
    roots = []

    def title(name):
        heading = soup().h1 if library == "bs4" else tree().find(".//h1")
        roots.append(weakref.ref(heading))
        return hold(heading.string if library == "bs4" else heading.xpath("text()")[0])

    fetch = counting(title)
    values = [reach(await fetch("a")) for _ in range(2)]
    assert [(type(value), value) for value in values] == [(str, "Title")] * 2
    await asyncio.sleep(0)
    gc.collect()
    assert roots[0]() is None
    assert session.stats.bytes < 5_000


async def test_other_string_subclasses_keep_their_type():
    class Markup(str): ...

    assert type(await counting(Markup)("a")) is Markup


async def test_the_cells_of_frames_series_and_arrays_are_copied():
    def tables(name):
        rows = [[1, ["a"], {"k": [0]}], [2, ["b"], None]]
        frame = pd.DataFrame(rows, columns=["id", "tags", "tags"], index=["x", "x"])
        cells = np.empty(1, dtype=object)
        cells[0] = ["c"]
        return frame, pd.Series([["s"], ["t"]], name="lists"), cells

    fetch, expected = counting(tables), tables("a")
    for _ in range(3):
        frame, series, cells = await fetch("a")
        pd.testing.assert_frame_equal(frame, expected[0])
        pd.testing.assert_series_equal(series, expected[1])
        assert cells[0] == ["c"]
        for inner in (frame.iloc[0, 1], frame.iloc[0, 2]["k"], series[0], cells[0]):
            inner.append("mine")


async def test_a_sentinel_and_a_list_that_holds_itself_keep_their_identities():
    missing, loop = object(), []
    loop.append(loop)
    assert (await counting(lambda name: Open([missing]))("a")).content[0] is missing
    copy = await counting(lambda name: loop)("a")
    assert copy[0] is copy is not loop


@pytest.mark.parametrize("make", [lambda: (n for n in "ab"), lambda: [memoryview(b"a")]])
async def test_what_cant_be_copied_says_what_to_do(make):
    with pytest.raises(UncopyableError, match="Return plain data, or pass copy=False"):
        await counting(lambda name: make())("a")


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.ones(250_000),
        lambda: np.ones(250_000).reshape(500, 500),
        lambda: {"a": Open(np.ones(500_000)[::2])},
        lambda: pd.DataFrame({"a": np.ones(250_000)}),
        lambda: pd.Series([["x" * 2_000_000]]),
        lambda: np.array([{"a": "x" * 2_000_000}]),
        lambda: bytearray(2_000_000),
    ],
)
async def test_what_reports_its_size_is_measured(make):
    assert 2_000_000 < await charged(make()) < 2_020_000


async def test_a_shared_view_is_charged_for_all_that_it_keeps():
    assert await charged(np.ones(250_000)[:1], copy=False) > 2_000_000
    assert await charged(memoryview(bytes(2_000_000))[:1], copy=False) > 2_000_000
    assert await charged(np.ones(250_000)[:1]) < 1_000


async def test_a_node_is_charged_for_its_tree():
    page = "<p class='a'>text <a href='/x'>link</a></p>" * 2_000
    assert await charged(lxml.html.fromstring(page)[0]) > 2_000_000
    assert await charged(bs4.BeautifulSoup(page, "lxml").a) > 2_000_000
    assert await charged([bs4.BeautifulSoup(page, "lxml").a.string], copy=False) > 2_000_000


@pytest.mark.parametrize("make", [tree, lambda: [lxml.etree.XPath("a")], io.StringIO])
async def test_what_cant_be_measured_is_charged_a_mebibyte(make):
    assert MEBIBYTE < await charged(make(), copy=False) < MEBIBYTE + 1_000
    assert 5_000 < await charged(make(), copy=False, size=lambda value: 5_000) < 6_000


async def test_ordinary_objects_are_not_taken_for_unmeasurable():
    class Link(pydantic.BaseModel):
        url: pydantic.HttpUrl

    value = [Link(url="http://h/"), Open(ValueError("a")), np.float64(1), pd.Timestamp(0, tz="UTC")]
    assert await charged(value) < 20_000


async def test_parsed_pages_are_evicted():
    async with Session(max_bytes=8 * MEBIBYTE) as session:
        fetch = counting(lambda name: tree())
        for number in range(20):
            await fetch(str(number))
        assert (session.stats.entries, session.stats.evictions) == (7, 13)


@pytest.mark.parametrize("size", [-1, 1.5, None])
async def test_size_must_give_a_whole_number(size):
    with pytest.raises((TypeError, ValueError), match="what size returns"):
        await counting(size=lambda value: size)("a")


class TestWithAStore:
    @pytest.fixture
    def worker(self, store, job):
        return lambda: Session(job, store=store, ttl=60)

    async def test_a_value_that_doesnt_round_trip_stays_in_memory(self, worker, caplog):
        calls = []

        @cached_artifact(key=str, namespace="profiles")
        async def profile(name) -> dict[str, str]:
            calls.append(name)
            return {"name": name, "bio": None if name in "ab" else ""}

        for _ in range(2):
            async with worker():
                for name in "abcabc":
                    assert (await profile(name))["name"] == name
        assert calls == [*"abc", *"ab"]
        assert 1 <= len(caplog.records) <= 2  # at most once for each session

    @pytest.mark.parametrize("text", ['"\\ud83d"', '{"\\udc00": ["half \\ud83d"]}'])
    async def test_lone_surrogates_are_stored(self, worker, text):
        fetch = counting(json.loads, namespace="n")
        for _ in range(2):
            async with worker():
                assert await fetch(text) == json.loads(text)
        assert len(fetch.calls) == 1

    async def test_a_parsers_strings_are_stored(self, worker):
        calls = []

        @cached_artifact(key=str, namespace="links")
        async def links(name) -> list[str]:
            calls.append(name)
            return [*tree().xpath("//a/@href"), soup().h1.string]

        for _ in range(2):
            async with worker():
                assert await links("a") == ["/x", "Title"]
        assert calls == ["a"]

    async def test_a_type_that_can_never_be_stored_fails_before_the_fetch(self, worker):
        @cached_artifact(key=str, namespace="n")
        async def parse(name) -> lxml.html.HtmlElement:
            pytest.fail("fetched")

        async with worker():
            with pytest.raises(UnstorableError, match="return type"):
                await parse("a")

    async def test_size_applies_to_a_stores_values_too(self, worker):
        fetch = counting(namespace="n", size=lambda value: 50_000)
        for _ in range(2):
            async with worker() as session:
                await fetch("a")
                assert 50_000 < session.stats.bytes < 52_000
        assert fetch.calls == ["a"]

    async def test_closing_under_a_cancel_scope_leaves_no_task(self, worker):
        before = asyncio.all_tasks()

        @cached_artifact(key=str, namespace="n")
        async def fetch(name):
            scope.cancel()
            await asyncio.Event().wait()

        with anyio.CancelScope() as scope:
            async with worker():
                await fetch("a")
        assert scope.cancelled_caught
        await until(lambda: asyncio.all_tasks() == before, 5)


async def test_an_httpx_response_keeps_its_version_and_is_not_charged_for_its_connection(session):
    def respond(name):
        extensions = {"http_version": b"HTTP/2", "network_stream": bytearray(MEBIBYTE)}
        return [httpx.Response(200, text=name, extensions=extensions)]

    fetch = counting(respond)
    for (response,) in [await fetch("a"), await fetch("a")]:
        assert (response.text, response.http_version) == ("a", "HTTP/2")
    assert session.stats.bytes < MEBIBYTE / 10


async def test_a_soup_keeps_its_namespaces():
    fetch = counting(lambda xml: bs4.BeautifulSoup(xml, "xml"))
    for _ in range(2):
        feed = await fetch("<rss xmlns:media='urn:m'><media:title>A</media:title></rss>")
        assert [tag.text for tag in feed.select("media|title")] == ["A"]


async def test_a_c_type_that_names_no_module_is_not_free(session):
    """As Pillow's pixels are."""
    opaque = codecs.charmap_build(bytes(range(256)).decode("latin-1"))
    await counting(lambda name: Open(opaque), copy=False)("a")
    assert session.stats.bytes >= MEBIBYTE
