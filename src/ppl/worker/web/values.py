"""A request and its reply as plain values, for `backend call`, tests, schedules and replays."""

from __future__ import annotations

import contextlib
import json
from base64 import b64encode
from typing import Any
from urllib.parse import quote

from ppl.typelang.scalars import native
from ppl.typelang.types import Var
from ppl.typelang.values import to_json

REQUEST_TYPE = (
    "{path: String, method?: String, headers?: Map<String>, body?: a, file?: Bytes, reply_headers?: [String]}"
)
REPLY_TYPE = "{status: Int64, headers: Map<String>, body: b}"
HOST = b"localhost"
_SAFE_IN_URL = "/?%:@!$&'()*+,;=[]"


def target_of(request: dict[str, Any]) -> tuple[bytes, bytes]:
    """The path and the query, escaped as a browser would."""
    path, _, query = quote(request["path"].partition("#")[0], _SAFE_IN_URL).encode().partition(b"?")
    return b"/" + path.removeprefix(b"/"), query


def content_of(request: dict[str, Any]) -> tuple[list[tuple[bytes, bytes]], bytes]:
    """The headers and the body. `body` is sent as JSON, unless it is text and a header names another type."""
    headers = {key.lower().encode(): value.encode() for key, value in (request.get("headers") or {}).items()}
    body, content = request.get("body"), bytes(request.get("file") or b"")
    if body is not None:
        is_json = b"json" in headers.setdefault(b"content-type", b"application/json")
        is_text = isinstance(body, str) and not is_json
        text = body if is_text else json.dumps(to_json(Var("t"))(body), default=native, separators=(",", ":"))
        content = text.encode()
    return list({b"host": HOST, **headers, b"content-length": b"%d" % len(content)}.items()), content


def reply_value(
    status: int, headers: list[tuple[bytes, bytes]], body: bytes, only: list[str] | None = None
) -> dict[str, Any]:
    """`only` names the headers to keep. A header that is repeated has its values joined."""
    joined: dict[str, str] = {}
    for name, value in headers:
        key, text = name.lower().decode("latin-1"), value.decode("latin-1")
        joined[key] = f"{joined[key]}, {text}" if key in joined else text
    kept = {key: text for key, text in joined.items() if only is None or key in only}
    return {"status": status, "headers": kept, "body": _body_value(body, joined.get("content-type", ""))}


def _body_value(body: bytes, content_type: str) -> Any:
    """JSON is parsed, other text is a string, and the rest is a data URL."""
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type.endswith(("/json", "+json")):
        with contextlib.suppress(ValueError, RecursionError):
            # NaN is not JSON, so it stays the text that it was.
            return json.loads(body, parse_constant=str)
    try:
        return body.decode()
    except UnicodeDecodeError:
        return f"data:{media_type or 'application/octet-stream'};base64,{b64encode(body).decode()}"
