"""An MCP server whose tools don't repeat themselves.

    python docs/examples/mcp_server.py FOLDER [PORT]

It serves FOLDER over stdio, or over streamable HTTP on loopback if PORT is given.

MCP is stateless: nothing about a connection says which conversation a request belongs to. The
client names it in `_meta`, as `{"fetchcache/conversation": "<a random id>"}`. A request without
one is never answered with a stub.
"""

import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from fetchcache import Session, deduped

FOLDER = Path(sys.argv[1]).resolve()
session = Session()


async def in_its_conversation(ctx, call_next):
    named = (ctx.meta or {}).get("fetchcache/conversation")
    # A new session has seen nothing, and it overrides any FETCHCACHE_SESSION_ID.
    with session.conversation(str(named)) if named else Session().use():
        return await call_next(ctx)


server = MCPServer("files", middleware=[in_its_conversation])


@server.tool()
@deduped(tool="read")
def read(name: str) -> str:
    """Read a text file."""
    path = (FOLDER / name).resolve()
    if not (path.is_relative_to(FOLDER) and path.is_file()):
        raise ToolError(f"no such file: {name}")
    return path.read_text(encoding="utf-8")


@server.tool()
@deduped(tool="list_files")
def list_files() -> list[str]:
    """List the files."""
    return sorted(path.name for path in FOLDER.iterdir())


if __name__ == "__main__":
    if len(sys.argv) > 2:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))
    else:
        server.run("stdio")
