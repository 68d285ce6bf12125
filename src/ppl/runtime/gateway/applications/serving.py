"""Answers a GET or HEAD below an application's URL."""

import asyncio
from typing import Any, cast
from urllib.parse import quote

from starlette.datastructures import Headers
from starlette.responses import FileResponse, HTMLResponse, RedirectResponse, Response
from starlette.staticfiles import NotModifiedResponse, StaticFiles

from ppl.build.node import NodeState
from ppl.errors import PplError
from ppl.runtime.gateway.applications import rooted
from ppl.runtime.gateway.applications.finding import INDEX, find, media_type
from ppl.runtime.gateway.asgi import Message, Receive, Send
from ppl.runtime.routes import ApplicationRoute


async def serve_file(
    node: NodeState,
    application: ApplicationRoute,
    path: str | None,
    scope: Message,
    receive: Receive,
    send: Send,
) -> None:
    """`path` is what follows the slash after the key, and None if there is no such slash."""
    response = await asyncio.to_thread(_response, node, application, path, scope)
    await response(scope, receive, cast(Any, send))


def _response(node: NodeState, application: ApplicationRoute, path: str | None, scope: Message) -> Response:
    asked = Headers(scope=scope)
    found = find(node, application, path or "", wants_page="text/html" in asked.get("accept", ""))
    if found is None:
        raise PplError("not_found", "The application has no such file.")
    is_rooted = rooted.is_rooted(node.source(application.digest) / INDEX)
    headers = {
        # The page's URL holds its key, which must not travel to another site.
        "referrer-policy": "same-origin" if is_rooted else "no-referrer",
        "x-content-type-options": "nosniff",
        "cache-control": "no-cache",
        "vary": "accept",
    }
    if path is None or found.file.is_dir():
        # Relative links need the final slash. The redirect is relative too, to work behind any proxy.
        last, query = quote(scope["path"].rpartition("/")[2]), scope["query_string"].decode("latin-1")
        return RedirectResponse(f"./{last}/?{query}" if query else f"./{last}/", 308, headers)
    kind = media_type(found.file.name)
    if is_rooted and kind == "text/html":
        return HTMLResponse(rooted.rebased(found.file, path.count("/")), found.status, headers)
    response = FileResponse(found.file, found.status, headers | {"etag": f'"{found.digest[:32]}"'}, kind)
    if found.status == 200 and StaticFiles().is_not_modified(response.headers, asked):
        return NotModifiedResponse(response.headers)
    return response
