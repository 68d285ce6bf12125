"""Serves an application's static files.

One that was built for the root of a host, as Vite builds by default, is "rooted". At a site it is served as
it is. Below /a/KEY/, its pages' links are made relative, and a script shows its router the path without the
prefix. Whatever else it asks of the host's root comes with a Referer, and is redirected (see `PublicApp`).
"""

import asyncio
import functools
import mimetypes
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, cast
from urllib.parse import quote

from starlette.datastructures import Headers
from starlette.responses import FileResponse, HTMLResponse, RedirectResponse, Response
from starlette.staticfiles import NotModifiedResponse, StaticFiles

from ppl.build.node import NodeState
from ppl.errors import PplError
from ppl.runtime.exchange import Message, Receive, Send
from ppl.runtime.routes import ApplicationRoute, SiteRoute

_INDEX = "index.html"
_DEEPEST = 16
# What an open tab may still load from an earlier release. A page or a document that was removed stays gone.
_ASSETS = ("text/javascript", "application/javascript", "text/css", "application/wasm", "font/", "image/")
_ROOTED_SCRIPT = re.compile(rb"""<script\b[^<>]*\bsrc=["']?/(?!/)""", re.IGNORECASE)
_ROOTED_LINK = re.compile(rb"""(\s(?:src|href)=["']?)/(?!/)""", re.IGNORECASE)
_FIRST_SCRIPT = re.compile(rb"(?=<script\b)", re.IGNORECASE)
_ROUTER_SCRIPT = Path(__file__).with_name("unprefixed.js")


async def serve_file(
    node: NodeState,
    application: ApplicationRoute,
    site: SiteRoute | None,
    path: str | None,
    scope: Message,
    receive: Receive,
    send: Send,
) -> None:
    """`path` is what follows the slash after the key, and None if there is no such slash."""
    response = await asyncio.to_thread(_response, node, application, site, path, scope)
    await response(scope, receive, cast(Any, send))


def _response(
    node: NodeState, application: ApplicationRoute, site: SiteRoute | None, path: str | None, scope: Message
) -> Response:
    asked = Headers(scope=scope)
    found = _find(node, application, path or "", wants_page="text/html" in asked.get("accept", ""))
    if found is None:
        raise PplError("not_found", "The application has no such file.")
    needs_rebasing = not site and _is_rooted(node.source(application.digest) / _INDEX)
    headers = {"x-content-type-options": "nosniff", "cache-control": "no-cache", "vary": "accept"}
    if not site or site.is_secret:
        # The page's URL is a secret, which must not travel to another site.
        headers["referrer-policy"] = "same-origin" if site or needs_rebasing else "no-referrer"
    if path is None or found.file.is_dir():
        # Relative links need the final slash. The redirect is relative too, to work behind any proxy.
        last, query = quote(scope["path"].rpartition("/")[2]), scope["query_string"].decode("latin-1")
        return RedirectResponse(f"./{last}/?{query}" if query else f"./{last}/", 308, headers)
    kind = _media_type(found.file.name)
    if needs_rebasing and kind == "text/html":
        # To a browser, %2F starts no folder. The three slashes are those of /a/KEY/.
        return HTMLResponse(_rebased(found.file, scope["raw_path"].count(b"/") - 3), found.status, headers)
    response = FileResponse(found.file, found.status, headers | {"etag": f'"{found.digest[:32]}"'}, kind)
    if found.status == 200 and StaticFiles().is_not_modified(response.headers, asked):
        return NotModifiedResponse(response.headers)
    return response


class _Found(NamedTuple):
    file: Path
    # The release that has it.
    digest: str
    status: int = 200


def _find(node: NodeState, application: ApplicationRoute, path: str, wants_page: bool) -> _Found | None:
    """`path` follows the slash after the key. The result is a folder if the path lacks its final slash."""
    current = application.digest
    if file := _inside(node.source(current), path + _INDEX if not path or path.endswith("/") else path):
        return _Found(file, current)
    if not wants_page:
        releases = [current, *application.earlier] if _media_type(path).startswith(_ASSETS) else [current]
        for digest in releases:
            for tail in _tails(path):
                if (file := _inside(node.source(digest), tail)) and file.is_file():
                    return _Found(file, digest)
    if wants_page or not Path(path).suffix:
        # A site with no page for wrong addresses is taken to route in the browser.
        for name, status in [("404.html", 404), (_INDEX, 200)]:
            if file := _inside(node.source(current), name):
                return _Found(file, current, status)
    return None


def _media_type(name: str) -> str:
    kind, compression = mimetypes.guess_type(name)
    if compression:
        return "application/gzip" if compression == "gzip" else "application/octet-stream"
    return kind or "application/octet-stream"


def _tails(path: str) -> Iterator[str]:
    """A page at chat/42 that asks for assets/a.js sends chat/assets/a.js, so leading folders are dropped."""
    parts = path.split("/", _DEEPEST)
    return ("/".join(parts[start:]) for start in range(len(parts)))


def _inside(folder: Path, path: str) -> Path | None:
    try:
        found = (folder / path).resolve(strict=True)
    except (OSError, ValueError):
        return None
    return found if found.is_relative_to(folder.resolve()) else None


@functools.lru_cache(256)
def _is_rooted(index: Path) -> bool:
    return index.is_file() and bool(_ROOTED_SCRIPT.search(index.read_bytes()))


def _rebased(page: Path, depth: int) -> bytes:
    """The page as it must read when its address is `depth` folders below the application's."""
    root = b"../" * depth or b"./"
    script = b'<script data-root="%b">%b</script>' % (root, _ROUTER_SCRIPT.read_bytes())
    return _FIRST_SCRIPT.sub(lambda _: script, _ROOTED_LINK.sub(rb"\1" + root, page.read_bytes()), count=1)
