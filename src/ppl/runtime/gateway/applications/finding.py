"""Which file of an application a path means."""

import mimetypes
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ppl.build.node import NodeState
from ppl.runtime.routes import ApplicationRoute

INDEX = "index.html"
_DEEPEST = 16
# What an open tab may still load from an earlier release. A page or a document that was removed stays gone.
_ASSETS = ("text/javascript", "application/javascript", "text/css", "application/wasm", "font/", "image/")


class Found(NamedTuple):
    file: Path
    # The release that has it.
    digest: str
    status: int = 200


def find(node: NodeState, application: ApplicationRoute, path: str, wants_page: bool) -> Found | None:
    """`path` follows the slash after the key. The result is a folder if the path lacks its final slash."""
    current = application.digest
    if file := _inside(node.source(current), path + INDEX if not path or path.endswith("/") else path):
        return Found(file, current)
    if not wants_page:
        releases = [current, *application.earlier] if media_type(path).startswith(_ASSETS) else [current]
        for digest in releases:
            for tail in _tails(path):
                if (file := _inside(node.source(digest), tail)) and file.is_file():
                    return Found(file, digest)
    if wants_page or not Path(path).suffix:
        # A site with no page for wrong addresses is taken to route in the browser.
        for name, status in [("404.html", 404), (INDEX, 200)]:
            if file := _inside(node.source(current), name):
                return Found(file, current, status)
    return None


def media_type(name: str) -> str:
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
