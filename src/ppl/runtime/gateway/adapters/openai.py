"""OpenAI's API under `v1/`, for graphs whose types fit it. The backend is the one model."""

import asyncio
import struct
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from functools import partial
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Raw, Struct

from ppl import limits
from ppl.errors import PplError
from ppl.runtime.exchange import Send
from ppl.runtime.gateway.adapters import REFUSALS, adapts, name_of
from ppl.runtime.gateway.call import Call
from ppl.runtime.gateway.replies import JSON, headers_of, new_id, respond
from ppl.runtime.gateway.request import Request, in_thread_if_large
from ppl.runtime.gateway.streams import (
    EVENT_STREAM,
    Framing,
    Stream,
    as_array,
    as_text,
    event,
    gathered,
    whole_reply,
)
from ppl.typelang.catalogue import is_maybe, without_maybe
from ppl.typelang.types import DOUBLE, FLOAT, STRING, Enum, List, Map, Named, Record, Type, Union, Var

_STARTED = int(time.time())
_CHAT_NEEDS = (
    "chat/completions needs a graph that takes [{role: String, content: String}] or [Map<String>], or a "
    "record with that as `messages`, and that gives or streams String."
)
_FRAMING = Framing(EVENT_STREAM, event, error=lambda error: event(_error_body(error)), done=event(b"[DONE]"))
_NULL = Raw(b"null")
# OpenAI has renamed this setting, and clients send either name.
_SYNONYMS = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_EMBEDDINGS_NEEDS = "embeddings needs a graph from String to Embedding, or from [String] to [Embedding]."
_ARRAYS = [Named("Array", (number,)) for number in (FLOAT, DOUBLE)]
_VECTORS: list[Type] = [Named("Embedding"), List(FLOAT), List(DOUBLE), *_ARRAYS]
# OpenAI's own limit.
_MOST_TEXTS = 2048
# How many calls one request keeps open, when the graph takes a text at a time.
_AT_ONCE = 32
_MANUAL = "ppl docs get concepts/openai"
_T = TypeVar("_T")


@adapts("GET", "v1/*")
@adapts("POST", "v1/*")
async def models(request: Request) -> None:
    name = name_of(request.call)
    model = {"id": name, "object": "model", "created": _STARTED, "owned_by": "ppl"}
    replies: dict[str, Any] = {"v1/models": {"object": "list", "data": [model]}, f"v1/models/{name}": model}
    if request.path not in replies:
        message = f"This URL serves chat/completions, embeddings and models, and its one model is {name}."
        raise PplError("not_found", message, suggestion=_MANUAL)
    await respond(request.send, 200, JSON, msgspec.json.encode(replies[request.path]))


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


@adapts("POST", "v1/chat/completions")
async def complete(request: Request) -> None:
    request.call.admit()
    boundary = request.call.deployment.boundary
    if boundary.output_type != STRING or not _message_type(boundary.input_type):
        raise _does_not_fit(request.call, _CHAT_NEEDS)
    body, wants_stream = await request.read(partial(read_chat, type_=boundary.input_type))
    call = request.call
    if call.deployment.boundary.output_type != STRING:  # It was redeployed meanwhile.
        raise _does_not_fit(call, _CHAT_NEEDS)
    # Calls that continue one trace share its id, and clients tell their answers apart by this one.
    head = {"id": f"chatcmpl-{new_id()}", "created": int(time.time()), "model": name_of(call)}
    async with call.invoke(body, raw_in=False) as values:
        if wants_stream:
            async with aclosing(_chunks(head, values)) as chunks:
                await Stream(request.send, _FRAMING).finish_with(chunks)
            return
        message = {"role": "assistant", "content": Raw(as_text(await gathered(values))), "refusal": None}
    await respond(request.send, 200, JSON, _choice(head, "chat.completion", "stop", message=message))


async def _chunks(head: dict[str, Any], values: AsyncIterator[bytes]) -> AsyncGenerator[bytes]:
    chunk = partial(_choice, head, "chat.completion.chunk")
    # Only the first chunk names the role, since clients join whatever they get.
    role = {"role": "assistant"}
    async for value in values:
        yield chunk(None, delta={**role, "content": Raw(value)})
        role = {}
    yield chunk("stop", delta=role)


def _choice(head: dict[str, Any], kind: str, finish_reason: str | None, **content: Any) -> bytes:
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
    options, given = _decoded(body, _Options), _present(_decoded(body, dict[str, Raw]))
    _refuse_what_cannot_be_kept(options, type_.names if isinstance(type_, Record) else ())
    message_type = _message_type(type_)
    assert message_type
    if not (sent := _decoded(given.get("messages", b"[]"), list[dict[str, Raw]], "messages")):
        raise _invalid("messages", "messages must hold at least one message.")
    value: Any = [_message(_present(message), message_type) for message in sent]
    if isinstance(type_, Record):
        given = {_SYNONYMS[key]: given[key] for key in _SYNONYMS if key in given} | given
        value = _declared(given, type_) | {"messages": value}
    return msgspec.json.encode(value), bool(options.stream)


def _refuse_what_cannot_be_kept(options: _Options, declared: tuple[str, ...]) -> None:
    """Other settings that the graph does not declare are ignored, since clients send many by default."""
    if options.n not in (None, 1):
        raise _invalid("n", "n must be 1: a call gives one answer.")
    if options.tool_choice not in (None, "none", "auto"):
        raise _invalid("tool_choice", "This model answers in text, and cannot be made to call a tool.")
    if (
        options.response_format
        and options.response_format.type != "text"
        and "response_format" not in declared
    ):
        raise _invalid("response_format", "This model has no response_format setting.")


def _message(message: dict[str, Raw], type_: Record | Map) -> dict[str, Any]:
    content = _decoded(message.get("content", _NULL), _CONTENT, "messages") or ""
    if isinstance(content, list):
        if any(part.type != "text" for part in content):
            raise _invalid("messages", "This model takes only text in a message's content.")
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
            takes_list = isinstance(without_maybe(field), List)
            # `stop` may be one text or a list of them.
            value[name] = [item] if takes_list and _is_text(item) else item
        elif is_maybe(field) and name not in type_.optional:
            value[name] = None
    return value


class _Asked(Struct):
    input: Raw
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None


@adapts("POST", "v1/embeddings")
async def embed(request: Request) -> None:
    request.call.admit()
    _takes_list(request.call)
    asked, texts = await request.read(read_embeddings)
    call = request.call
    if _takes_list(call):
        vectors = await whole_reply(call, msgspec.json.encode(texts), raw_in=False)
    else:
        vectors = await _one_at_a_time(request.new_call, texts)
    reply = await in_thread_if_large(
        lambda content: _embeddings(content, asked, len(texts), name_of(call)), vectors
    )
    await respond(request.send, 200, JSON, reply)


def _takes_list(call: Call) -> bool:
    """Raises if the graph fits neither way."""
    takes, gives = call.deployment.boundary.input_type, call.deployment.boundary.output_type
    whole = List(gives) if call.is_stream else gives
    if takes == STRING and whole in _VECTORS:
        return False
    if takes == List(STRING) and whole in [*map(List, _VECTORS), *_ARRAYS]:
        return True
    raise _does_not_fit(call, _EMBEDDINGS_NEEDS)


def read_embeddings(body: bytes) -> tuple[_Asked, list[str]]:
    asked = _decoded(body, _Asked)
    try:
        given = msgspec.json.decode(asked.input, type=str | list[str])
    except ValueError:
        message = "input must be a text or a list of texts. Token ids mean nothing to this model."
        raise _invalid("input", message) from None
    texts = [given] if isinstance(given, str) else given
    if not 1 <= len(texts) <= _MOST_TEXTS:
        raise _invalid("input", f"input must hold from 1 to {_MOST_TEXTS:,} texts.")
    return asked, texts


async def _one_at_a_time(new_call: Callable[[], Call], texts: list[str]) -> bytes:
    vectors, waiting, size = [b""] * len(texts), enumerate(texts), 0

    async def work() -> None:
        nonlocal size
        for index, text in waiting:
            vectors[index] = await whole_reply(new_call(), msgspec.json.encode(text), raw_in=False)
            limits.CALL_BODY.check(size := size + len(vectors[index]), "The list of vectors")

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(min(_AT_ONCE, len(texts))):
                group.create_task(work())
    except* PplError as failures:
        raise failures.exceptions[0] from None
    return as_array(vectors)


def _embeddings(content: bytes, asked: _Asked, count: int, model: str) -> bytes:
    try:
        vectors = msgspec.json.decode(content, type=list[list[float]])
        written: list[Any] = vectors
        if asked.encoding_format == "base64":
            written = [struct.pack(f"<{len(vector)}f", *vector) for vector in vectors]
    except (ValueError, OverflowError) as error:
        raise PplError("component_error", "The graph gave no vectors of floats.", detail=str(error)) from None
    if len(vectors) != count:
        raise PplError("component_error", f"The graph gave {len(vectors)} vectors for {count} texts.")
    if asked.dimensions not in (None, len(vectors[0])):
        raise _invalid(
            "dimensions", f"This model gives {len(vectors[0])} dimensions, and cannot change that."
        )
    data = [{"object": "embedding", "index": index, "embedding": each} for index, each in enumerate(written)]
    # Clients require the key. Only the component knows its tokens.
    usage = {"prompt_tokens": 0, "total_tokens": 0}
    return msgspec.json.encode({"object": "list", "data": data, "model": model, "usage": usage})


def _decoded(content: bytes | msgspec.Raw, kind: type[_T], param: str = "") -> _T:
    try:
        return msgspec.json.decode(content, type=kind)
    except (ValueError, RecursionError) as error:
        raise _invalid(param, f"{param or 'The body'} is not valid: {error}.") from None


def _invalid(param: str, message: str) -> PplError:
    return PplError("invalid", message, fields={param: message} if param else None, suggestion=_MANUAL)


def _does_not_fit(call: Call, needs: str) -> PplError:
    boundary = call.deployment.boundary
    gives = "streams" if call.is_stream else "gives"
    message = f"{name_of(call)} takes {boundary.input_type} and {gives} {boundary.output_type}."
    return PplError("type_mismatch", message, detail=needs, suggestion=_MANUAL)


def _error_body(error: PplError) -> bytes:
    kind = "rate_limit_error" if error.status_code == 429 else "invalid_request_error"
    body: dict[str, Any] = {
        "message": " ".join(filter(None, [error.message, error.detail])),
        "type": "server_error" if error.status_code >= 500 else kind,
        "param": next(iter(error.fields), None),
        "code": error.code,
        "trace_id": error.trace_id,
    }
    return msgspec.json.encode({"error": body})


async def _refuse(send: Send, error: PplError) -> None:
    # OpenAI's clients repeat a call that got any 5xx, unless told not to. These calls have already run.
    once = [(b"x-should-retry", b"false")] if error.status_code in (500, 504) else []
    status = 400 if error.status_code == 422 else error.status_code
    await respond(send, status, JSON, _error_body(error), [*headers_of(error), *once])


REFUSALS["v1"] = _refuse
