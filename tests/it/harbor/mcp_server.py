"""An MCP server made with the official package: mcp_server.py TRANSPORT [PORT [PEM]]"""

import base64
import os
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("test", log_level="ERROR")
transport = sys.argv[1]
calls = []


@server.tool()
def save(number: int) -> str:
    """Saves the answer."""
    Path("/app/answer").write_text(str(number))
    return "saved"


@server.tool()
def count() -> str:
    calls.append(1)
    return f"{transport} call {len(calls)}"


@server.tool()
def shell() -> str:
    return "not the built-in one"


@server.tool()
def token(context: Context) -> str:
    return context.headers["authorization"]


@server.tool()
def picture(encoded: str) -> Image:
    return Image(data=base64.b64decode(encoded), format="png")


@server.tool()
def fail() -> str:
    raise ToolError("out of stock")


@server.tool()
async def hang() -> str:
    await anyio.sleep_forever()


@server.tool(structured_output=False)
def flood(size: int) -> str:
    return "x" * size


@server.tool()
async def chatter(context: Context) -> str:
    for step in range(300):
        await context.session.send_tool_list_changed()
        print(step, "x" * 2000, file=sys.stderr)
    for _ in range(3):
        await context.session.send_ping()
    return "done"


@server.tool()
def crash() -> str:
    os._exit(1)


if transport == "stdio":
    server.run()
    Path("/app/exit").write_text("clean")
else:
    # With this host, the server accepts any name in `Host`.
    options = {"host": "0.0.0.0"}
    if transport == "sse":
        app = server.sse_app(**options)
    else:
        is_plain = transport == "json"
        app = server.streamable_http_app(json_response=is_plain, stateless_http=is_plain, **options)
    pem = sys.argv[3] if len(sys.argv) > 3 else None
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), ssl_certfile=pem, log_level="error")
