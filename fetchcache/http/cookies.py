"""Cookies: which ones say who is asking, and what a response does to a jar."""

import re
from collections.abc import Container, Iterator

from multidict import CIMultiDictProxy
from yarl import URL

# Set by CDNs, load balancers and analytics. They name a connection or a visit, never a user.
INFRASTRUCTURE = frozenset({
    "__cf_bm", "_cfuvid", "__cflb", "__cfruid", "__cfduid", "__cfseq", "__cfwaitingroom",
    "AWSALB", "AWSALBCORS", "AWSALBTG", "AWSALBTGCORS", "AWSELB", "AWSELBCORS",
    "ARRAffinity", "ARRAffinitySameSite", "ASLBSA", "ASLBSACORS", "GCLB", "GCILB",
    "ApplicationGatewayAffinity", "ApplicationGatewayAffinityCORS",
    "SERVERID", "ROUTEID", "INGRESSCOOKIE", "ak_bmsc", "bm_sv", "bm_sz", "bm_mi", "_abck",
    "_ga", "_gid", "_gat", "_gcl_au", "_fbp", "_fbc", "__utma", "__utmb", "__utmc", "__utmz",
})  # fmt: skip
INFRASTRUCTURE_PREFIXES = (
    "_ga_", "_gat_", "_hjSession", "_pk_id.", "_pk_ses.", "AWSALBAPP-", "BIGipServer",
    "incap_ses_", "visid_incap_", "nlbi_",
)  # fmt: skip

_PATH = re.compile(r";\s*path\s*=\s*(/[^;]*)", re.IGNORECASE)


def is_infrastructure(name: str) -> bool:
    return name in INFRASTRUCTURE or name.startswith(INFRASTRUCTURE_PREFIXES)


def sent(header: str, also: Container[str] = ()) -> dict[str, str]:
    """Each "name=value" of a `Cookie` header with its name, infrastructure aside."""
    pairs = {pair: pair.partition("=")[0] for pair in map(str.strip, header.split(";")) if pair}
    return {
        pair: name for pair, name in pairs.items() if name in also or not is_infrastructure(name)
    }


def set_by(headers: CIMultiDictProxy[str], url: URL) -> Iterator[tuple[str, str]]:
    """The name and path of each cookie that a response sets, infrastructure aside."""
    for line in headers.getall("Set-Cookie", ()):
        name = line.partition("=")[0].strip()
        if not is_infrastructure(name):
            path = _PATH.search(line)
            yield name, path[1].strip() if path else url.path


def is_under(path: str, cookie_path: str) -> bool:
    """RFC 6265, section 5.1.4."""
    return f"{path}/".startswith(cookie_path.removesuffix("/") + "/")
