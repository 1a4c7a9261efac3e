"""The one hash behind stored names. It is part of the formats."""

from hashlib import sha256


def digest(text: str) -> str:
    """128 bits of SHA-256, in hex."""
    return sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]
