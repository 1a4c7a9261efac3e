"""What the agents in these tests read."""

from tests.dedup.history.formats import code, listing

TEXT = listing(code(1, 40))


def read(path: str) -> str:
    """Read a file."""
    return TEXT


def marker(results_back, path="a.py"):
    back = f"{results_back} result{'s' * (results_back > 1)} back"
    return f"[same as all of read({path}), {back}]"
