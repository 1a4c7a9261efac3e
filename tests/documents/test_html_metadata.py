import json

import pytest

from tests.documents.samples import PROSE, read


def meta(name, content):
    return f'<meta name="{name}" content="{content}">'


def linked(data):
    return f'<script type="application/ld+json">{json.dumps(data)}</script>'


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("<title>Kelp grows</title><h1>Search</h1>", "Kelp grows"),
        (f"<title>Home</title>{meta('citation_title', 'Kelp - a review')}", "Kelp - a review"),
        (f"<title>Reef</title>{meta('og:title', 'Kelp &amp;amp; otters')}", "Kelp & otters"),
        (f"<title>Kelp | Reef News</title>{meta('og:site_name', 'Reef News')}", "Kelp"),
        (f"<title>Reef News | Kelp</title>{meta('og:site_name', 'Reef News')}", "Kelp"),
        ("<title>os — Files — Manual</title><body><main><h1>os — Files¶</h1>", "os — Files"),
        (f"<title>Kelp | Reef</title>{meta('og:title', 'Reef')}<article><h1>Kelp</h1>", "Kelp"),
        (f"<title>Reef News | Kelp</title>{meta('og:title', 'Kelp')}<h1>Reef News</h1>", "Kelp"),
        ("<title>Kelp - Reef News</title><h1>Reef News</h1>", "Kelp - Reef News"),
        ("<title>Reef - Kelp grows</title><h1><a href=/>Reef</a></h1>", "Reef - Kelp grows"),
        ("<title>Untitled Document</title><h1>Kelp</h1>", "Kelp"),
        (linked({"@type": "Article", "headline": "Kelp"}), "Kelp"),
        ("<body><svg><title>Magnifier</title></svg>", None),
    ],
)
def test_a_title_is_what_the_page_states(markup, expected):
    assert read(f"{markup}<p>{PROSE}</p>").title == expected


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [
        ("2022-1-26T14:32:06+02:00", "2022-01-26T14:32:06+02:00"),
        ("20.06.2019", "2019-06-20T00:00:00+00:00"),
        ("2020-05-01T21:05:00CDT", "2020-05-01T21:05:00-05:00"),
        ("2020-05-01T21:05:00.25-0330", "2020-05-01T21:05:00.250000-03:30"),
        ("20200414T003807Z", "2020-04-14T00:38:07+00:00"),
        ("Tue, 05 Mar 2024 10:30:00 GMT", "2024-03-05T10:30:00+00:00"),
        ("Tue Jan 28 15:28:56 CET 2020", "2020-01-28T15:28:56+01:00"),
        ("Sept. 3rd, 2021 at 9:15 pm", "2021-09-03T21:15:00+00:00"),
        ("2019 Mar 7", "2019-03-07T00:00:00+00:00"),
        ("jueves 2 de abril de 2020", "2020-04-02T00:00:00+00:00"),
        ("17/03/2020", "2020-03-17T00:00:00+00:00"),
        ("2020-03-17T99:00", "2020-03-17T00:00:00+00:00"),
        *[(it, None) for it in ("03/04/2020", "2020-02-30", "2020-03", "1970-01-01", "0001-01-01")],
    ],
)
def test_spellings_of_a_date(spelling, expected):
    published = read(f"{meta('eprints.date', spelling)}<p>{PROSE}</p>").published_at
    assert (published and published.isoformat()) == expected


OWN, OTHER = '<time datetime="2024-03-05">Tuesday</time>', '<time datetime="2011-01-02">Then</time>'
OTHER_PUBLISHED = OTHER.replace("<time", '<time class="published"')


@pytest.mark.parametrize(
    ("by_the_headline", "elsewhere", "is_dated"),
    [
        (f"<div>By Ann, {OWN}</div>", "", True),
        (f"<p>{OWN}</p>", f'<div id="comments"><article>{OTHER_PUBLISHED}</article></div>', True),
        (f"<div>{OWN}, updated {OTHER}</div>", f"<aside>{OTHER}</aside>", True),
        ('<abbr class="published" title="2024-03-05T10:00:00Z">Tuesday</abbr>', "", True),
        ('<span class="entry-date">March 5, 2024</span>', "", True),
        ("", linked({"@graph": [{"@type": "WebPage", "datePublished": "2024-03-05"}]}), True),
        (f"<div>Updated {OTHER}</div>", "", False),
        (f"<p>{PROSE} It flooded {OTHER}.</p>", "", False),
        (f"<div>{OWN}</div><div>{OTHER}</div>", "", False),
        ("", f"<footer>{OTHER}</footer>", False),
        ("", f"<article><h2>Another</h2>{OTHER_PUBLISHED}</article>", False),
        ("", f'<div class="related-posts">{OTHER_PUBLISHED}</div>', False),
        ("", '<div itemscope itemtype="https://schema.org/Comment">'
             '<meta itemprop="datePublished" content="2011-01-02"></div>', False),
        ("", linked({"@type": "Article", "citation": {"datePublished": "2011-01-02"}}), False),
        ("", linked({"@type": "VideoObject", "datePublished": "2011-01-02"}), False),
    ],
)  # fmt: skip
def test_only_the_pages_own_date_is_taken(by_the_headline, elsewhere, is_dated):
    page = f"<body><article><h1>Kelp</h1>{by_the_headline}<p>{PROSE}</p></article>{elsewhere}"
    published = read(page).published_at
    assert (published and str(published.date())) == ("2024-03-05" if is_dated else None)


def test_of_two_spellings_of_one_moment_the_pages_own_zone_wins():
    head = meta("article:published_time", "2020-12-24T23:59:00Z")
    head += linked({"@type": "Article", "datePublished": "2020-12-25T01:59:00+02:00"})
    assert read(f"{head}<p>{PROSE}</p>").published_at.day == 25


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        (
            '<meta name=citation_title content="<i>Ulva</i> fixes 10<sup>5</sup> t if x<y">',
            "Ulva fixes 10^5 t if x<y",
        ),
        ('<meta name=citation_title content="Kelp &amp;amp; vector<b>">', "Kelp & vector<b>"),
        ('<meta property=og:title content="Cut&amp;copy &amp;amp; paste">', "Cut&copy & paste"),
        ("<h1>10<sup>5</sup> spores<br>a day<style>a{}</style></h1>", "10^5 spores a day"),
    ],
)
def test_a_title_reads_as_it_is_shown(markup, expected):
    assert read(f"{markup}<p>Kelp grows.</p>").title == expected


def test_a_zone_that_a_template_escaped():
    stated = '{"datePublished": "2024-03-05T00:30:00&#x2B;02:00"}'
    document = read(f'<script type="application/ld+json">{stated}</script><p>Kelp grows.</p>')
    assert document.published_at.isoformat() == "2024-03-05T00:30:00+02:00"
