"""Two URLs share a key only if what aiohttp would send differs by the documented folds."""

import re
from urllib.parse import unquote_plus

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from yarl import URL

from fetchcache import UrlRules, url_key
from fetchcache.keys import secrets
from fetchcache.keys.url import TRACKING_TAGS, redact

PIECES = [
    *"//.?&=#;+ @:%\\\t\n\x01\xa0é|aA~", "..", "%2e", "%2F", "%20", "%41", "%e9", "%C3%A9", "%4",
    "%25", "%2B", "%7E", "utm_id=x", "%ED%B3%A9",
]  # fmt: skip
pieces = st.lists(st.sampled_from(PIECES), max_size=6)


def folded(url, fold_slash):
    """The request target, by yarl, with the folds of docs/keys.md applied apart from our code."""
    sent = URL(url)
    path = re.sub(r"(?<=[^/])/\Z", "", sent.raw_path) if fold_slash else sent.raw_path
    named = [(unquote_plus(it.partition("=")[0]), it) for it in sent.raw_query_string.split("&")]
    kept = [item for item in named if item[0] not in TRACKING_TAGS or ";" in item[1]]
    query = "&".join(pair for _, pair in sorted(kept, key=lambda item: item[0]))
    return sent.scheme, sent.raw_host, sent.port, path, query


@settings(max_examples=400)
@given(pieces, st.booleans())
@example(["a"], False)
@example(["?", "a"], False)
def test_one_edit_keeps_the_key_only_if_the_same_is_sent(pieces, fold_slash):
    rules, seen = UrlRules(fold_slash=fold_slash), {}
    for at in range(len(pieces) + 1):
        for edit in ["", *PIECES]:
            url = "".join(["http://h/", *pieces[:at], edit, *pieces[at:]])
            other = seen.setdefault(rules.key(url), url)
            assert folded(url, fold_slash) == folded(other, fold_slash), (url, other)


def test_a_lone_surrogate_is_neither_its_escape_nor_nothing():
    """What yarl sends for one depends on its version, so it can't be the judge here."""
    assert len({url_key(f"http://h/a{it}") for it in ("\udce9", "%ED%B3%A9", "%E9", "")}) == 4


def test_space_before_a_url_folds_and_space_after_it_does_not():
    assert url_key(" \thttp://h/a\r\n") == url_key("http://h/a") != url_key("http://h/a ")
    assert url_key("http://h/a ") == url_key("http://h/a%20")


@pytest.mark.parametrize(
    "value",
    [
        "%2Fa%3Faccess_token%3Dhunter2%26page%3D2",
        "%2Fa%3Fx%3D1%26key%3dhunter2",
        "%252Fa%253Fsig%253Dhunter2",
        "/a?api_key=hunter2",
        "https://ann:hunter2@h/",
        "https%3A%2F%2Fann%3Ahunter2%40h%2F",
    ],
)
def test_a_secret_inside_another_parameter_is_never_shown(value):
    shown = redact(f"http://h/login?next={value}&after=1")
    assert "hunter2" not in shown
    assert shown.endswith("&after=1")


@pytest.mark.parametrize(
    ("name", "is_secret"),
    [
        *[(it, False) for it in ("pageToken", "next_token", "resumptionToken", "$skiptoken")],
        *[(it, False) for it in ("nextPageToken", "continuation-token", "start_key")],
        *[(it, True) for it in ("token", "access_token", "api_key", "refresh_token", "key")],
    ],
)
def test_a_page_cursor_is_no_credential(name, is_secret):
    assert bool(secrets.hashed_in(url_key(f"http://h/?a=1&{name}=x"))) is is_secret
