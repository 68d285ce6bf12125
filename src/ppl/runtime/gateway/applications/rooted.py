"""Lets a site that was built for the root of a host, as Vite builds by default, run below /a/KEY/.

Its pages' links are made relative, and a script shows its router the path without the prefix. Whatever else
it asks of the host's root comes with a Referer, and is redirected (see `PublicApp`).
"""

import functools
import re
from pathlib import Path

_ROOTED_SCRIPT = re.compile(rb"""<script\b[^<>]*\bsrc=["']?/(?!/)""", re.IGNORECASE)
_ROOTED_LINK = re.compile(rb"""(\s(?:src|href)=["']?)/(?!/)""", re.IGNORECASE)
_FIRST_SCRIPT = re.compile(rb"(?=<script\b)", re.IGNORECASE)
_ROUTER_SCRIPT = Path(__file__).with_name("unprefixed.js")


@functools.lru_cache(256)
def is_rooted(index: Path) -> bool:
    return index.is_file() and bool(_ROOTED_SCRIPT.search(index.read_bytes()))


def rebased(page: Path, depth: int) -> bytes:
    """The page as it must read when its address is `depth` folders below the application's."""
    root = b"../" * depth or b"./"
    script = b'<script data-root="%b">%b</script>' % (root, _ROUTER_SCRIPT.read_bytes())
    return _FIRST_SCRIPT.sub(lambda _: script, _ROOTED_LINK.sub(rb"\1" + root, page.read_bytes()), count=1)
