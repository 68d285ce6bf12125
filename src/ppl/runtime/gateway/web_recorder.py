"""Records a web app's request as the value that replays it, and keeps credentials out of the recording."""

import re
import time
from typing import TYPE_CHECKING, Any

import msgspec

from ppl.runtime.gateway.recorder import Recorder
from ppl.runtime.recordings import RecordedCall
from ppl.worker.web.messages import Headers
from ppl.worker.web.values import HOST, reply_value

if TYPE_CHECKING:
    from ppl.runtime.gateway.request import Request

_KEPT_HEADERS = (b"accept", b"accept-language", b"content-type", b"range")
# The other headers of a reply are mostly dates, lengths and ids.
_COMPARED_HEADERS = ["content-type", "location"]
# The JSON that this adds to a recorded request. No caller sent it, so a replay's report leaves it out.
COMPARED_HEADERS_FIELD = b',"reply_headers":' + msgspec.json.encode(_COMPARED_HEADERS)
_READING_METHODS = ("GET", "HEAD", "OPTIONS")
_CREDENTIAL_HEADER = re.compile(rb"auth|cookie|key|token|secret|session|signature|password|jwt")
# The name of a field in JSON, a form or a query, in lower case. It passes over max_tokens.
_CREDENTIAL_FIELD = re.compile(
    rb"""(?:passw(?:or)?d\w{0,20}|secret|token|(?:api|secret)[_-]?key|signature)["'=]"""
)
# A body or a reply past this is not kept, so an upload or a download is never held in memory.
_LARGEST = 2**18


class OpenRequest:
    """One that may hold a credential, or is too large, is kept as its method and path alone.

    A replay then counts it as unjudged, where leaving it out would make the rest look like all the traffic.
    """

    def __init__(self, recorder: Recorder, request: "Request", scheme: bytes, path: bytes) -> None:
        self._recorder, self._request, self._scheme, self._path = recorder, request, scheme, path
        self._body, self._reply = bytearray(), bytearray()
        self._status, self._headers = 0, Headers()
        self._has_whole_body = False
        names = b" ".join(name for name, _ in request.scope["headers"])
        self._is_kept = not _CREDENTIAL_HEADER.search(names)

    def add_to_body(self, piece: bytes, has_more: bool) -> None:
        self._has_whole_body = not has_more
        self._add(self._body, piece)

    def begin_reply(self, status: int, headers: Headers) -> None:
        self._status, self._headers = status, headers
        # A compressed reply cannot be searched for credentials.
        self._is_kept &= not any(name in (b"set-cookie", b"content-encoding") for name, _ in headers)

    def add_to_reply(self, piece: bytes) -> None:
        self._add(self._reply, piece)

    def end(self, is_complete: bool) -> None:
        """A stream that was left may have no end, so it is not recorded."""
        if not is_complete:
            return
        scope, answer = self._request.scope, None
        call: dict[str, Any] = {"path": self._path.decode(), "method": scope["method"]}
        headers = [(name, self._without_address(value)) for name, value in self._headers]
        reply = b"" if scope["method"] == "HEAD" else self._without_address(bytes(self._reply))
        texts = [scope["query_string"], self._body, reply, dict(headers).get(b"location", b"")]
        is_readable = self._has_whole_body and b"content-encoding" not in self._request.headers
        if self._is_kept and is_readable and not self._has_credential(b" ".join(texts).lower()):
            call |= self._details()
            answer = msgspec.json.encode(reply_value(self._status, headers, reply, _COMPARED_HEADERS))
        body = msgspec.json.encode(call | {"reply_headers": _COMPARED_HEADERS})
        may_write = scope["method"] not in _READING_METHODS
        self._recorder.add(RecordedCall(time.time(), body, False, True, answer, may_write=may_write))

    def _has_credential(self, text: bytes) -> bool:
        """The key counts as one, and so does a site's name, as in ?next=%2Fe%2FKEY."""
        request = self._request
        site = request.headers.get(b"host", b"").partition(b":")[0] if request.is_at_site else b""
        own = [each.lower() for each in (site, *request.prefix.encode().split(b"/")[2:3]) if len(each) > 8]
        return bool(_CREDENTIAL_FIELD.search(text)) or any(each in text for each in own)

    def _details(self) -> dict[str, Any]:
        sent, query = self._request.headers, self._request.scope["query_string"]
        headers = {name.decode(): sent[name].decode("latin-1") for name in _KEPT_HEADERS if name in sent}
        details = {"path": (self._path + (query and b"?" + query)).decode("latin-1"), "headers": headers}
        if not self._body:
            return details
        try:
            # As a value where it can be, so that a person can read it in the replay's report.
            is_json = "json" in headers.get("content-type", "")
            value = msgspec.json.decode(self._body) if is_json else self._body.decode()
        except (ValueError, RecursionError):
            value = None
        is_value = value is not None and "content-type" in headers
        return details | ({"body": value} if is_value else {"file": bytes(self._body)})

    def _add(self, kept: bytearray, piece: bytes) -> None:
        self._is_kept &= len(kept) + len(piece) <= min(_LARGEST, self._recorder.most_in_one)
        if self._is_kept:
            kept += piece

    def _without_address(self, text: bytes) -> bytes:
        """Links name the key or the site's secret host. In a replay the app stands at http://localhost."""
        request = self._request
        host = request.headers.get(b"host", HOST)
        prefix = (request.scope.get("root_path", "") + request.prefix).encode()
        text = text.replace(b"%b://%b%b" % (self._scheme, host, prefix), b"http://" + HOST)
        # The bare prefix /e holds no key, and is too short to search for.
        return (text.replace(prefix, b"") if len(prefix) > 2 else text).replace(host or HOST, HOST)
