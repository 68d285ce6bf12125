"""The gateway's readers of requests, as the fuzzer feeds them."""

import contextlib
import gzip
import json

import msgspec

from ppl.runtime.gateway.adapters.mcp import Refusal, read_message
from ppl.runtime.gateway.adapters.openai import read_chat, read_embeddings
from ppl.runtime.gateway.forms import read_body
from ppl.runtime.gateway.request import decompressed
from ppl.typelang.parse import parse_type

_FORM_TYPES = [
    parse_type(text)
    for text in (
        "String",
        "[Double]",
        "Map<Int64 | String>",
        '{a: Maybe<[Image]>, b?: Enum<"x", 1>, c: Point<Double>, d: Date}',
    )
]
_CHAT = parse_type(
    '{messages: [{role: Enum<"user", "system">, content: String, name?: String}], '
    "stop: Maybe<[String]>, max_tokens?: Int64}"
)
_PART = b'--b\r\nContent-Disposition: form-data; name="%b"\r\nContent-Type: a/b; charset=x\r\n\r\n%b\r\n'
_PARTS = [_PART % each for each in ((b"a", b"[1]"), (b"b", b"1"), (b"c", b'{"x":1}'), (b"d", b"2024-05-17"))]

FORMS = [
    bytes([type_]) + b"multipart/form-data; boundary=b\n" + b"".join(_PARTS[:count]) + b"--b--"
    for type_ in range(len(_FORM_TYPES))
    for count in (1, 4)
]
COMPRESSED = [gzip.compress(b"abc" * 99, mtime=0), gzip.compress(b"a", 0, mtime=0) * 2]
CHATS = [
    b'{"messages":[{"role":"developer","content":[{"type":"text","text":"a"}],"name":"n"},{"content":null}],'
    b'"stream":true,"n":1,"stop":".","max_completion_tokens":2,"response_format":{"type":"text"}}'
]
EMBEDDINGS = [b'{"input":["a","\\u00e9"],"encoding_format":"base64","dimensions":3}', b'{"input":[[1]]}']
MESSAGES = [
    b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","arguments":{"b":[1]},"_meta":{}}}'
]


def form(content: bytes) -> None:
    """The first byte chooses the type, and the rest of the first line is the Content-Type."""
    content_type, _, body = content[1:].partition(b"\n")
    type_ = _FORM_TYPES[sum(content[:1]) % len(_FORM_TYPES)]
    value, _ = read_body(body, {b"content-type": content_type}, type_, validates=False)
    if value is body:
        return  # It is no form, and the graph will check it.
    with contextlib.suppress(RecursionError):
        json.loads(value, parse_int=str)


def compressed(content: bytes) -> None:
    """Whatever is accepted must be what the standard library reads too."""
    assert decompressed(gzip.compress(content), b"gzip") == content
    assert decompressed(content, b"gzip") == gzip.decompress(content)


def chat(content: bytes) -> object:
    return read_chat(content, _CHAT)


def embeddings(content: bytes) -> object:
    return read_embeddings(content)


def mcp_message(content: bytes) -> None:
    try:
        msgspec.json.encode(read_message(content).params.arguments)
    except Refusal as refusal:
        msgspec.json.encode(refusal.error)
