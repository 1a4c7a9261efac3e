import pytest

from fetchcache import doi_key
from fetchcache.keys.addresses import address_of


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("arXiv:2101.00001", "http://r/10.48550/arxiv.2101.00001?via=me"),
        ("0704.0001 [hep-ph]", "http://r/10.48550/arxiv.0704.0001?via=me"),
        ("arxiv: math.GT/0309136", "http://r/10.48550/arxiv.math/0309136?via=me"),
        ("arXiv:2101.00001v2", "https://arxiv.org/abs/2101.00001v2"),
        ("https://doi.org/10.5555/A?locatt=mode:x#top", "http://r/10.5555/a?via=me&locatt=mode:x"),
        ("10.5555/what?a", "http://r/10.5555/what%3Fa?via=me"),
        ("https://doi.org/10.5555/a%20b", "http://r/10.5555/a%20b?via=me"),
        (
            "HTTP://Bücher.test/%7Ea/é b?x=%2f%3A|",
            "http://xn--bcher-kva.test/%7Ea/%C3%A9%20b?x=%2f%3A|",
        ),
        ("http://u:p%40@[::1]:81/a/../b?%41", "http://u:p%40@[::1]:81/b?%41"),
    ],
)
def test_addresses(given, expected):
    assert str(address_of(given, "http://r/?via=me")) == expected


@pytest.mark.parametrize("given", ["http://h/1\t2", "http://h/1\n2", "10.5555/a\tb", "2113.00001"])
def test_what_would_fetch_something_else_is_refused(given):
    with pytest.raises(ValueError, match="URL or a DOI"):
        address_of(given)


def test_an_escaped_space_is_part_of_a_doi():
    assert doi_key("https://doi.org/10.5555/A%20b") == doi_key("info:doi/10.5555/a%20B")
    with pytest.raises(ValueError, match="not a DOI"):
        doi_key("https://doi.org/10.5555/a and more")
