"""Which credential a request carries, as far as a host's limits are concerned."""

import re

from multidict import CIMultiDict
from yarl import URL

from fetchcache.keys.secrets import hash_parameters, hashed_in, is_secret_header
from fetchcache.support.hashing import digest

# Digest, OAuth 1 and AWS sign each request afresh. These fields say who signed.
_SIGNER = re.compile(r'(?i)\b(?:username|credential|keyid|oauth_token|oauth_consumer_key)="?[^",]*')


def token_of(url: URL, headers: CIMultiDict[str]) -> str:
    """A short hash, or "" for none. Cookies and signatures don't count, as they keep changing."""
    found = [
        (name.lower(), " ".join(_SIGNER.findall(value)) or value)
        for name, value in headers.items()
        if is_secret_header(name) and not name.lower().startswith("proxy-")
    ]
    found += [
        (name, value)
        for name, value in url.query.items()
        if name.lower() == "key" or is_secret_header(name)
    ]
    return digest(repr(sorted(found)))[:8] if found else ""


def credentials_in(url: URL, headers: CIMultiDict[str]) -> list[object]:
    """All that is known to say who is asking, to be compared and never kept."""
    named = [it for it in headers.items() if is_secret_header(it[0]) or it[0].lower() == "cookie"]
    return [*named, *hashed_in(hash_parameters(str(url)))]
