"""Which blocks of a page are its content."""

import json

import pytest

from tests.documents.samples import MENU, STORY, paragraphs, read

SIDE = "<p>Another story that you may like is about otters, and about what they have for lunch.</p>"


def page(content, head=STORY):
    return f"""<html><head>{head}</head><body><div>{MENU}</div>{content}
        <div class="sidebar">{SIDE}</div><footer>All rights reserved.</footer></body></html>"""


@pytest.mark.parametrize("wrapper", ["article", "main", "div"])
def test_an_article_in_several_blocks_comes_whole(wrapper):
    block = '<section><div class="story-text">{}</div></section>'
    between = f'<div class="ad">Buy now</div><div>{MENU * 6}</div>'
    parts = [block.format(paragraphs(name, count)) for name, count in (("Ann", 8), ("Bob", 1))]
    text = read(page(f"<{wrapper}>{between.join(parts)}</{wrapper}>")).text
    assert text == read(paragraphs("Ann", 8) + paragraphs("Bob", 1)).text


def test_furniture_is_left_out_however_long():
    comments = f'<div id="comments">{paragraphs("Troll", 30)}</div>'
    inside = f'<div class="shareButtons">Share it.</div><aside>{SIDE}</aside><p hidden>Oops.</p>'
    content = f'<form class="sidebar-layout"><div>{paragraphs("Ann")}{inside}</div></form>'
    assert read(page(content + comments)).text == read(paragraphs("Ann")).text


def test_an_article_keeps_its_lead_its_repeats_and_what_ends_it():
    lead = "The reef has more kelp this year than in any year since the survey began, divers say."
    ending = "<h2>Counts</h2><table><tr><td>a<td>1</table><ul><li>North<li>South</ul>"
    body = f'<div class="entry-content">{paragraphs("Ann", 3) * 2}{ending}</div>'
    lines = read(page(f"<h1>Kelp</h1><p>{lead}</p><p>By Ann</p>{body}")).text.split("\n")
    assert (lines[0], lines[1:4]) == (lead, lines[4:7])
    assert lines[7:] == ["Counts", "| a | 1 |", "- North", "- South"]


def test_a_manual_is_taken_whole():
    content = f"""<div role="main"><nav>Home</nav><h1>Syntax</h1>{MENU}
        <section id="comments"><h2>Comments</h2><pre># one</pre></section>
        <aside class="footnote">A note</aside><div class="author">Ann</div>
        <div role="tabpanel" hidden>On Windows</div></div>"""
    lines = read(page(content, "")).text.split("\n")
    assert lines[:2] == ["Syntax", "- Department 0"]
    assert lines[9:] == ["Comments", "# one", "A note", "Ann", "On Windows"]


def test_an_index_is_its_links():
    assert read(f"<h1>Index</h1>{MENU}").text.count("Department") == 8


def test_a_forum_is_its_comments():
    posts = "".join(f'<div class="comment">{paragraphs(name, 2)}</div>' for name in ("Ann", "Bob"))
    text = read(f"<h1>Help</h1>{MENU}{posts}").text
    assert "Ann 1" in text
    assert "Bob 1" in text


def test_trafilatura_finds_an_article_whose_parts_look_like_furniture():
    parts = "".join(f'<div class="gallery">{paragraphs(name, 2)}</div>' for name in "ABC")
    text = read(page(f"<article>{parts}</article>")).text
    assert text == read("".join(paragraphs(name, 2) for name in "ABC")).text


def test_an_article_that_is_only_in_the_linked_data():
    data = json.dumps({"@type": "NewsArticle", "articleBody": "Kelp < otters.\nThey eat urchins."})
    shell = f'<script type="application/ld+json">{data}</script><div>Loading</div>'
    assert read(shell).text == "Kelp < otters.\nThey eat urchins."


@pytest.mark.parametrize(
    ("head", "side"),
    [
        ('<meta name="citation_pdf_url" content="/paper/7">', ""),
        ("", '<nav><a href="/paper/7"><span>PDF</span></a></nav>'),
    ],
)
def test_markdown_leads_from_a_landing_page_to_its_pdf(head, side):
    landing = page(f"<article>{paragraphs('Ann')}</article>{side}", STORY + head)
    assert read(landing, format="markdown").text.endswith("\n\n[PDF](http://h/paper/7)")
    assert "PDF" not in read(landing).text


def test_an_article_that_goes_on_in_a_second_one():
    parts = f"<article>{paragraphs('Ann', 8)}</article><article>{paragraphs('Bob', 2)}</article>"
    assert read(page(parts)).text == read(paragraphs("Ann", 8) + paragraphs("Bob", 2)).text


def test_a_paper_keeps_its_related_work_and_its_numbered_figures():
    related = f'<div id="related-work"><h2>2. Related Work</h2>{paragraphs("Bob", 2)}</div>'
    figure = "<figure><img src=a.png><figcaption>{}</figcaption></figure>".format
    figures = figure("Figure 1: Fronds") + figure("Photo by Cy")
    text = read(page(f"<article>{paragraphs('Ann', 8)}{figures}{related}</article>")).text
    assert [it in text for it in ("Bob 1", "Figure 1", "Photo")] == [True, True, False]


def test_markdown_keeps_an_articles_links_that_stand_alone():
    story = page(f"<article>{paragraphs('Ann')}<p><a href=/data>The data</a></p></article>")
    assert read(story, format="markdown").text.endswith("\n\n[The data](http://h/data)")


def test_a_link_left_open_does_not_make_a_menu_of_the_rest():
    story = page(f"<article>{paragraphs('Ann', 8)}<a href=/more>{paragraphs('Bob')}</article>")
    assert read(story).text == read(paragraphs("Ann", 8) + paragraphs("Bob")).text


@pytest.mark.parametrize(
    ("head", "tag"), [('<meta name="generator" content="makeinfo">', "b"), ("", "code")]
)
def test_a_reference_that_marks_no_content_keeps_its_signatures(head, tag):
    entry = "<dt><{0}><a href=/t>grow{1}</a></{0}></dt><dd>{2}</dd>".format
    entries = "".join(entry(tag, n, paragraphs("Ann", 1)) for n in range(6))
    old = '<div class="deprecation-comment">Use sprout.</div>'
    text = read(page(f"<div><dl>{entries}</dl></div>{old}", head)).text
    assert [it for it in text.split("\n") if "grow" in it] == [f"grow{n}" for n in range(6)]
    assert text.endswith("Use sprout.")


@pytest.mark.parametrize("post", ["<article>{}</article>", '<div class="comment">{}</div>'])
@pytest.mark.parametrize(
    ("url", "head"),
    [
        ("http://h/r/kelp/comments/7/", STORY),
        ("http://forum.h/7", ""),
        ("http://h/7", '<script type="application/ld+json">{"@type": "QAPage"}</script>'),
    ],
)
def test_a_thread_keeps_its_answers_however_short(post, url, head):
    posts = f"<article>{paragraphs('Ann', 8)}</article>"
    posts += post.format(paragraphs("Bob", 1)) + post.format("Use a net")
    text = read(page(posts, head), url=url).text
    assert text.endswith(read(paragraphs("Ann", 8) + paragraphs("Bob", 1)).text + "\nUse a net")


def test_what_a_click_unfolds_is_content():
    details = '<details><summary>More</summary><div style="display:none">Dive.</div></details>'
    question = '<button id="q" aria-expanded="false">Is it cold?</button>'
    answer = '<div role="region" aria-labelledby="q" hidden>Yes.</div>'
    text = read(f"<main>{details}<div>{question}{answer}</div></main>").text
    assert text == "More\nDive.\nIs it cold?\nYes."


def test_a_manuals_short_sections_may_have_the_names_of_furniture():
    section = '<div id="{}"><h2>{}</h2><p>Use it.</p>{}</div>'.format
    names = ["Pagination", "Social login", "Comments"]
    sections = "".join(section(name.lower(), name, "") for name in names)
    readers = section("comments", "Comments", "<p>First!</p><form>Reply</form>")
    text = read(f"<main>{paragraphs('Ann')}<pre>a\nb</pre>{sections}{readers}</main>").text
    assert text.split("\n")[6:] == [line for name in names for line in (name, "Use it.")]


def test_what_react_streams_last_is_put_in_its_place():
    shell = '<main><h1>Kelp</h1><template id="B:0"></template><p>End</p></main>'
    first = '<div hidden id="S:0"><p>One</p><template id="P:1"></template></div>'
    text = read(f'{shell}{first}<div hidden id="S:1"><p>Two</p></div>').text
    assert text == "Kelp\nOne\nTwo\nEnd"


@pytest.mark.parametrize("format", ["text", "markdown"])
@pytest.mark.parametrize(
    "top", ['<p><img src="a.png" alt="Logo"></p>' * 3, MENU], ids=["logo", "menu"]
)
def test_a_releases_short_changes_stay_beside_its_prose(top, format):
    changes = "".join(f"<li>Added support for reef number {n}.</li>" for n in range(4))
    words = "If that is not enough for you" + ", and you have the time to spare" * 2
    ending = f'<p>{words}, see <a href="/all">the list of every release</a>.</p>'
    notes = f"{top}<h2>Release 2</h2><ol>{changes}</ol>{ending}<div class=menu>Home page</div>"
    text = read(notes, format=format).text
    assert (text.count("reef"), words in text) == (4, True)
