"""An episode's tools over MCP, with no session."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from turngym.agents.proxy.apis.base import Json, Refused
from turngym.envs.tools import Tools

# From a tool's name and arguments to its text, and the result's `_meta`.
CallTool = Callable[[str, Json | None], Awaitable[tuple[str, Json]]]


async def serve_mcp(request: web.Request, body: bytes, tools: Tools, call: CallTool) -> web.Response:
    """The SDK serves ASGI, so the request is handed over in that form."""
    try:
        from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
    except ImportError:
        raise Refused("MCP needs its SDK where turngym runs: pip install '.[mcp]'", 404) from None
    headers = [(name.lower(), value) for name, value in request.raw_headers]
    scope = {"type": "http", "method": request.method, "path": "/", "query_string": b"", "headers": headers}
    incoming, sent = asyncio.Queue[dict[str, Any]](), list[Any]()
    incoming.put_nowait({"type": "http.request", "body": body})

    async def send(message: Any) -> None:
        sent.append(message)

    manager = StreamableHTTPSessionManager(_server(tools, call), json_response=True, stateless=True)
    async with manager.run():
        await manager.handle_request(scope, incoming.get, send)
    start, *pieces = sent
    given = {name.decode(): value.decode() for name, value in start["headers"]}
    return web.Response(status=start["status"], headers=given, body=b"".join(each.get("body", b"") for each in pieces))


def in_mcp_form(tools: Tools) -> list[Json]:
    functions = (tool["function"] for tool in tools)
    return [{"name": f["name"], "description": f["description"], "input_schema": f["parameters"]} for f in functions]


def _server(tools: Tools, call: CallTool) -> Any:
    from mcp import MCPError, types
    from mcp.server.lowlevel import Server

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[types.Tool(**tool) for tool in in_mcp_form(tools)])

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            text, meta = await call(params.name, params.arguments)
        except Refused as refused:  # an error of the protocol, so that no client takes it for an observation
            raise MCPError(types.INTERNAL_ERROR, str(refused)) from None
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)], _meta=meta)

    return Server("turngym", on_list_tools=list_tools, on_call_tool=call_tool)
