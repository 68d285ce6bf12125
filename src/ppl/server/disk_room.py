"""Who may use the last of the home's disk. People get room on a full one, and agents leave the reserve.

The ballast is a few files that exist only to be deleted. It is released a little at a time, since another
program may take whatever is freed.
"""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator

from ppl.access.profiles import Capability
from ppl.build import disk
from ppl.errors import PplError
from ppl.home import Home
from ppl.limits import KB, MB
from ppl.runtime.eviction import Evictor
from ppl.services.context import Context
from ppl.store.deployments import has_protected_runtime

_PIECES, _PIECE_BYTES = 32, 256 * KB
# Enough to start the server and the gateway, or to commit a change and store a login.
_WORKING_BYTES, _WORKING_FILES = 1 * MB, 12
# A change smaller than this is let through, so that an agent can always undeploy and delete.
_SMALL_REQUEST = 16 * KB


def lay_ballast(home: Home) -> None:
    """Replaces what is missing of it, if there is room to spare."""
    with contextlib.suppress(OSError):
        home.ballast.mkdir(mode=0o700, parents=True, exist_ok=True)
        for number in range(len(os.listdir(home.ballast)), _PIECES):
            if not _has_room(home, times=4):
                return
            # Random, because a file system that compresses would store zeros in no space.
            (home.ballast / str(number)).write_bytes(os.urandom(_PIECE_BYTES))


def make_room(home: Home) -> None:
    """On a full disk, frees enough to work with. Drafts go first, whether or not anything is protected."""
    if not _has_room(home) and sys.platform == "linux":
        evictor = Evictor(home)
        evictor.relieve(evictor.space)
        evictor.relieve(evictor.inodes)
    with contextlib.suppress(OSError):
        while not _has_room(home) and (count := len(os.listdir(home.ballast))):
            (home.ballast / str(count - 1)).unlink()


def make_room_for(ctx: Context) -> None:
    # A login may be sent with the agent's token that it is to replace.
    if not ctx.caller.is_agent or ctx.capability is Capability.PUBLIC:
        make_room(ctx.workspace.home)


def require_room_for_change(ctx: Context, size: int) -> None:
    is_a_call = "data" in ctx.operation.request.__struct_fields__
    if ctx.changes and size > _SMALL_REQUEST and not is_a_call:
        _require_room(ctx, size, "The change")


def within_room(ctx: Context, upload: Iterable[bytes], length: int) -> Iterator[bytes]:
    """`length` is 0 where the sender did not state it."""
    _require_room(ctx, length, "The upload")
    for chunk in upload:
        _require_room(ctx, len(chunk), "The upload")
        yield chunk


def _require_room(ctx: Context, size: int, what: str) -> None:
    try:
        if ctx.caller.is_agent:
            disk.require_room(ctx.workspace.home.root, size, what)
    except PplError:
        with ctx.reading():
            if has_protected_runtime(ctx.db):
                raise


def _has_room(home: Home, times: int = 1) -> bool:
    files = disk.inodes(home.root)
    has_files = not files.reserve or files.free >= times * _WORKING_FILES
    return has_files and disk.space(home.root).free >= times * _WORKING_BYTES
