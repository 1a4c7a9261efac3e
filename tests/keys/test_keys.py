import json
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from yarl import URL

from fetchcache import UrlRules, doi_key, normalize_url, query_key, url_key
from fetchcache.keys.memo import MEMOS
from fetchcache.keys.query import normalize_query
from fetchcache.keys.url import redact

KEYS = {"url": url_key, "doi": doi_key, "query": query_key}
# The project's own model-labelled examples of the rules.
LINES = (Path(__file__).parents[1] / "data/key-pairs.jsonl").read_text().splitlines()

pieces = st.lists(
    st.sampled_from([
        *"/./?&=#!;+ @:%[]\\\t\né🌋aZ09~", "//", "..", "%2e", "%2F", "%41", "%e9", "%4", "#/",
        "utm_source=x", "token=t", "\udce9",
    ]),
    max_size=12,
).map("".join)  # fmt: skip
origins = st.sampled_from([
    "http://a.example", "https://a.example:443", "HTTP://A.example:080", "https://a.example:80",
    "http://a.example:8080", "http://a.example:65536", "http://[::1]", "http://gärten.example",
    "http://u:p@a.example", "http://a.example:0", "ftp://a.example", "http://", "",
])  # fmt: skip
urls = st.builds(str.__add__, origins, pieces | pieces.map("/".__add__))
rules = st.builds(UrlRules, fold_slash=st.booleans(), keep_fragment=st.booleans())


@pytest.mark.parametrize("pair", [*map(json.loads, LINES)], ids=lambda pair: pair["why"])
def test_labelled_pairs(pair):
    key = KEYS[pair["kind"]]
    assert (key(pair["a"]) == key(pair["b"])) is pair["same"]


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("/a b", "/a%20b", True),
        ("/a/%2e%2E/b", "/b", True),
        ("/a?", "/a", True),
        ("/a?utm%5Fsource=x", "/a", True),
        ("/a?utm_zone=32", "/a", False),
        ("/a?UTM_SOURCE=x", "/a", False),
        ("/a?utm_source=x;id=1", "/a?utm_source=x;id=2", False),
        ("/a?t[]=1&t%5B%5D=2", "/a?t%5B%5D=2&t[]=1", False),
        ("/a?w=x+y", "/a?w=x%20y", False),
        ("/a?x", "/a?x=", False),
        ("/a?token=1", "/a?token=2", False),
        ("/a/index.html", "/a/", False),
        ("/a/", "/a//", False),
        ("/", "//", False),
    ],
)
def test_more_urls(first, second, same):
    assert (url_key(f"http://h{first}") == url_key(f"http://h{second}")) is same


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("¿Qué es?", "qué es", True),
        ("pourquoi ?", "Pourquoi", True),
        ("北京，天气。", "北京 天气", True),
        ("यह क्या है।", "यह क्या है", True),
        ("ما هذا؟", "ما هذا", True),
        ("ΟΔΟΣ", "οδος", True),
        ("what is C++?", "what is c++", True),
        ("it’s", "it's", True),
        ('"deep sea".', '"deep sea"', True),
        ("python: a guide!", "python a guide", True),
        ("cats OR dogs", "cats or dogs", False),
        ("A* search", "A search", False),
        ("5% fee", "5 fee", False),
        ("a>b", "a<b", False),
        ("blood O+", "blood O-", False),
        ("10²", "102", False),
        ("value of 5!", "value of 5", False),
        ("js ?? operator", "js operator", False),
        ("1,000", "1 000", False),
        ("Maße", "Masse", False),
        ("?", "!", False),
        ("https://t.example/aB", "https://t.example/Ab", False),
    ],
)
def test_more_queries(first, second, same):
    assert (query_key(first) == query_key(second)) is same


@settings(max_examples=1500)
@given(urls, rules)
@example("http://h/%%34%31", UrlRules())
@example("http://h/?a= #x", UrlRules())
def test_normalizing_is_idempotent(url, rules):
    once = rules.normalize(url)
    assert rules.normalize(once) == once


@settings(max_examples=1500)
@given(urls, rules)
def test_fast_path_agrees_with_the_general_one(url, rules):
    assert rules.normalize(url) == rules._normalize_any(url)


@given(st.text())
def test_any_text_has_a_stable_key(text):
    assert url_key(text) == url_key(text) == UrlRules().key(text)
    assert normalize_query(text) == normalize_query(f" {text}\n")


@given(
    st.sampled_from(["https://", "ftp://", "//", "", " HTTP://"]),
    st.text("ab%@:!é", max_size=4),
    st.sampled_from(["h/", "h:99999", "[bad", "gärten.example/?a=b", ""]),
)
def test_no_password_appears_in_a_key(scheme, tail, rest):
    url = f"{scheme}ann:hunter2{tail}@{rest}"
    assert "hunter2" not in url_key(url) + normalize_url(url) + redact(url)


@pytest.mark.parametrize(
    "rest", ["ann:hunter2/x@h/", "h/?api_key=hunter2", "h/?a=1&access_token=hunter2&b"]
)
def test_other_credentials_stay_out_of_keys(rest):
    assert "hunter2" not in url_key(f"https://{rest}") + redact(f"https://{rest}")


def test_redact_leaves_other_text_as_typed():
    assert redact("HTTPS://h/@ann?b=1&a=x@y") == "HTTPS://h/@ann?b=1&a=x@y"


def test_kinds_never_collide():
    keys = [doi_key("10.5555/a"), query_key("10.5555/a"), url_key("10.5555/a")]
    assert len({*keys, *map(url_key, keys[:2]), url_key(url_key(keys[0]))}) == 6


def test_url_objects_and_other_text():
    assert url_key(URL("https://Example.com/é?b=1&a=2")) == url_key("https://example.com/é?a=2&b=1")
    assert url_key("  not a url\n") == "not a url"


def test_rules():
    rules = UrlRules(
        fold_slash=False, ignore_params=["sid"], keep_params=["gclid"], keep_fragment=True
    )
    assert rules.normalize("http://h/a/?sid=1&gclid=2&fbclid=3#x") == "http://h/a/?gclid=2#x"
    with pytest.raises(TypeError, match="list of names"):
        UrlRules(ignore_params="sid")
    with pytest.raises(ValueError, match="both"):
        UrlRules(ignore_params=["a"], keep_params=["a"])


@pytest.mark.parametrize(
    "text", ["", "10.5555", "10.5555/", "kelp", "https://doi.org.example/10.5555/a", "10.5555/a b"]
)
def test_not_a_doi(text):
    with pytest.raises(ValueError, match="not a DOI"):
        doi_key(text)


@pytest.mark.parametrize("key", KEYS.values())
def test_bad_input_is_refused(key):
    for text in ("http://h/" + "a" * 65536, "é" * 40_000):
        with pytest.raises(ValueError, match="64 KiB"):
            key(text)
    with pytest.raises(TypeError, match="must be a string"):
        key(None)


def test_the_memo_is_bounded():
    for number in range(30_000):
        url_key(f"http://h/{number:0>200}")
    assert 0 < len(MEMOS[url_key]) < 15_000
