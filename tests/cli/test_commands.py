import pytest

from tests.cli.running import cli


@pytest.mark.parametrize("command", [[], ["get"], ["key"], ["run"], ["store"]])
async def test_help_has_an_example(command):
    assert b"Example" in (await cli(*command, "--help")).out


async def test_key():
    texts = ["HTTP://u:hunter2@H/a/?token=hunter2#c", "DOI: 10.5555/AB", "Why C++?", "x" * 70_000]
    done = await cli("key", *texts)
    assert done.column("kind") == ["url", "doi", "query"]
    assert done.column("normal")[1:] == ["10.5555/ab", "why c++"]
    assert (done.code, b"hunter2" in done.out, "64 KiB" in done.err) == (1, False, True)
