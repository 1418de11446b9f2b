"""OpenEnv's protocol: its WebSocket, its schemas, and its own kind of MCP session."""

import asyncio
import json
from contextlib import suppress
from typing import Any

from aiohttp import WSMsgType, web

from turngym.agents.host.sessions import Result, Session, Sessions
from turngym.agents.host.tools import HostedTools
from turngym.agents.pool.session import clean
from turngym.agents.proxy.apis.base import Json, Refused, get
from turngym.agents.proxy.mcp import in_mcp_form
from turngym.agents.proxy.server import BODY_BYTES, parse_body

CLOSE_SECONDS = 1.0  # for a client to agree that the socket is closed
RESET_KEYS = ("seed", "task", "episode_id")
SERVER_ERROR = -32000  # of JSON-RPC


def schemas(tools: HostedTools) -> Json:
    """Clients show the action's to their model, which has no other way to learn a ToolEnv's tools."""
    action = {"type": "string"}
    if tools.takes_answers:
        listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools.own)
        call = '{"name": ..., "arguments": {...}}'
        action["description"] = f"Write {call} to call one of these tools. Other text is your final answer.\n{listed}"
    counts = {"step_count": {"type": "integer"}, "reward": {"type": "number"}}
    flags = {name: {"type": "boolean"} for name in ("done", "success")}
    return {
        "action": _object("TextAction", {"action": action}),
        "observation": _object("TextObservation", {"text": {"type": "string"}}),
        "state": _object("State", {"episode_id": {"type": ["string", "null"]}} | counts | flags),
    }


async def serve_socket(request: web.Request, sessions: Sessions) -> web.WebSocketResponse:
    socket = web.WebSocketResponse(max_msg_size=BODY_BYTES, compress=False, timeout=CLOSE_SECONDS)
    await socket.prepare(request)
    with suppress(ConnectionError):
        try:
            name = request.query.get("session_id")
            session = sessions.find(name) if name else sessions.open()
        except Refused as refused:
            await socket.send_json(_error(refused))
        else:
            await _Connection(socket, session, sessions.tools, f"{request.scheme}://{request.host}").run()
    await socket.close()
    return socket


def is_session_call(body: Any) -> bool:
    """OpenEnv's MCP client has no handshake, and names its session in each call."""
    if not isinstance(body, dict):
        return False
    params = body.get("params")
    return str(body.get("method")).startswith("openenv/") or (isinstance(params, dict) and "session_id" in params)


async def serve_session_call(body: Json, sessions: Sessions) -> Json:
    try:
        reply = {"result": await _session_call(get(body, "method", str), get(body, "params", dict, {}), sessions)}
    except Refused as refused:
        reply = {"error": {"code": SERVER_ERROR, "message": str(refused)}}
    return {"jsonrpc": "2.0", "id": body.get("id")} | reply


async def _session_call(method: str, params: Json, sessions: Sessions) -> Json:
    if method == "openenv/session/create":
        return {"session_id": sessions.open().name}
    session = sessions.find(get(params, "session_id", str))
    if method == "openenv/session/close":
        await session.close()
        return {"session_id": session.name, "closed": True}
    if method == "tools/list":
        return {"tools": in_mcp_form(sessions.tools.schemas)}
    if method == "tools/call":
        return _tool_result(await session.call(get(params, "name", str), get(params, "arguments", dict, {})))
    raise Refused(f"There is no method {method[:100]!r}.")


class _Connection:
    """The session ends with its socket, and the socket with its session."""

    def __init__(self, socket: web.WebSocketResponse, session: Session, tools: HostedTools, url: str) -> None:
        self._socket, self._session, self._tools, self._url = socket, session, tools, url
        self._messages: asyncio.Queue[str | bytes] = asyncio.Queue(1)
        self._answering = asyncio.Lock()

    async def run(self) -> None:
        # Pings are answered only while something reads, and a client hangs up if a long step leaves them waiting.
        tasks = [asyncio.create_task(each) for each in (self._read(), self._answer(), self._session.closed.wait())]
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            async with self._answering:  # a cancelled step would run on in its thread, outside the cap
                await self._session.close()
            await asyncio.gather(*ended)  # a bug keeps its traceback
        finally:
            for task in tasks:
                task.cancel()

    async def _read(self) -> None:
        with suppress(ConnectionError):
            async for message in self._socket:
                if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                    await self._messages.put(message.data)

    async def _answer(self) -> None:
        with suppress(ConnectionError):
            while True:
                raw = await self._messages.get()
                try:
                    async with self._answering:
                        reply = await self._reply(parse_body(raw))
                except Refused as refused:
                    reply = _error(refused)
                if reply is None:
                    return
                await self._socket.send_json(reply)

    async def _reply(self, message: Any) -> Json | None:
        kind, data = get(message, "type", str), get(message, "data", dict, {})
        match kind:
            case "reset":
                return await self._reset(data)
            case "step":
                return await self._step(data)
            case "state":
                return {"type": "state", "data": self._state()}
            case "close":
                return None
        raise Refused(f"A message's type is reset, step, state or close, not {kind[:100]!r}.", code="UNKNOWN_TYPE")

    async def _reset(self, data: Json) -> Json:
        for key in data.keys() - RESET_KEYS:
            raise Refused(f"A reset takes seed and task, not {key[:100]!r}.")
        task = str(data["task"]) if type(data.get("task")) is int else get(data, "task", str, None)
        result = await self._session.reset(get(data, "seed", int, None), task)
        return _observation({"text": result.text}, result, mcp_url=f"{self._url}/episodes/{self._session.key}/mcp")

    async def _step(self, data: Json) -> Json:
        if data.get("type") == "list_tools":
            return _observation({"tools": in_mcp_form(self._tools.schemas)}, Result("", 0.0, None))
        if data.get("type") == "call_tool":
            name = get(data, "tool_name", str)
            result = await self._session.call(name, get(data, "arguments", dict, {}))
            return _observation({"tool_name": name, "result": _tool_result(result)}, result)
        if not isinstance(data.get("action"), str):
            raise Refused('The data of a step must be like {"action": "text"}.')
        result = await self._session.step(clean(data["action"]))
        return _observation({"text": result.text}, result)

    def _state(self) -> Json:
        session = self._session
        last = session.current()
        state = {"episode_id": session.key, "step_count": session.turns, "reward": session.total}
        return state | {"done": last.done, "success": last.metadata["success"]}


def _object(title: str, properties: Json) -> Json:
    return {"title": title, "type": "object", "properties": properties, "required": list(properties)}


def _observation(fields: Json, result: Result, **more: str) -> Json:
    data = {"observation": fields, "reward": result.reward, "done": result.done, "metadata": result.metadata | more}
    return {"type": "observation", "data": data}


def _tool_result(result: Result) -> Json:
    """OpenEnv's client returns `data`."""
    data = {"text": result.text, "reward": result.reward, "done": result.done} | result.metadata
    return {"content": [{"type": "text", "text": result.text}], "data": data}


def _error(refused: Refused) -> Json:
    return {"type": "error", "data": {"message": str(refused), "code": refused.code or "VALIDATION_ERROR"}}
