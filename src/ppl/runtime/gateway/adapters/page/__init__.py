"""The page for trying a backend, which a browser gets when it opens the URL.

The page is the same for every backend. Its script reads `openapi.json` and puts what it finds into the
document as text, so nothing that a user wrote is ever parsed as HTML.
"""

import base64
import functools
import hashlib
from pathlib import Path

from ppl.errors import WrongMethod
from ppl.runtime.gateway.adapters import adapts
from ppl.runtime.gateway.replies import NOT_STORED, Headers, respond
from ppl.runtime.gateway.request import Request

_SCRIPTS = ("form.js", "errors.js", "output.js", "curl.js", "page.js")


@adapts("GET")
async def page(request: Request) -> None:
    if b"text/html" not in request.headers.get(b"accept", b""):
        raise WrongMethod("usage", "GET", ["POST"], "ppl docs get concepts/endpoints")
    await respond(request.send, 200, b"text/html; charset=utf-8", *_page())


@functools.cache
def _page() -> tuple[bytes, Headers]:
    style, script = _read("page.css"), b"".join(map(_read, _SCRIPTS))
    policy = (
        b"default-src 'none'; script-src %b; style-src %b; connect-src 'self'; "
        b"img-src data: blob:; media-src blob:; "
        b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ) % (_hash(script), _hash(style))
    return _read("page.html") % (style, script), [
        (b"content-security-policy", policy),
        # The page's URL holds the key.
        (b"referrer-policy", b"no-referrer"),
        (b"x-robots-tag", b"noindex, nofollow"),
        (b"x-content-type-options", b"nosniff"),
        NOT_STORED,
    ]


def _read(name: str) -> bytes:
    # A browser hashes a script with its line ends as \n, and `read_text` gives the same.
    return Path(__file__).with_name(name).read_text("utf-8").encode()


def _hash(content: bytes) -> bytes:
    return b"'sha256-%b'" % base64.b64encode(hashlib.sha256(content).digest())
