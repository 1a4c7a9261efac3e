from hypothesis import given
from hypothesis import strategies as st

from fetchcache.http.messages import encoded, headers_of

names = st.from_regex(rb"[A-Za-z-]{1,8}", fullmatch=True)
values = st.lists(st.sampled_from([b"a", b"\n", b"\r", b"\xc3", b"\xa9", b"\xff"])).map(b"".join)


@given(st.lists(st.tuples(names, values), max_size=4).map(tuple))
def test_stored_headers_come_back_in_order_whatever_their_bytes(raw):
    assert tuple((encoded(name), encoded(it)) for name, it in headers_of(raw).items()) == raw
