"""A request to a backend's URL: the call that it makes, and how its body becomes the graph's input."""

import asyncio
import zlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from msgspec import Struct

from ppl import limits
from ppl.errors import PplError
from ppl.runtime.budget import SMALL, Budget
from ppl.runtime.engine.stage import LARGE
from ppl.runtime.exchange import Message, Receive, Send
from ppl.runtime.gateway.call import Call
from ppl.runtime.gateway.jobs import Jobs
from ppl.runtime.gateway.router import Router
from ppl.typelang.types import BYTES, Type

BODY_LIMIT = limits.CALL_BODY.value
# A body up to this size passes no limit.
_UNCOUNTED = min(SMALL, BODY_LIMIT)
# What clients send when they know nothing of the content. The last is curl's default.
_UNSTATED = (b"", b"application/octet-stream", b"application/x-www-form-urlencoded")
_T = TypeVar("_T")
# zlib's `wbits` for each encoding.
_FORMATS = {b"gzip": 31, b"x-gzip": 31, b"deflate": 15}
_SLICE, _PIECE = 2**16, 2**20
# A gzip file may be several joined together. Each costs time, even if it holds nothing.
_MOST_MEMBERS = 10_000


class Request(Struct, eq=False):
    scope: Message
    # What follows the backend's URL and a slash.
    path: str
    headers: dict[bytes, bytes]
    receive: Receive
    send: Send
    id: str
    # To the deployment that was drawn for this request.
    call: Call
    # Makes a call to whatever the URL leads to at that moment.
    route: Callable[[], Call]
    router: Router
    jobs: Jobs
    budget: Budget
    held: int = 0
    # The start of `scope["path"]` that led to it, such as /e/KEY, or "" at a site.
    prefix: str = ""
    # It came by a host of the backend's or the application's own, and not by the gateway's shared one.
    is_at_site: bool = False

    def new_call(self) -> Call:
        """For a protocol that makes several calls in one request."""
        call = self.route()
        call.id, call.headers = self.id, self.headers
        return call

    def renew_call(self) -> None:
        """Call this after a wait, during which the key may have ended or the backend been redeployed."""
        if not self.router.is_current(self.call):
            self.call = self.new_call()

    def hold(self, size: int) -> None:
        """Counts this many bytes against the process's budget until the request ends."""
        self.held = self.budget.resize(self.held, size)

    async def input(self) -> tuple[bytes, bool]:
        """The graph's input, from JSON, a form or a file, and whether it is JSON and not raw bytes."""
        content_type, body = self.headers.get(b"content-type", b"").lower(), await self._body()
        is_form = content_type.startswith(b"multipart/form-data")
        if b"json" in content_type and not is_form:
            return body, True
        boundary = self.call.deployment.boundary
        if boundary.takes_nothing:
            return b"", True
        may_be_file = boundary.input_type == BYTES and (
            content_type not in _UNSTATED or b"content-disposition" in self.headers
        )
        if not (is_form or may_be_file or content_type.startswith(b"text/")):
            return body, False
        read = await asyncio.to_thread(
            _read_body, body, self.headers, boundary.input_type, boundary.validates
        )
        self.renew_call()
        return read

    async def read(self, parse: Callable[[bytes], _T]) -> _T:
        """For a protocol that wraps the input in a format of its own."""
        read = await in_thread_if_large(parse, await self._body())
        self.renew_call()
        return read

    async def _body(self) -> bytes:
        """The whole body, decompressed."""
        pieces, size, is_whole = [], 0, False
        if (length := int(self.headers.get(b"content-length", 0))) > _UNCOUNTED:
            # A body that cannot fit is refused unread. Memory is reserved only as its bytes arrive, since a
            # client can state any Content-Length and then send nothing.
            limits.CALL_BODY.check(length, "The body")
            self.budget.require_room(length)
        while not is_whole:
            if (message := await self.receive())["type"] != "http.request":
                raise PplError("usage", "The request's body ended early.")
            pieces.append(message["body"])
            size, is_whole = size + len(message["body"]), not message["more_body"]
            if size > _UNCOUNTED:
                limits.CALL_BODY.check(size, "The body")
                self.hold(size)
        body = b"".join(pieces)
        del pieces, message
        if body and (encoding := self.headers.get(b"content-encoding")):
            body = await asyncio.to_thread(decompressed, body, encoding)
            self.hold(len(body))
        self.renew_call()
        return body


async def in_thread_if_large(convert: Callable[[bytes], _T], content: bytes) -> _T:
    return await asyncio.to_thread(convert, content) if len(content) > LARGE else convert(content)


def _read_body(body: bytes, headers: dict[bytes, bytes], type_: Type, validates: bool) -> tuple[bytes, bool]:
    from ppl.runtime.gateway.forms import read_body

    return read_body(body, headers, type_, validates)


def decompressed(body: bytes, encoding: bytes) -> bytes:
    """Undoes a Content-Encoding, within the limit on a body's size. Call this in a thread."""
    if (name := encoding.strip().lower()) in (b"", b"identity"):
        return body
    if name not in _FORMATS:
        raise PplError(
            "usage",
            f"The body's Content-Encoding, {name[:40].decode('latin-1')!r}, cannot be read.",
            suggestion="Send the body as it is, or with `Content-Encoding: gzip`.",
        )
    try:
        # The first pass keeps nothing, so a small body that expands past the limit takes no memory.
        size = 0
        for piece in _pieces(body, _FORMATS[name]):
            limits.CALL_BODY.check(size := size + len(piece), "The decompressed body")
        return b"".join(_pieces(body, _FORMATS[name]))
    except zlib.error as error:
        raise PplError("invalid", f"The body is not valid {name.decode()}.", detail=str(error)) from None


def _pieces(body: bytes, wbits: int) -> Iterator[bytes]:
    view, position = memoryview(body), 0
    for _ in range(_MOST_MEMBERS):
        member = zlib.decompressobj(wbits)
        while not member.eof:
            given = view[position : position + _SLICE]
            piece = member.decompress(given, _PIECE)
            if not (given or piece or member.eof):
                raise zlib.error("It ends early.")
            position += len(given) - len(member.unused_data or member.unconsumed_tail)
            yield piece
        if position == len(body):
            return
    raise PplError("too_large", f"The body joins more than {_MOST_MEMBERS:,} compressed files.")
