"""What is particular to a web app on the server: the request of `backend call`, and its routes."""

from collections.abc import Iterator
from mimetypes import guess_type

import msgspec

from ppl.api import deployment as api
from ppl.api.proposal import Gain
from ppl.errors import PplError
from ppl.services.deployments.launch import Launch
from ppl.services.records.views import few_of

_NAMED_ROUTES = 30


class _Reply(msgspec.Struct):
    status: int


def request_value(request: api.Call, body: bytes) -> bytes:
    """The input that --path and its flags stand for. As in curl, one with a body is a POST by default."""
    headers = {}
    for header in request.header:
        name, colon, value = header.partition(":")
        if not (colon and name.strip()):
            raise PplError("usage", "A header is written 'NAME: VALUE'.", fields={"--header": "has no colon"})
        headers[name.strip().lower()] = value.strip()
    content: dict[str, object] = {} if body == b"null" else {"body": msgspec.Raw(body)}
    if request.upload:
        content = {"file": body}
        headers.setdefault("content-type", guess_type(request.filename)[0] or "application/octet-stream")
    method = request.method or ("POST" if content else "GET")
    return msgspec.json.encode({"path": request.path or "/", "method": method, "headers": headers, **content})


def status_in(output: msgspec.Raw) -> int:
    return msgspec.json.decode(output, type=_Reply).status


def route_gains(endpoint: str, old: Launch | None, new: Launch) -> Iterator[Gain]:
    """Routes that come, and those that go. The list is the app's own word, read when it was published."""
    if not new.is_web_app:
        return
    before, after = _routes(old), _routes(new)
    if after is None:
        yield Gain(kind="access", text=f"{endpoint} is a web app whose routes could not be listed.")
        return
    if added := [route for route in after if route not in (before or ())]:
        yield Gain(kind="access", text=f"{endpoint} gains the routes {few_of(added, _NAMED_ROUTES)}.")
    if gone := [route for route in before or () if route not in after]:
        text = f"{endpoint} loses the routes {few_of(gone, _NAMED_ROUTES)}, which can break callers."
        yield Gain(kind="type", text=text)


def _routes(launch: Launch | None) -> list[str] | None:
    return next(iter(launch.contents.values())).manifest.routes if launch and launch.is_web_app else None
