"""Each block is written as a browser shows it."""

import tracemalloc
from html import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from fetchcache import DocumentError
from tests.documents.samples import markdown_of, paragraphs, read, text_of

CODE = "def grow(kelp):\n\tif kelp < 3:\n\n        return  '```'"
PARSER = MarkdownIt("commonmark").enable("table")


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("6 x 10<sup>23</sup> atoms", "6 x 10^23 atoms"),
        ("10<sup>-3</sup>, 2<sup>n + 1</sup>", "10^-3, 2^{n + 1}"),
        ("H<sub>2</sub>O and CO<sub>2</sub>", "H_{2}O and CO_2"),
        ("<span>10<sup>2</sup></span>5", "10^{2}5"),
        ("e<sup>x<sup>2</sup></sup> x<sub>i</sub><sup>2</sup>", "e^{x^2} x_i^2"),
        ('10<span style="vertical-align: super">4</span>', "10^4"),
        ("the 2<sup>nd</sup> Kelp<sup>®</sup> in 2019<sup>[3]</sup>", "the 2nd Kelp® in 2019[3]"),
        ("costs <del>20</del>15", "costs ~~20~~15"),
        ("sea&shy;weed<span hidden>s</span><br>grows", "seaweed\ngrows"),
        ("<math><msup><mi>x</mi><mn>10</mn></msup></math>", "$x^{10}$"),
        (
            "<math><mfrac><mn>1</mn><msqrt><mn>2</mn></msqrt></mfrac></math>",
            r"$\frac{1}{\sqrt{2}}$",
        ),
        ('<math display="block" alttext="a_1"><mi>a</mi></math>', "$$a_1$$"),
        (
            '<span class="katex"><span><math><semantics><mi>y</mi><annotation encoding='
            '"application/x-tex">y^2</annotation></semantics></math></span><span>y2</span></span>',
            "$y^2$",
        ),
        (
            '<span class="mwe-math-element"><span style="display: none"><math alttext='
            '"{\\displaystyle z}"></math></span><img class="mwe-math-fallback" alt="z"></span>',
            "$z$",
        ),
        ('<script type="math/tex">a < b</script>', "$a < b$"),
        ('<img class="latex" alt="\\pi r^2" src="a.png">', r"$\pi r^2$"),
        (r"\(a_{i} * b_{j}\)", r"\(a_{i} * b_{j}\)"),
    ],
)
@pytest.mark.parametrize("write", [text_of, markdown_of])
def test_marks_keep_their_meaning(write, markup, expected):
    assert write(f"<p>{markup}</p>").replace("  \n", "\n") == expected


def lines(form):
    return "".join(form.format(n=n, line=escape(it)) for n, it in enumerate(CODE.split("\n"), 1))


@pytest.mark.parametrize(
    "markup",
    [
        f"<pre>\n{escape(CODE)}\n</pre>",
        f"<ol><li>Run<blockquote><pre><code>{escape(CODE)}</code></pre></blockquote></ol>",
        f"<dl><dt>grow<dd><div class='code-toolbar'><pre>{escape(CODE)}</pre></div></dl>",
        f"<pre><button>Copy</button>{lines('{line}<br>')}</pre>",
        "<pre>" + lines("<span class=linenos>{n}</span><span>{line}</span>\n") + "</pre>",
        "<pre>" + lines("<span class=line>{line}</span>\n") + "</pre>",
        "<pre>" + lines("<span class=token-line>{line}<br></span>") + "</pre>",
        f"<pre>{lines('<div>{line}</div>')}</pre>",
        f"<table class=highlight>{lines('<tr><td class=blob-num>{n}<td>{line}</td></tr>')}</table>",
        f"<table class=highlighttable><tr><td class=linenos><pre>1\n2</pre><td><pre>{escape(CODE)}",
        f"<table><tr><th>Name<th>Use<tr><td>grow<td><pre>{escape(CODE)}</pre></table>",
        f"<div style='white-space: pre'>{escape(CODE)}</div>",
        f"<p><code>{lines('{line}<br>').replace(' ', '&nbsp;')}</code></p>",
        f"<div hidden><pre>{escape(CODE)}</pre></div>",
    ],
    ids=range(14),
)
def test_code_keeps_its_lines(markup):
    assert f"\n{CODE}\n" in text_of(f"<p>Before</p>{markup}") + "\n"
    fences = [it.content for it in PARSER.parse(markdown_of(markup)) if it.type == "fence"]
    assert fences == [f"{CODE}\n"]


def test_tables_keep_their_rows_and_columns():
    table = """<table><caption>Counts</caption>
        <tr><th rowspan=2>Site<th colspan=2>Year<tr><th>2020<th>2021
        <tr><td>a|b<td><td><p>1</p><p>2</p><tr><td><b>c<td>3<td>10<sup>4</sup><td>extra</table>"""
    assert text_of(table).split("\n") == [
        "Counts",
        "| Site | Year |  |",
        "| Site | 2020 | 2021 |",
        "| a\\|b |  | 1 2 |",
        "| c | 3 | 10^4 | extra |",
    ]
    cells = [it.content for it in PARSER.parse(markdown_of(table)) if it.type == "inline"]
    assert cells[-8:] == ["a|b", "", "1<br>2", "", "**c**", "3", "10^4", "extra"]


def test_a_table_that_lays_out_a_page_or_is_left_open():
    assert "|" not in text_of(f"<table><tr><td>Menu<td>{paragraphs('Ann')}</table>")
    unclosed = "<table><tbody><tr><td>a<td>b</td></tr><p>Afterwards</p>and more"
    assert text_of(unclosed) == "| a | b |\nAfterwards\nand more"


@pytest.mark.parametrize(
    "table",
    [
        "<table class=highlight><tr><td>1<td>2<tr><td>3<td>4</table>",
        "<div role=table><div role=row><div role=cell>1</div><span role=cell>2</span></div>"
        "<div role=row><div role=cell>3</div><div role=cell>4</div></div></div>",
    ],
)
def test_tables_in_other_guises(table):
    assert text_of(table) == "| 1 | 2 |\n| 3 | 4 |"


def test_spans_cannot_make_a_small_table_vast():
    table = "<table>" + "<tr><td rowspan=0 colspan=1000>a<td>b" * 2000
    assert text_of(table).count("b") == 2000
    assert len(text_of(table)) < 10 * len(table)


def test_markdown():
    page = """<h1>Kelp<a href="#kelp">¶</a></h1>
        <p>See <a href="../a b(1).pdf">the <code>x_y</code> [paper]</a>, <em>now</em>.
        <img src="/k.png" alt="A frond"><a href="javascript:go()">Go</a></p>
        <a href="//other/card"><h2>Card</h2><p>Text</p></a>
        <ol start=3><li>Three<ul><li>Inner</ul><li>Four</ol><blockquote>Said</blockquote>
        <div class="highlight-python"><pre>pass</pre></div>"""
    assert markdown_of(page).split("\n\n") == [
        "# Kelp",
        "See [the `x_y` \\[paper\\]](http://h/a%20b%281%29.pdf), *now*."
        " ![A frond](http://h/k.png)Go",
        "## [Card](http://other/card)",
        "Text",
        "3. Three\n   - Inner\n4. Four",
        "> Said",
        "```python\npass\n```",
    ]
    assert markdown_of('<base href="/v2/"><a href=a>A</a>') == "[A](http://h/v2/a)"
    assert markdown_of("a_<wbr>b!<a href=/>A</a>") == "a_b\\![A](http://h/)"


PIECES = [*"ab1 .*_`#>-+=[]()<&;!~|\\:", "&amp;", "<b>", "1. ", "---", "```"]


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=12).map("".join).filter(str.strip))
def test_text_never_turns_into_markdown(words):
    if "\\(" in words or "\\[" in words:  # TeX, which is left as it is
        words = words.replace("\\", "/")
    tokens = PARSER.parse(markdown_of(f"<p>{escape(words)}</p>"))
    assert [it.type for it in tokens] == ["paragraph_open", "inline", "paragraph_close"]
    assert [(it.type, it.content) for it in tokens[1].children] == [
        ("text", " ".join(words.split()))
    ]


@pytest.mark.parametrize(
    "form",
    [
        "<p><font size=2>{}", "<div><p>{}</p>", "<ul><li><b>{}", "<blockquote>{}", "<span>{}<br>",
        "<table><tr><td>{}", "<p>{}</p></body></html>", "<section><a name=x><em>{}",
    ],
)  # fmt: skip
def test_tags_left_open_lose_nothing(form):
    sentences = [
        f"Diver {n} counted every frond on the reef, and wrote it down." for n in range(2500)
    ]
    text = read("".join(map(form.format, sentences)) + f"<pre>{escape(CODE)}</pre>").text
    assert [line.lstrip("- ") for line in text.split("\n")[:2500]] == sentences
    assert text.endswith(CODE)


@pytest.mark.parametrize("huge", ['<img src="data:,{}">', "<script>{}</script>", "<!--{}-->"])
def test_a_huge_attribute_or_script_loses_nothing(huge):
    page = paragraphs("Ann") + huge.format("A" * 10_500_000) + paragraphs("Bob")
    assert read(page).text == read(paragraphs("Ann") + paragraphs("Bob")).text


def test_a_large_table_takes_memory_in_step_with_its_size():
    table = "<table>" + "".join(f"<tr><td>{n}<td>kelp<td>3.14" for n in range(10_000))
    read("<p>To import the parsers</p>")
    tracemalloc.start()
    try:
        rows = read(table).text.split("\n")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (len(rows), rows[-1]) == (10_000, "| 9999 | kelp | 3.14 |")
    assert peak < 20 * len(table)


TAGS = "p div table tr td th pre code ul ol li a sup b h1 blockquote math mfrac br main caption"
SOUP = [f"<{slash}{tag}>" for tag in TAGS.split() for slash in ("", "/")] + ["&#1;", "\0", " "]


@given(st.lists(st.sampled_from(SOUP) | st.just("word"), max_size=40), st.booleans())
def test_tag_soup_loses_no_word(pieces, markdown):
    try:
        text = read("<body>" + "".join(pieces), format="markdown" if markdown else "text").text
    except DocumentError as error:
        text = ""
        assert "no text" in str(error) or "binary" in str(error)
    if "<main>" not in pieces and "\0" not in pieces:
        assert text.count("word") >= pieces.count("word")


HALF = '<span class="num">{}</span><span class="sr-only">/</span><span class="den">{}</span>'.format
NOTE_MARK = '<sup class="ltx_note_mark">2</sup>'


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        (HALF(22, 7), "22/7"),
        (f'3<span class="sr-only">+</span>{HALF(1, 2)}', "3+1/2"),
        (HALF("a + b", "2c"), "(a + b)/(2c)"),
        ('SO<span class="template-chem2-su"><span>2-</span><span>4</span></span>', "SO^{2-}_4"),
        ("<span><sup>14</sup><br><sub>6</sub></span>C", "^14_{6}C"),
        ('<span style="text-decoration: line-through">20</span> 15', "~~20~~ 15"),
        ('<math alttext="a+%\nb=5\\%%\n+c"></math>', r"$a+b=5\%+c$"),
        ('<math alttext="50% of 5\\$"></math>', r"$50% of 5\$$"),
        (
            f'in 10<span class="ltx_note">{NOTE_MARK}<span>{NOTE_MARK}'
            '<span class="ltx_tag">2</span>Or so.</span></span> days',
            "in 10 (note: Or so.) days",
        ),
        (
            '<table class="ltx_equation ltx_eqn_table"><tr><td><math alttext="|x|"></math>'
            '<td><math alttext="=1"></math><td>(3)</table>',
            "$|x|$ $=1$ (3)",
        ),
        ("<pre>limit = 10<sup>5</sup>\nx<sub>i</sub></pre>", "limit = 10^{5}\nx_{i}"),
        ("<label>pip</label><label>conda</label>", "pip conda"),
    ],
)
def test_what_only_layout_shows_keeps_its_meaning(markup, expected):
    assert text_of(f'<div class="mw-parser-output">{markup}</div>') == expected


def test_a_papers_tables_keep_their_cells():
    broken = '<table class="ltx_tabular"><tr><td>Top-1<tr><td>score</table>'
    nested = f'<table class="ltx_tabular"><tr><td>Net<td>{broken}<td>F<tr><td>B<td><td>3</table>'
    assert text_of(nested) == "| Net | Top-1 score | F |\n| B |  | 3 |"
    cell = '<span class="ltx_td {}">{}</span>'.format
    rows = cell("ltx_colspan_2", "All"), cell("", "91.2") + cell("", 88)
    spans = "".join(f'<span class="ltx_tr">{row}</span>' for row in rows)
    assert text_of(f'<span class="ltx_tabular">{spans}</span>') == "| All |  |\n| 91.2 | 88 |"


@pytest.mark.parametrize(
    ("icon", "name"),
    [
        ('<img src="y.svg" alt="yes">', "yes"),
        ("<svg><title>yes</title></svg>", "yes"),
        ('<i class="tick" aria-label="yes"></i>', "yes"),
        ('<i class="tick"></i><span class="sr-only">yes</span>', "yes"),
        ('<input type="checkbox" checked disabled>', "[x]"),
        ('<img src="a.png" alt="a.png">', ""),
    ],
)
def test_a_cell_that_shows_only_an_icon_has_its_name(icon, name):
    assert text_of(f"<table><tr><td>Linux<td>{icon}</table>") == f"| Linux | {name} |"


def test_code_under_a_file_name_has_no_line_numbers():
    cells = '<td class="linenos"><pre>1\n2</pre><td class="code"><pre>if a:\n    b()</pre>'
    table = f'<table class="highlighttable"><tr><th colspan="2">a.py<tr>{cells}</table>'
    assert markdown_of(table) == "a.py\n\n```\nif a:\n    b()\n```"


def test_a_diff_keeps_its_signs_and_its_indentation():
    row = '<tr><td class="blob-num"></td><td><span data-code-marker="{}">{}</span></td></tr>'.format
    rows = row(" ", "def f():") + row("-", "  a()") + row("+", "  b()")
    assert text_of(f'<table class="diff-table">{rows}</table>') == " def f():\n-  a()\n+  b()"


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ('type="a"', "- a. x\n- b. y"),
        ('type="I" start="9"', "- IX. x\n- X. y"),
        ('style="list-style-type: lower-roman"', "- i. x\n- ii. y"),
        ("reversed", "2. x\n1. y"),
    ],
)
def test_items_have_the_labels_that_the_page_shows(attributes, expected):
    items = f"<ol {attributes}><li>x<li>y</ol>"
    assert text_of(items) == markdown_of(items) == expected


def test_a_task_list_shows_what_is_done():
    box = '<li><input type="checkbox" disabled {}> {}'.format
    assert text_of(f"<ul>{box('checked', 'dive')}{box('', 'count')}</ul>") == (
        "- [x] dive\n- [ ] count"
    )


@pytest.mark.parametrize(
    "picture",
    [
        '<img class="formulaInl" alt="$ n^2 $" src="a.png">',
        '<img alt="\\[ n^2 \\]" src="a.png">',
        '<img class="inlineformula" alt="n^2" src="a.gif">',
        '<img alt="n^2" src="https://latex.example.org/svg?n%5E2">',
    ],
)
def test_a_picture_of_a_formula_gives_its_source(picture):
    assert text_of(f"<p>It takes {picture} steps.</p>") == "It takes $n^2$ steps."


def test_an_accent_is_no_exponent():
    assert text_of("<math><mover><mi>x</mi><mo>^</mo></mover><mn>2</mn></math>") == r"$\hat{x}2$"


@pytest.mark.parametrize(
    "line",
    [
        '<span style="display:flex"><span style="user-select:none">7</span>{}\n</span>',
        '<a href="#7" data-nosnippet>7</a>{}\n',
        '<span class="sourceLineNo">007</span>{}\n',
        "<span data-line>{}</span>",
        '<span style="display: block">{}</span>',
        '<span class="twoslash-popup-container">a: int</span>{}<b hidden>copied</b>\n',
    ],
)
def test_code_has_only_the_lines_that_a_reader_would_copy(line):
    numbers = '<pre class="src-line-numbers">1\n2</pre>'
    assert text_of(f"{numbers}<pre>{line.format('0 +')}{line.format('  a')}</pre>") == "0 +\n  a"


def test_code_shows_what_is_struck_out():
    assert text_of("<pre>a = <del>1</del><ins>2</ins></pre>") == "a = ~~1~~2"


def test_a_long_cell_that_spans_rows_does_not_read_as_empty():
    table = f'<table><tr><td rowspan="2">{"kelp " * 20}<td>1<tr><td>2</table>'
    assert text_of(table).split("\n")[1] == "| (as above) | 2 |"


@pytest.mark.parametrize("how", ['style="white-space: pre-line"', 'class="a whitespace-pre-wrap"'])
def test_lines_that_a_style_keeps_stay_lines(how):
    post = f"<div {how}>kelp 1\n2 <b>reefs\n3</b> bays\n\n4&#11;</div><p>5\n6</p>"
    assert text_of(post) == "kelp 1\n2 reefs\n3 bays\n4\n5 6"


def test_code_in_a_box_to_copy_from_is_code():
    boxes = f"<textarea readonly>{escape(CODE)}</textarea><textarea>Your\nreply</textarea>"
    assert text_of(boxes) == CODE


@pytest.mark.parametrize(
    "words", ["vector<int> a</b>", "&amp; &#38;", "a[i](x)", "[x]: y", "~~x~~", "<1@kelp.org>"]
)
def test_text_that_is_split_into_spans_never_turns_into_markdown(words):
    markdown = markdown_of("".join(f"<span>{escape(it)}</span>" for it in words))
    assert markdown == markdown_of(escape(words))
    parser = MarkdownIt("commonmark").enable("strikethrough")
    assert parser.render(markdown) == f"<p>{escape(words)}</p>\n"


@pytest.mark.parametrize(
    ("markup", "rendered"),
    [
        ("<p>Ca(OH)<sub>2</sub> in H<sub>2</sub>O</p>", "<p>Ca(OH)_2 in H_{2}O</p>"),
        ("<p><code>os.</code><code>getcwd</code></p>", "<p><code>os.getcwd</code></p>"),
        ("<h2>The operator ##</h2>", "<h2>The operator ##</h2>"),
    ],
)
def test_our_own_marks_are_not_misread(markup, rendered):
    assert PARSER.render(markdown_of(markup)).strip() == rendered


def test_a_sign_that_is_no_markup_costs_no_backslash():
    markup = "<span>[1]</span> a <span>&lt;</span> b <span>&amp;</span> CO<sub>2</sub>"
    assert markdown_of(markup) == "[1] a < b & CO_2"


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("<p>If <![CDATA[a < b && <i>c</i> &amp;]]> holds</p>", "If a < b && <i>c</i> &amp; holds"),
        ("<pre><![CDATA[if a:\n  b[c[0]]]]><![CDATA[>1]]></pre>", "if a:\n  b[c[0]]>1"),
        ("<p><![CDATA[<!-- <script>]]> <![CDATA[<b>]]></p>", "<!-- <script> <b>"),
        ("<!-- <![CDATA[ --><p>a</p><p><![CDATA[b]]></p>", "a\nb"),
        ('<script src="a.js"/><p><![CDATA[<b>]]></p>', "<b>"),
        ('<script>//<![CDATA[\nf("</script>")\n//]]></script><p><![CDATA[<b>]]></p>', "<b>"),
        ('<p>So <script type="math/tex"><![CDATA[a<b]]></script></p>', "So $a<b$"),
    ],
)
def test_cdata_is_text_in_xhtml(markup, expected):
    page = f"<html><head><title><![CDATA[Q&A]]></title></head><body><main>{markup}</main></body>"
    document = read(f"{page}</html>", "application/xhtml+xml; charset=utf-8")
    assert (document.title, document.text) == ("Q&A", expected)


def test_cdata_is_a_comment_in_html():
    assert text_of("<p>a <![CDATA[b]]> c</p>") == "a c"


@pytest.mark.parametrize("attribute", [" a{}", ' a{}=">"', "/a{}=''"])
@pytest.mark.parametrize(("before", "expected"), [(255, "b"), (256, "a\nb"), (100_000, "a\nb")])
def test_only_the_first_256_attributes_of_a_tag_count(attribute, before, expected):
    attributes = "".join(map(attribute.format, range(before)))
    assert text_of(f'<p{attributes} style="display:none" last>a</p><p>b</p>') == expected
