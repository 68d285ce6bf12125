"""Content on its way between the disk and a server, never held in memory whole."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

from ppl import limits
from ppl.errors import PplError
from ppl.suggestions import WithFlag

if TYPE_CHECKING:
    from ppl.archive.rules import Rules

# Told the bytes done and the bytes in all, where that is known.
Meter = Callable[[int, int | None], None]


def unmetered(done: int, total: int | None) -> None:
    pass


@contextlib.contextmanager
def opened(
    path: Path, limit: limits.Limit, *, ignore: bool, rules: "Rules | None" = None
) -> Iterator[tuple[IO[bytes], int]]:
    """A file, or a folder packed into one, with its size."""
    if path.is_file():
        limit.check(path.stat().st_size, str(path))
        with path.open("rb") as stream:
            yield stream, path.stat().st_size
    elif path.is_dir():
        from ppl.archive import pack

        with tempfile.TemporaryFile() as archive:
            pack(path, archive, limit, ignore=ignore, rules=rules)
            yield archive, archive.tell()
    elif path.exists():
        raise PplError("invalid", f"{path} is neither a plain file nor a folder.")
    else:
        raise PplError("not_found", f"There is no file or folder {path}.")


def chunks(stream: IO[bytes], size: int, meter: Meter) -> Iterator[bytes]:
    stream.seek(0)
    for done in range(0, size, limits.MB):
        chunk = stream.read(min(limits.MB, size - done))
        if len(chunk) < min(limits.MB, size - done):
            raise PplError("conflict", f"{stream.name} changed while it was sent.")
        yield chunk
        meter(done + len(chunk), size)


def check_vacant(destination: Path, *, is_folder: bool, replace: bool) -> None:
    if not os.path.lexists(destination):
        return
    if is_folder or destination.is_dir():
        if not (is_folder and destination.is_dir() and not any(destination.iterdir())):
            raise PplError(
                "conflict", f"{destination} already exists.", suggestion="Name a new or empty folder."
            )
    elif not replace:
        raise PplError(
            "conflict",
            f"{destination} already exists.",
            detail="Name another path, or replace it with --yes.",
            suggestion=WithFlag("--yes"),
        )


def save(
    content: Iterable[bytes],
    destination: Path,
    *,
    digest: str = "",
    is_folder: bool = False,
    mode: int = 0o666,
) -> None:
    """Nothing appears at `destination` until all of it has arrived and matches `digest`."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    # An empty folder is filled rather than replaced: it may be someone's working directory.
    fills = is_folder and destination.is_dir()
    with tempfile.TemporaryDirectory(
        prefix=".ppl-", dir=destination if fills else destination.parent
    ) as staging:
        draft = Path(staging, "content")
        draft.touch(mode)
        found = hashlib.sha256()
        with draft.open("wb") as stream:
            for chunk in content:
                found.update(chunk)
                stream.write(chunk)
        if digest and found.hexdigest() != digest.removeprefix("sha256:"):
            raise PplError(
                "conflict",
                "What arrived does not match its digest, so it was not saved.",
                detail=f"Expected {digest}, got {found.hexdigest()}.",
                suggestion="Run the command again.",
            )
        if is_folder:
            from ppl.archive import unpack

            archive, draft = draft, Path(staging, "folder")
            unpack(archive, draft, limits.FILE)
        for source in list(draft.iterdir()) if fills else [draft]:
            source.replace(destination / source.name if fills else destination)
