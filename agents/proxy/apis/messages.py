"""Anthropic's Messages."""

import json
from collections.abc import Iterator

from turngym.agents.chat.messages import tool_call
from turngym.agents.proxy.apis.base import (
    Answer,
    ChatRequest,
    ContextFull,
    Events,
    Json,
    Refused,
    function_tool,
    get,
    only_functions,
    say,
    text_of,
    tool_choice,
)
from turngym.envs.tools import read_arguments

_ERRORS = {401: "authentication_error", 404: "not_found_error", 413: "request_too_large"}


def read(body: Json) -> ChatRequest:
    messages = [say("system", text)] if (text := text_of(body.get("system"))) else []
    for given in get(body, "messages", list):
        messages += _messages(given)
    tools = [function_tool(tool, "input_schema") for tool in only_functions(body, ("custom",))]
    limit, stop = get(body, "max_tokens", int, None), get(body, "stop_sequences", list, [])
    request = ChatRequest(messages, tools, limit, stop, *tool_choice(body))
    if schema := get(get(get(body, "output_config", dict, {}), "format", dict, {}), "schema", dict, None):
        request.ask_for(schema)
    return request


def write(answer: Answer, body: Json) -> Json:
    content: list[Json] = []
    if answer.reasoning:
        content.append({"type": "thinking", "thinking": answer.reasoning, "signature": "unsigned"})
    if answer.text or not answer.calls:
        content.append({"type": "text", "text": answer.text})
    for call in answer.calls:
        name, written = call["function"]["name"], call["function"]["arguments"]
        if (values := read_arguments(written, exact=False)) is None:
            values = {"INVALID_JSON": written}  # this API gives only objects, and an empty one may be a valid call
        content.append({"type": "tool_use", "id": call["id"], "name": name, "input": values})
    unfinished = "max_tokens" if answer.is_cut else "stop_sequence" if answer.stop else "end_turn"
    return {
        "id": f"msg_{answer.number}",
        "type": "message",
        "role": "assistant",
        "model": body.get("model", "policy"),
        "content": content,
        "stop_reason": "tool_use" if answer.calls else unfinished,
        "stop_sequence": answer.stop,
        "usage": {"input_tokens": answer.prompt_tokens, "output_tokens": answer.tokens},
    }


def stream(answer: Answer, body: Json) -> Events:
    for name, data in _events(write(answer, body)):
        yield name, {"type": name, **data}


def error(refused: Refused) -> Json:
    message = f"prompt is too long: {refused.counts}" if isinstance(refused, ContextFull) else str(refused)
    return {
        "type": "error",
        "error": {"type": _ERRORS.get(refused.status, "invalid_request_error"), "message": message},
    }


def _events(whole: Json) -> Iterator[tuple[str, Json]]:
    ending = {key: whole[key] for key in ("stop_reason", "stop_sequence")}
    begun: Json = whole | dict.fromkeys(ending) | {"content": [], "usage": whole["usage"] | {"output_tokens": 0}}
    yield "message_start", {"message": begun}
    for index, block in enumerate(whole["content"]):
        if block["type"] == "tool_use":
            empty = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        else:
            keys = [key for key in block if key != "type"]
            empty, deltas = block | dict.fromkeys(keys, ""), [{"type": f"{key}_delta", key: block[key]} for key in keys]
        yield "content_block_start", {"index": index, "content_block": empty}
        yield from (("content_block_delta", {"index": index, "delta": delta}) for delta in deltas)
        yield "content_block_stop", {"index": index}
    yield "message_delta", {"delta": ending, "usage": whole["usage"]}
    yield "message_stop", {}


def _messages(given: Json) -> list[Json]:
    """Each result in a user's message becomes a message of its own."""
    role, content = get(given, "role", str), given.get("content")
    if not isinstance(content, list):
        return [say(role, text_of(content))]
    results, parts, more = [], [], Json()
    for block in content:
        match get(block, "type", str):
            case "tool_result":
                results.append(say("tool", text_of(block.get("content")), tool_call_id=get(block, "tool_use_id", str)))
            case "tool_use":
                arguments = text_of(json.dumps(get(block, "input", dict, {}), ensure_ascii=False))
                call = tool_call(get(block, "name", str), arguments, get(block, "id", str))
                more.setdefault("tool_calls", []).append(call)
            case "thinking" | "redacted_thinking":
                more["reasoning_content"] = get(block, "thinking", str, "")
            case _:
                parts.append(block)
    return results if results and not parts else [*results, say(role, text_of(parts), **more)]
