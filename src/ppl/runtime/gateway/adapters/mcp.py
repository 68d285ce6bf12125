"""The Model Context Protocol over streamable HTTP: the backend is one tool, and no session is kept.

Revisions up to 2025-11-25 open with `initialize`. From 2026-07-28 each request states its own revision.
The official SDK is not used, because it would more than double the gateway's memory.
"""

import base64
import re
from functools import partial
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType
from msgspec.structs import replace

from ppl import __version__
from ppl.errors import PplError
from ppl.json_lines import one_line
from ppl.runtime.exchange import Send
from ppl.runtime.gateway.adapters import REFUSALS, adapts, name_of, title_of
from ppl.runtime.gateway.call import Call
from ppl.runtime.gateway.cors import is_foreign
from ppl.runtime.gateway.files import is_text, media_type_of
from ppl.runtime.gateway.replies import JSON, headers_of, respond, respond_empty
from ppl.runtime.gateway.request import Request, in_thread_if_large
from ppl.runtime.gateway.streams import Reply, as_array, as_text, gathered
from ppl.typelang.catalogue import IMAGE, image_media_type, is_maybe, maybe
from ppl.typelang.json_schema import Schema, json_schema, stated
from ppl.typelang.notes import Notes
from ppl.typelang.scalars import File
from ppl.typelang.types import NULL, List, Record, Type, record
from ppl.typelang.values import ValueMismatch, from_json

_WITH_HANDSHAKE = ("2025-11-25", "2025-06-18", "2025-03-26")
_LATEST = "2026-07-28"
_META = "io.modelcontextprotocol/"
_PARSE_ERROR, _INVALID_REQUEST, _NO_SUCH_METHOD, _INVALID_PARAMS = -32700, -32600, -32601, -32602
_HEADER_MISMATCH, _UNSUPPORTED_REVISION = -32020, -32022
# MCP leaves -32000 to -32019 to implementations, and its SDKs use the first two.
_REFUSED = -32010
# What a function with no arguments takes.
_NO_ARGUMENTS = maybe(record({}))
# A redeploy may change the tool at any moment.
_UNCACHED = {"ttlMs": 0, "cacheScope": "private"}
_CAPABILITIES: dict[str, Any] = {"tools": {}}


class _Meta(Struct):
    revision: str = msgspec.field(default="", name=f"{_META}protocolVersion")
    capabilities: Raw = msgspec.field(default=Raw(), name=f"{_META}clientCapabilities")


class _Params(Struct):
    name: str = ""
    # Left unread, since the graph's boundary reads it.
    arguments: dict[str, Raw] | None = None
    revision: str = msgspec.field(default="", name="protocolVersion")
    meta: _Meta | None = msgspec.field(default=None, name="_meta")


class Message(Struct):
    jsonrpc: str
    # A notification has no id, and a client's answer has no method.
    id: int | str | UnsetType = UNSET
    method: str = ""
    params: _Params = msgspec.field(default_factory=_Params)


class Refusal(Exception):
    def __init__(self, status: int, code: int, message: str, **data: Any) -> None:
        self.status = status
        self.error = {"code": code, "message": message} | ({"data": data} if data else {})


@adapts("POST", "mcp")
async def mcp(request: Request) -> None:
    message_id: int | str | None = None
    # A tool may run for longer than a proxy waits. Its failure is a result, so the status is known early.
    reply = Reply(request.send, JSON)
    try:
        if is_foreign(request.headers, request.call.endpoint):
            raise Refusal(403, _INVALID_REQUEST, "This origin is not in the backend's cors list.")
        message = await request.read(read_message)
        if message.id is UNSET or not message.method:
            await respond_empty(request.send, 202)
            return
        message_id = message.id
        with reply.kept_alive():
            await reply.write(_response(message_id, result=await _answer(request, message)), is_last=True)
    except Refusal as refusal:
        await respond(request.send, refusal.status, JSON, _response(message_id, error=refusal.error))
    except PplError as error:
        if message_id is None:
            raise
        await _refuse(request.send, error.with_trace_id(request.id), message_id)


async def _refuse(send: Send, error: PplError, message_id: int | str | None = None) -> None:
    """For a failure outside the tool, such as a wrong key or one that is past its rate."""
    text = " ".join(filter(None, [error.message, error.detail]))
    body = _response(message_id, error={"code": _REFUSED, "message": text, "data": error.envelope()["error"]})
    await respond(send, error.status_code, JSON, body, headers_of(error))


REFUSALS["mcp"] = _refuse


def _response(message_id: int | str | None, **outcome: Any) -> bytes:
    return one_line(msgspec.json.encode({"jsonrpc": "2.0", "id": message_id, **outcome}))


def read_message(body: bytes) -> Message:
    try:
        message = msgspec.json.decode(body, type=Message)
    except msgspec.ValidationError as error:
        raise Refusal(400, _INVALID_REQUEST, f"The body is not one JSON-RPC message: {error}.") from None
    except (ValueError, RecursionError) as error:
        raise Refusal(400, _PARSE_ERROR, f"The body is not valid JSON: {error}.") from None
    if message.jsonrpc != "2.0":
        raise Refusal(400, _INVALID_REQUEST, 'jsonrpc must be "2.0".')
    return message


async def _answer(request: Request, message: Message) -> dict[str, Any]:
    is_latest, call = _is_latest(request.headers, message), request.call
    server = {"name": _tool_name(call), "title": title_of(call), "version": __version__}
    result: dict[str, Any]
    match message.method:
        case "initialize" if not is_latest:
            revision = (
                message.params.revision if message.params.revision in _WITH_HANDSHAKE else _WITH_HANDSHAKE[0]
            )
            result = {"protocolVersion": revision, "capabilities": _CAPABILITIES, "serverInfo": server}
        case "ping" if not is_latest:
            result = {}
        case "server/discover" if is_latest:
            result = {"supportedVersions": [_LATEST], "capabilities": _CAPABILITIES, **_UNCACHED}
        case "tools/list":
            result = {"tools": [_tool(call)], **(_UNCACHED if is_latest else {})}
        case "tools/call":
            call.admit()
            result = await _called(call, message.params)
        case _:
            raise Refusal(404 if is_latest else 200, _NO_SUCH_METHOD, "This server offers only one tool.")
    return (
        result | {"resultType": "complete", "_meta": {f"{_META}serverInfo": server}} if is_latest else result
    )


def _is_latest(headers: dict[bytes, bytes], message: Message) -> bool:
    """The latest revision repeats parts of the body in headers, for proxies. The two must agree."""
    revision = headers.get(b"mcp-protocol-version", b"").decode("latin-1")
    meta = message.params.meta or _Meta()
    if not meta.revision and (not revision or revision in _WITH_HANDSHAKE):
        return False
    if meta.revision and meta.revision != revision:
        raise Refusal(400, _HEADER_MISMATCH, "The MCP-Protocol-Version header does not match the body.")
    if revision != _LATEST:
        supported = [_LATEST, *_WITH_HANDSHAKE]
        raise Refusal(
            400,
            _UNSUPPORTED_REVISION,
            "Unsupported protocol version",
            supported=supported,
            requested=revision,
        )
    if not (meta.revision and meta.capabilities):
        raise Refusal(400, _INVALID_PARAMS, "params._meta needs the protocolVersion and clientCapabilities.")
    if headers.get(b"mcp-method") != message.method.encode():
        raise Refusal(400, _HEADER_MISMATCH, "The Mcp-Method header does not match the body.")
    name = message.params.name.encode()
    if message.method == "tools/call" and headers.get(b"mcp-name") not in (
        name,
        b"=?base64?%b?=" % base64.b64encode(name),
    ):
        raise Refusal(400, _HEADER_MISMATCH, "The Mcp-Name header does not match the body.")
    return True


def _tool_name(call: Call) -> str:
    """Models take only these characters in a tool's name."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", name_of(call)).strip("_")[:64] or "call"


def _tool(call: Call) -> dict[str, Any]:
    boundary = call.deployment.boundary
    tool = {
        "name": _tool_name(call),
        "title": title_of(call),
        "description": call.deployment.boundary.description
        or f"Takes {boundary.input_type}, and gives {_whole(call)}.",
        "inputSchema": _input_schema(boundary.input_type, boundary.input_notes),
    }
    # A picture is sent as a picture. Its base64 again, as structured content, would fill a model's context.
    return tool if boundary.output_type == IMAGE else tool | {"outputSchema": _output_schema(call)}


def _whole(call: Call) -> Type:
    type_ = call.deployment.boundary.output_type
    return List(type_) if call.is_stream else type_


def _input_schema(type_: Type, notes: Notes) -> Schema:
    """A tool takes an object, so any other value goes under the argument's name, or else `input`."""
    if type_ == _NO_ARGUMENTS:
        type_ = record({})
    elif not isinstance(type_, Record):
        name = notes.name or "input"
        type_ = record({name: type_}, optional=[name] if _may_be_omitted(type_, notes) else [])
        notes = Notes(parts=[replace(notes, name=name)])
    return json_schema(type_, notes, for_tool=True)


def _output_schema(call: Call) -> Schema:
    type_, notes = _whole(call), call.deployment.boundary.output_notes
    notes = Notes(parts=[notes]) if call.is_stream else notes
    if not isinstance(type_, Record):
        type_, notes = record({"output": type_}), Notes(parts=[replace(notes, name="output")])
    return json_schema(type_, notes, for_tool=True)


def _may_be_omitted(type_: Type, notes: Notes) -> bool:
    return type_ == NULL or is_maybe(type_) or "default" in stated(type_, notes)


async def _called(call: Call, params: _Params) -> dict[str, Any]:
    if params.name != _tool_name(call):
        raise Refusal(200, _INVALID_PARAMS, f"The only tool here is {_tool_name(call)}.")
    boundary = call.deployment.boundary
    try:
        async with call.invoke(
            _input(boundary.input_type, boundary.input_notes, params.arguments or {}),
            False,
            boundary.gives_raw,
        ) as replies:
            values = await gathered(replies)
    except PplError as error:
        # As a result, and not as an error of the protocol, so that the model sees it and can try again.
        text = "\n".join(
            filter(None, [error.message, error.detail, error.trace_id and f"trace_id: {error.trace_id}"])
        )
        return {"content": [{"type": "text", "text": text}], "isError": True}
    if boundary.output_type == IMAGE:
        pictures = [
            {"type": "image", "data": bytes(each), "mimeType": image_media_type(each)} for each in values
        ]
        return {"content": pictures}
    files = [_resource(each) for each in values if isinstance(each, File)]
    if boundary.gives_raw:
        values = [msgspec.json.encode(bytes(each)) for each in values]
    output = as_array(values) if call.is_stream else values[0]
    shown = Raw(as_text(values)) if is_text(boundary.output_type) else output.decode()
    if misfit := await in_thread_if_large(partial(_misfit, _whole(call)), output):
        text = f"The call ran, but its answer does not fit the output schema: {misfit}\n{output.decode()}"
        return {"content": [{"type": "text", "text": text}], "isError": True}
    return {
        "content": files or [{"type": "text", "text": shown}],
        "structuredContent": Raw(output) if isinstance(_whole(call), Record) else {"output": Raw(output)},
    }


def _misfit(type_: Type, output: bytes) -> str:
    """Pydantic may write what its type does not say, such as null for NaN, which a client would reject."""
    try:
        from_json(type_)(msgspec.json.decode(output))
    except ValueMismatch as mismatch:
        return str(mismatch)
    return ""


def _resource(file: File) -> dict[str, Any]:
    resource = {"uri": f"file:///{quote(file.name)}", "mimeType": media_type_of(file), "blob": bytes(file)}
    return {"type": "resource", "resource": resource}


def _input(type_: Type, notes: Notes, arguments: dict[str, Raw]) -> bytes:
    if isinstance(type_, Record):
        return msgspec.json.encode(arguments)
    if not arguments and _may_be_omitted(type_, notes):
        return msgspec.json.encode(stated(type_, notes).get("default"))
    name = notes.name or "input"
    if list(arguments) not in ([name], ["input"]):
        raise PplError("type_mismatch", f"The tool takes one argument, {name}, of type {type_}.")
    return bytes(*arguments.values())
