"""Which errors another attempt might cure. Client libraries are known by name, and not imported."""

import socket
from collections.abc import Iterator

TRANSIENT_STATUSES = frozenset({408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524})

_TRANSIENT = frozenset({
    "ConnectionError", "TimeoutError", "gaierror", "IncompleteReadError",
    "ClientConnectionError", "ClientPayloadError",  # aiohttp
    "NetworkError", "TimeoutException", "RemoteProtocolError",  # httpx
    "ProxyConnectionError", "ProxyTimeoutError",  # aiohttp-socks
})  # fmt: skip
_PERMANENT = frozenset({"ClientSSLError", "ServerFingerprintMismatch", "SSLCertVerificationError"})
_NO_SUCH_NAME = frozenset({socket.EAI_NONAME, getattr(socket, "EAI_NODATA", socket.EAI_NONAME)})
_ARES_NO_SUCH_NAME = (1, 4)
# libcurl: no connection, a fault in HTTP/2 or 3, a short body, a timeout, no reply, a lost socket.
_CURL_TRANSIENT = frozenset({7, 16, 92, 95, 18, 28, 52, 55, 56})
# RFC 1928: a general failure, no route to the network or the host, a refusal, an expired TTL.
_SOCKS_TRANSIENT = frozenset({1, 3, 4, 5, 6})


def is_transient(error: BaseException) -> bool:
    for holder in (error, getattr(error, "response", None)):
        for name in ("status", "status_code"):
            # With any lower status, or curl_cffi's 0 for none, the fault lies elsewhere.
            if isinstance(status := getattr(holder, name, None), int) and status >= 400:
                return status in TRANSIENT_STATUSES
    if any(map(_is_permanent, causes(error))):
        return False
    names = _class_names(error)
    if "CurlError" in names:
        return getattr(error, "code", None) in _CURL_TRANSIENT
    if "ProxyError" in names:
        code = getattr(error, "error_code", None)
        was_cut_off = any(_class_names(it) & _TRANSIENT for it in causes(error))
        return was_cut_off or code in _SOCKS_TRANSIENT or code in TRANSIENT_STATUSES
    return bool(names & _TRANSIENT)


def causes(error: BaseException) -> Iterator[BaseException]:
    """`error`, and what it wraps. What merely happened before it doesn't count."""
    for _ in range(8):  # a chain can be a loop
        yield error
        wrapped = error.__cause__ or next(iter(error.args), None)
        if not isinstance(wrapped, BaseException):
            return
        error = wrapped


def _is_permanent(error: BaseException) -> bool:
    if isinstance(error, socket.gaierror):
        return error.errno in _NO_SUCH_NAME
    names = _class_names(error)
    if "DNSError" in names and error.args:  # aiodns
        return error.args[0] in _ARES_NO_SUCH_NAME
    return bool(names & _PERMANENT)


def _class_names(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}
