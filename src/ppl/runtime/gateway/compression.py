"""Undoes a request's Content-Encoding, within the limit on a body's size."""

import zlib
from collections.abc import Iterator

from ppl import limits
from ppl.errors import PplError

# zlib's `wbits` for each encoding.
_FORMATS = {b"gzip": 31, b"x-gzip": 31, b"deflate": 15}
_SLICE, _PIECE = 2**16, 2**20
# A gzip file may be several joined together. Each costs time, even if it holds nothing.
_MOST_MEMBERS = 10_000


def decompressed(body: bytes, encoding: bytes) -> bytes:
    """Call this in a thread."""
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
