import sys

import pytest

from tests import servers
from tests.helpers import ROOT

mcp = pytest.importorskip("mcp")

EXAMPLE = str(ROOT / "docs/examples/mcp_server.py")


@pytest.fixture(params=["stdio", "http"])
def target(request, tmp_path, monkeypatch):
    folder = tmp_path / "files"
    folder.mkdir()
    (folder / "a.txt").write_text("the text")
    monkeypatch.setenv("FETCHCACHE_SESSION_ID", "must-not-be-shared")
    if request.param == "stdio":
        yield mcp.StdioServerParameters(command=sys.executable, args=[EXAMPLE, str(folder)])
    else:
        port = servers.free_port()
        with servers.serving([sys.executable, EXAMPLE, folder, port], port):
            yield f"http://127.0.0.1:{port}/mcp"


async def call(client, conversation, tool="read", **arguments):
    meta = conversation and {"fetchcache/conversation": conversation}
    result = await client.call_tool(tool, arguments, meta=meta)
    assert not result.is_error, result
    return result.structured_content.get("result", result.structured_content)


async def test_the_example_server(target, tmp_path):
    async with mcp.Client(target) as client, mcp.Client(target) as other:
        schemas = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}
        assert list(schemas["read"]["properties"]) == ["name", "force"]
        assert schemas["read"]["properties"]["force"]["type"] == "boolean"
        assert schemas["read"]["required"] == ["name"]

        assert await call(client, "A", name="a.txt") == "the text"
        assert "already returned in call #1" in await call(client, "A", name="a.txt")
        assert await call(client, "A", name="a.txt", force=True) == "the text"
        for asker, conversation in [(client, "B"), (other, "C"), (client, None), (client, None)]:
            assert await call(asker, conversation, name="a.txt") == "the text"
        (tmp_path / "files/a.txt").write_text("edited")
        assert await call(client, "A", name="a.txt") == "edited"

        assert await call(client, "A", "list_files") == {"names": ["a.txt"], "note": None}
        assert "already returned" in (await call(client, "A", "list_files"))["note"]
