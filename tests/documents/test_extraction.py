from concurrent.futures import ThreadPoolExecutor
from datetime import UTC

import pytest

from fetchcache import DocumentError
from tests.documents.samples import PROSE, html, pdf, read


def test_html():
    comments = '<div id="comments"><p>First! What a wonderful article about seaweed.</p></div>'
    document = read(html(body=comments), "Text/HTML; charset=utf-8")
    assert (document.text, document.title) == (PROSE.strip(), "Kelp")
    assert (document.content_type, document.fetched_at.tzinfo) == ("text/html", UTC)
    with pytest.raises(AttributeError):
        document.text = ""
    assert read("<p>A fragment of a page.</p>").text == "A fragment of a page."


@pytest.mark.parametrize(
    ("head", "body", "expected"),
    [
        (
            '<meta property="article:published_time" content="2024-03-05T10:30:00+02:00">',
            "",
            "2024-03-05T10:30:00+02:00",
        ),
        (
            '<meta name="citation_publication_date" content="2024/03/05">',
            "",
            "2024-03-05T00:00:00+00:00",
        ),
        (
            '<script type="application/ld+json">{"datePublished": "2024-03-05T23:30:00Z"}</script>',
            "",
            "2024-03-05T23:30:00+00:00",
        ),
        (
            "",
            '<time itemprop="datePublished" datetime="2024-03-05">March</time>',
            "2024-03-05T00:00:00+00:00",
        ),
        ("", "<footer>Copyright 2001-2023. The flood of 12 May 2019 was the worst.</footer>", None),
        ('<meta name="citation_publication_date" content="2024">', "", None),
        ('<meta property="article:modified_time" content="2024-03-05">', "", None),
        ('<meta property="og:image" content="http://h/2021/04/09/a.png">', "", None),
    ],
)
def test_a_date_is_stated_or_none(head, body, expected):
    published = read(html(head, body), url="http://h/2020/01/02/kelp").published_at
    assert (published and published.isoformat()) == expected


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (html().encode("latin-1"), 'text/html; charset="ISO-8859-1"'),
        (html('<meta charset="windows-1252">').encode("cp1252"), "text/html"),
        (html('<meta charset="koi8-r">').encode(), "text/html; charset=utf-8"),
        (
            ('<?xml version="1.0" encoding="latin1"?>' + html()).encode("latin-1"),
            "application/xhtml+xml",
        ),
        (html().encode("utf-16"), "text/html"),
        (PROSE.encode("utf-8-sig"), "text/plain"),
        (PROSE.encode("mac-roman"), "text/plain; charset=macintosh"),
    ],
)
def test_declared_encodings(body, content_type):
    assert read(body, content_type).text.strip() == PROSE.strip()


@pytest.mark.parametrize("content_type", ["application/pdf", "application/octet-stream"])
def test_pdf_from_many_threads(content_type):
    with ThreadPoolExecutor(8) as pool:
        documents = list(pool.map(lambda n: read(pdf(f"Page {n}"), content_type), range(50)))
    assert [document.text for document in documents] == [f"Page {n}" for n in range(50)]
    assert (documents[0].title, documents[0].published_at) == ("A paper", None)


@pytest.mark.parametrize(
    ("body", "content_type", "cause"),
    [
        (b"\x89PNG", "image/png", "image/png"),
        (b"%PDF-1.4 and no more", "application/pdf", "can't be read"),
        (pdf(""), "application/pdf", "no text"),
        (b"", "text/html", "can't be read"),
        (b"\0\1\2", "text/plain", "binary"),
        (b"what is this", "", "Content-Type"),
        (b" " * (2**25 + 1), "text/plain", "32 MiB"),
    ],
    ids=range(7),
)
def test_anything_else_is_a_clear_error(body, content_type, cause):
    with pytest.raises(DocumentError, match=cause):
        read(body, content_type)


@pytest.mark.parametrize(
    "kind",
    [
        "application/json", "application/ld+json", "application/x-ndjson", "application/xml",
        "application/atom+xml", "application/rss+xml", "text/csv", "text/x-python",
        "application/x-bibtex", "application/yaml", "text/tab-separated-values",
    ],
)  # fmt: skip
@pytest.mark.parametrize("format", ["text", "markdown"])
def test_every_text_type_comes_as_it_is(kind, format):
    body = '<a>\r\n  "é",\t*1*\n'
    document = read(body.encode("utf-8-sig"), kind, format=format)
    assert (document.text, document.content_type) == (body, kind)


def test_xml_declares_its_own_encoding_and_plain_text_does_not():
    feed = '<?xml version="1.0" encoding="koi8-r"?><title>море</title>'
    assert read(feed.encode("koi8-r"), "application/rss+xml").text == feed
    assert read(feed.encode(), "text/plain").text == feed


@pytest.mark.parametrize("label", ["text/html", "text/plain", "image/png", "application/download"])
def test_a_signature_outranks_a_label(label):
    document = read(b"\r\n" + pdf("Kelp"), label)
    assert (document.text, document.content_type) == ("Kelp", "application/pdf")


def test_a_page_is_no_pdf_for_being_called_one_or_quoting_one():
    assert read(html(), "application/pdf").content_type == "text/html"
    assert read("<p>It begins with %PDF-1.7</p>").text == "It begins with %PDF-1.7"


def test_an_unknown_format():
    with pytest.raises(ValueError, match="'text' or 'markdown'"):
        read(html(), format="md")


@pytest.mark.parametrize("kind", ["text/plain", "text/csv"])
@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        ("Müller,café,“naïve”,5 €\n", "cp1252"),
        ("Леса водорослей поглощают углерод.\n", "cp1251"),
        ("海藻の森は炭素を吸収します。\n", "shift_jis"),
    ],
)
def test_text_in_a_legacy_encoding_that_nothing_declares(kind, words, encoding):
    assert read((words * 5).encode(encoding), kind).text == words * 5


def test_data_that_quotes_a_declaration_is_still_utf_8():
    record = '{"html": "<meta charset=koi8-r>café"}'
    assert read(record, "application/json").text == record
    feed = '<?xml version="1.0"?><rss><![CDATA[<meta charset="koi8-r">café]]></rss>'
    assert read(feed, "application/rss+xml").text == feed
