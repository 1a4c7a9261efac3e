"""An MCP server whose tools don't repeat themselves.

    python docs/examples/mcp_server.py FOLDER [PORT]

It serves FOLDER over stdio, or over streamable HTTP on loopback if PORT is given.

MCP is stateless: nothing about a connection says which conversation a request belongs to. The
client names it in `_meta`, as `{"fetchcache/conversation": "<a random id>"}`. A request without
one is never answered with a stub.
"""

import sys
from functools import lru_cache
from pathlib import Path

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

from fetchcache import Session, deduped

FOLDER = Path(sys.argv[1]).resolve()


@lru_cache(maxsize=256)  # a conversation that falls out only gets full output again
def session_for(conversation: str) -> Session:
    return Session()


async def one_session_per_conversation(ctx, call_next):
    conversation = (ctx.meta or {}).get("fetchcache/conversation")
    named = isinstance(conversation, str) and 0 < len(conversation) <= 200
    # A new session has seen nothing, and it overrides any FETCHCACHE_SESSION_ID.
    with (session_for(conversation) if named else Session()).use():
        return await call_next(ctx)


server = MCPServer("files", middleware=[one_session_per_conversation])


class Listing(BaseModel):
    names: list[str] = []
    note: str | None = None


@server.tool()
@deduped(tool="read", key=lambda name, ctx: FOLDER / name)  # as a Path, so that edits count
async def read(name: str, ctx: Context) -> str:
    """Read a text file."""
    path = (FOLDER / name).resolve()
    if not (path.is_relative_to(FOLDER) and path.is_file()):
        raise ToolError(f"no such file: {name}")
    return path.read_text(encoding="utf-8")


@server.tool()
@deduped(tool="list_files", verify=True, stub=lambda stub: Listing(note=stub))
async def list_files(ctx: Context) -> Listing:
    """List the files."""
    return Listing(names=sorted(path.name for path in FOLDER.iterdir()))


if __name__ == "__main__":
    if len(sys.argv) > 2:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))
    else:
        server.run("stdio")
