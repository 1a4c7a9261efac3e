import pytest
from hypothesis import given
from hypothesis import strategies as st

from fetchcache.dedup.tokens import count_tokens
from tests.documents.samples import paragraphs, pdf, read

CODE = "\n".join(f"# step {n}\nstep({n})\n" for n in range(20)).strip()
PIECES = ["word ", "海", "é", "\n", "\n\n", ". ", "\n# Heading\n", "\n```\n", "x" * 30]


@given(st.lists(st.sampled_from(PIECES), max_size=80).map("".join), st.integers(1, 40))
def test_pages_fit_and_join_to_the_text(text, max_tokens):
    pages = read(text, "text/markdown").pages(max_tokens=max_tokens)
    assert "".join(pages) == text
    assert max(map(count_tokens, pages)) <= max_tokens
    assert all(pages) or pages == [""]


@pytest.mark.parametrize("format", ["text", "markdown"])
def test_pages_start_at_headings_or_else_at_paragraphs(format):
    document = read("".join(f"<h2>On {it}</h2>{paragraphs(it)}" for it in "ABC"), format=format)
    assert [it.lstrip("# ")[:4] for it in document.pages(300)] == ["On A", "On B", "On C"]
    assert {it.lstrip("# ")[:3] for it in document.pages(100)} == {*("On ", "A 2", "B 2", "C 2")}


@pytest.mark.parametrize("format", ["text", "markdown"])
@pytest.mark.parametrize("max_tokens", range(110, 330, 20))
def test_code_that_fits_on_a_page_is_on_one(format, max_tokens):
    page = f"{paragraphs('Ann')}<pre>{CODE}</pre>{paragraphs('Bob', 1)}<pre>{CODE}</pre>"
    document = read(page, format=format)
    assert sum(it.count(CODE) for it in document.pages(max_tokens)) == 2


def test_code_that_does_not_fit_is_cut_between_lines():
    pages = read(f"<pre>{CODE}</pre>").pages(30)
    assert len(pages) > 3
    assert all(it.endswith("\n") for it in pages[:-1])


def test_a_markdown_files_fences_hide_what_looks_like_a_heading():
    text = f"# Kelp\n{'word ' * 60}\n```\n{CODE}\n```\n"
    assert read(text, "text/plain").pages(120)[1] == f"```\n{CODE}\n```\n"


def test_a_pdf_is_cut_between_its_pages():
    sheets = [f"(Sheet {n}) Tj T* (has) Tj T* (three lines) Tj" for n in range(3)]
    pages = read(pdf(*sheets), "application/pdf").pages(10)
    assert [it.split("\n")[0] for it in pages] == ["Sheet 0", "Sheet 1", "Sheet 2"]


@pytest.mark.parametrize(("bad", "error"), [(0, ValueError), (2.5, TypeError), (True, TypeError)])
def test_a_bad_budget(bad, error):
    with pytest.raises(error, match="max_tokens"):
        read("<p>Kelp</p>").pages(bad)
