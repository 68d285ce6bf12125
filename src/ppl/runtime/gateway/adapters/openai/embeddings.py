"""`embeddings`, for a graph from a text to a vector, or from a list of texts to their vectors."""

import asyncio
import struct
from collections.abc import Callable
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from ppl import limits
from ppl.errors import PplError
from ppl.runtime.gateway.adapters import Request, in_thread_if_large, name_of
from ppl.runtime.gateway.adapters.openai.shapes import decoded, does_not_fit, invalid
from ppl.runtime.gateway.asgi import JSON, respond
from ppl.runtime.gateway.call import Call
from ppl.runtime.gateway.streams import as_array, whole_reply
from ppl.typelang.types import DOUBLE, FLOAT, STRING, List, Named, Type

_NEEDS = "embeddings needs a graph from String to Embedding, or from [String] to [Embedding]."
_ARRAYS = [Named("Array", (number,)) for number in (FLOAT, DOUBLE)]
_VECTORS: list[Type] = [Named("Embedding"), List(FLOAT), List(DOUBLE), *_ARRAYS]
# OpenAI's own limit.
_MOST_TEXTS = 2048
# How many calls one request keeps open, when the graph takes a text at a time.
_AT_ONCE = 32


class _Asked(Struct):
    input: Raw
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None


async def embed(request: Request) -> None:
    call = request.call
    call.admit()
    _takes_list(call)
    asked, texts = await request.read(read_embeddings)
    call = request.call
    if _takes_list(call):
        vectors = await whole_reply(call, msgspec.json.encode(texts), raw_in=False)
    else:
        vectors = await _one_at_a_time(request.new_call, texts)
    reply = await in_thread_if_large(
        lambda content: _reply(content, asked, len(texts), name_of(call)), vectors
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
    raise does_not_fit(call, _NEEDS)


def read_embeddings(body: bytes) -> tuple[_Asked, list[str]]:
    asked = decoded(body, _Asked)
    try:
        given = msgspec.json.decode(asked.input, type=str | list[str])
    except ValueError:
        message = "input must be a text or a list of texts. Token ids mean nothing to this model."
        raise invalid("input", message) from None
    texts = [given] if isinstance(given, str) else given
    if not 1 <= len(texts) <= _MOST_TEXTS:
        raise invalid("input", f"input must hold from 1 to {_MOST_TEXTS:,} texts.")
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


def _reply(content: bytes, asked: _Asked, count: int, model: str) -> bytes:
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
        raise invalid("dimensions", f"This model gives {len(vectors[0])} dimensions, and cannot change that.")
    data = [{"object": "embedding", "index": index, "embedding": each} for index, each in enumerate(written)]
    # Clients require the key. Only the component knows its tokens.
    usage = {"prompt_tokens": 0, "total_tokens": 0}
    return msgspec.json.encode({"object": "list", "data": data, "model": model, "usage": usage})
