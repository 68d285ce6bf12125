"""`chat/completions`, for a graph from messages to text."""

import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from functools import partial
from typing import Any

import msgspec
from msgspec import Raw, Struct

from ppl.runtime.gateway.adapters import Request, name_of
from ppl.runtime.gateway.adapters.openai.shapes import decoded, does_not_fit, error_body, invalid
from ppl.runtime.gateway.asgi import JSON, respond
from ppl.runtime.gateway.call_ids import new_id
from ppl.runtime.gateway.streams import EVENT_STREAM, Framing, Stream, as_text, event, gathered
from ppl.typelang.catalogue import is_maybe
from ppl.typelang.types import STRING, Enum, List, Map, Record, Type, Union, Var

_NEEDS = (
    "chat/completions needs a graph that takes [{role: String, content: String}] or [Map<String>], or a "
    "record with that as `messages`, and that gives or streams String."
)
_FRAMING = Framing(EVENT_STREAM, event, error=lambda error: event(error_body(error)), done=event(b"[DONE]"))
_NULL = Raw(b"null")
# OpenAI has renamed this setting, and clients send either name.
_SYNONYMS = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}


class _Format(Struct):
    type: str = "text"


class _Options(Struct):
    """The keys that decide what shape the answer must have."""

    stream: bool | None = None
    n: int | None = None
    tool_choice: str | dict[str, Raw] | None = None
    response_format: _Format | None = None


class _Part(Struct):
    type: str
    text: str = ""


_CONTENT: Any = str | list[_Part] | None


async def complete(request: Request) -> None:
    call = request.call
    call.admit()
    boundary = call.deployment.boundary
    if boundary.output_type != STRING or not _message_type(boundary.input_type):
        raise does_not_fit(call, _NEEDS)
    body, wants_stream = await request.read(partial(read_chat, type_=boundary.input_type))
    call = request.call
    if call.deployment.boundary.output_type != STRING:  # It was redeployed meanwhile.
        raise does_not_fit(call, _NEEDS)
    # Calls that continue one trace share its id, and clients tell their answers apart by this one.
    head = {"id": f"chatcmpl-{new_id()}", "created": int(time.time()), "model": name_of(call)}
    async with call.invoke(body, raw_in=False) as values:
        if wants_stream:
            async with aclosing(_chunks(head, values)) as chunks:
                await Stream(request.send, _FRAMING).finish_with(chunks)
            return
        message = {"role": "assistant", "content": Raw(as_text(await gathered(values))), "refusal": None}
    await respond(request.send, 200, JSON, _reply(head, "chat.completion", "stop", message=message))


async def _chunks(head: dict[str, Any], values: AsyncIterator[bytes]) -> AsyncGenerator[bytes]:
    chunk = partial(_reply, head, "chat.completion.chunk")
    # Only the first chunk names the role, since clients join whatever they get.
    role = {"role": "assistant"}
    async for value in values:
        yield chunk(None, delta={**role, "content": Raw(value)})
        role = {}
    yield chunk("stop", delta=role)


def _reply(head: dict[str, Any], kind: str, finish_reason: str | None, **content: Any) -> bytes:
    choice = {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}
    return msgspec.json.encode({**head, "object": kind, "choices": [choice]})


def _message_type(input_type: Type) -> Record | Map | None:
    """None if the graph takes no list of messages."""
    messages = dict(input_type.fields).get("messages") if isinstance(input_type, Record) else input_type
    match messages:
        case List(Record() as message) if {"role", "content"} <= set(message.names):
            return message
        case List(Map(item) as message) if isinstance(item, Var) or _holds_text(item):
            return message
        case List(Var() as anything):
            return Map(anything)
    return None


def read_chat(body: bytes, type_: Type) -> tuple[bytes, bool]:
    """The graph's input, and whether the caller wants a stream."""
    options, given = decoded(body, _Options), _present(decoded(body, dict[str, Raw]))
    _refuse_what_cannot_be_kept(options, type_.names if isinstance(type_, Record) else ())
    message_type = _message_type(type_)
    assert message_type
    if not (sent := decoded(given.get("messages", b"[]"), list[dict[str, Raw]], "messages")):
        raise invalid("messages", "messages must hold at least one message.")
    value: Any = [_message(_present(message), message_type) for message in sent]
    if isinstance(type_, Record):
        given = {_SYNONYMS[key]: given[key] for key in _SYNONYMS if key in given} | given
        value = _declared(given, type_) | {"messages": value}
    return msgspec.json.encode(value), bool(options.stream)


def _refuse_what_cannot_be_kept(options: _Options, declared: tuple[str, ...]) -> None:
    """Other settings that the graph does not declare are ignored, since clients send many by default."""
    if options.n not in (None, 1):
        raise invalid("n", "n must be 1: a call gives one answer.")
    if options.tool_choice not in (None, "none", "auto"):
        raise invalid("tool_choice", "This model answers in text, and cannot be made to call a tool.")
    if (
        options.response_format
        and options.response_format.type != "text"
        and "response_format" not in declared
    ):
        raise invalid("response_format", "This model has no response_format setting.")


def _message(message: dict[str, Raw], type_: Record | Map) -> dict[str, Any]:
    content = decoded(message.get("content", _NULL), _CONTENT, "messages") or ""
    if isinstance(content, list):
        if any(part.type != "text" for part in content):
            raise invalid("messages", "This model takes only text in a message's content.")
        content = "\n".join(part.text for part in content)
    if isinstance(type_, Record):
        value, roles = _declared(message, type_), dict(type_.fields)["role"]
    else:
        takes_any, roles = isinstance(type_.item, Var), type_.item
        value = {key: item for key, item in message.items() if takes_any or _is_text(item)}
    # Newer clients say developer where chat models expect system.
    if value.get("role") == Raw(b'"developer"') and not (
        isinstance(roles, Enum) and "developer" in roles.values
    ):
        value["role"] = "system"
    return value | {"content": content}


def _present(given: dict[str, Raw]) -> dict[str, Raw]:
    """To OpenAI, null means that a key is left out."""
    return {key: item for key, item in given.items() if item != _NULL}


def _holds_text(type_: Type) -> bool:
    is_choice = is_maybe(type_) or isinstance(type_, Union)
    return any(map(_holds_text, type_.parts)) if is_choice else type_ == STRING


def _is_text(item: Raw) -> bool:
    return bytes(item).startswith(b'"')


def _declared(given: dict[str, Raw], type_: Record) -> dict[str, Any]:
    """The keys that the type has."""
    value: dict[str, Any] = {}
    for name, field in type_.fields:
        if (item := given.get(name)) is not None:
            takes_list = isinstance(field.parts[0] if is_maybe(field) else field, List)
            # `stop` may be one text or a list of them.
            value[name] = [item] if takes_list and _is_text(item) else item
        elif is_maybe(field) and name not in type_.optional:
            value[name] = None
    return value
