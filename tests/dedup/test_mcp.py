import sys
from abc import ABC
from typing import Annotated

import pytest

from fetchcache import deduped
from tests import servers
from tests.dedup.returns import RETURNS, TEXT, Page, returning
from tests.helpers import ROOT

mcp = pytest.importorskip("mcp")

from mcp.server.mcpserver import Context, Image, MCPServer  # noqa: E402
from mcp.types import CallToolResult, TextContent  # noqa: E402

EXAMPLE = str(ROOT / "docs/examples/mcp_server.py")
LONG_NAME = "b" * 99


@pytest.fixture(params=["stdio", "http"])
def target(request, tmp_path, monkeypatch):
    folder = tmp_path / "files"
    folder.mkdir()
    (folder / "a.txt").write_text(TEXT)
    (folder / LONG_NAME).touch()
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
        assert "full output" in schemas["read"]["properties"]["force"]["description"]
        assert schemas["read"]["required"] == ["name"]

        assert await call(client, "A", name="a.txt") == TEXT
        assert "already returned in call #1" in await call(client, "A", name="a.txt")
        assert await call(client, "A", name="a.txt", force=True) == TEXT
        for asker, conversation in [(client, "B"), (other, "C"), (client, None), (client, None)]:
            assert await call(asker, conversation, name="a.txt") == TEXT
        (tmp_path / "files/a.txt").write_text("edited")
        assert await call(client, "A", name="a.txt") == "edited"

        assert await call(client, "A", "list_files") == ["a.txt", LONG_NAME]
        assert "already returned" in await call(client, "A", "list_files")


async def results_of(tool):
    server = MCPServer("test")
    server.add_tool(tool, name="tool")
    async with mcp.Client(server) as client:
        results = [await client.call_tool("tool", {}) for _ in range(2)]
    assert [result.is_error for result in results] == [False, False], results
    return results


async def twice(tool):
    return [result.content for result in await results_of(tool)]


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        *RETURNS,
        (CallToolResult, CallToolResult(content=[TextContent(type="text", text=TEXT)])),
        (list[TextContent], [TextContent(type="text", text=TEXT)]),
    ],
    ids=lambda it: str(it)[:30],
)
async def test_any_return_type_admits_the_stub(session, declared, value):
    first, second = await twice(returning(declared, value))
    assert TEXT in first[0].text
    assert second[0].text.startswith("# tool: already returned in call #1")


class Table:
    def __str__(self):
        return TEXT


class Hinted(Table):
    rows: int = 3


class Abstract(Table, ABC): ...


class Required(Table):
    rows: int

    def __init__(self):
        self.rows = 3


class LikeAStub(Table):
    tokens: int = 3


ORDINARY = [
    (Table, Table, None),
    (Abstract, Abstract, None),
    (Annotated[Table, "A table."], Table, None),
    (Hinted, Hinted, {"result": {"rows": 3}}),
    (LikeAStub, LikeAStub, {"result": {"tokens": 3}}),
    (Required, Required, {"result": {"rows": 3}}),
    (Annotated[Hinted, "A table."], Hinted, {"result": {"rows": 3}}),
]


@pytest.mark.parametrize(("declared", "kind", "_"), ORDINARY)
async def test_a_tool_may_return_an_ordinary_class(session, declared, kind, _):
    first, second = await twice(returning(declared, kind()))
    assert first == second
    assert TEXT in first[0].text


@pytest.mark.parametrize(("declared", "kind", "structure"), ORDINARY)
async def test_an_ordinary_class_admits_the_stub_without_verify(session, declared, kind, structure):
    first, second = await results_of(returning(declared, kind(), verify=False))
    assert TEXT in first.content[0].text
    assert first.structured_content == structure
    assert (stub := second.content[0].text).startswith("# tool: already returned in call #1")
    assert second.structured_content == (structure and {"result": stub})


async def test_a_bare_list_may_still_hold_an_image(session):
    for content in await twice(returning(list, [TEXT, Image(data=b"png", format="png")])):
        assert [block.type for block in content] == ["text", "image"]


@pytest.mark.parametrize("verify", [True, False])
async def test_a_result_that_reports_an_error_is_never_stubbed(session, verify):
    failed = CallToolResult(content=[TextContent(type="text", text=TEXT)], is_error=True)

    @deduped("tool", verify=verify)
    async def tool() -> CallToolResult:
        return failed

    assert [await tool(), await tool()] == [failed, failed]


def test_a_promise_of_structure_needs_a_stub_of_that_shape():
    with pytest.raises(TypeError, match="stub="):
        returning(Annotated[CallToolResult, Page], None)


async def test_the_context_is_left_out(session):
    @deduped("tool")
    async def tool(ctx: Context) -> str:
        return TEXT

    assert "already returned" in (await twice(tool))[1][0].text
