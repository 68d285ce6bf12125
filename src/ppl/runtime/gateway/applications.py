"""An application's static files."""

import asyncio
import mimetypes
from pathlib import Path
from urllib.parse import quote

from ppl.build.node import NodeState
from ppl.errors import PplError
from ppl.runtime.gateway.asgi import Send, respond
from ppl.runtime.routes import ApplicationRoute

_CHUNK = 2**18
_HEADERS = [
    # The page's URL holds its key, which must not travel with a link or an image request.
    (b"referrer-policy", b"no-referrer"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-cache"),
]


async def serve_file(
    node: NodeState, application: ApplicationRoute, path: str | None, headers: dict[bytes, bytes], send: Send
) -> None:
    """`path` is what follows the slash after the key, and None if there is no such slash."""
    file = await asyncio.to_thread(_find, node, application.digest, path or "")
    if path is None or file.is_dir():
        # Relative links need the final slash. The redirect is relative too, to work behind any proxy.
        last = application.key if path is None else path.rpartition("/")[2]
        await respond(send, 308, b"text/plain", b"", [(b"location", f"./{quote(last)}/".encode()), *_HEADERS])
        return
    tag = f'"{application.digest[:32]}"'.encode()
    media_type = mimetypes.guess_type(file.name)[0] or "application/octet-stream"
    charset = "; charset=utf-8" if media_type.startswith("text/") else ""
    reply = [(b"content-type", (media_type + charset).encode()), (b"etag", tag), *_HEADERS]
    if headers.get(b"if-none-match") == tag:
        await send({"type": "http.response.start", "status": 304, "headers": reply})
    else:
        reply.append((b"content-length", b"%d" % file.stat().st_size))
        await send({"type": "http.response.start", "status": 200, "headers": reply})
        with file.open("rb") as stream:
            while chunk := stream.read(_CHUNK):
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
    await send({"type": "http.response.body"})


def _find(node: NodeState, digest: str, path: str) -> Path:
    root = node.source(digest).resolve()
    try:
        found = (root / (path + "index.html" if not path or path.endswith("/") else path)).resolve(
            strict=True
        )
        if found.is_relative_to(root):
            return found
    except (OSError, ValueError):
        pass
    raise PplError("not_found", "The application has no such file.")
