"""Lists, reads and hashes the files of a project."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from ppl import limits
from ppl.formats.text import decode


def files_in(folder: Path) -> list[Path]:
    return [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]


def read_small(path: Path) -> bytes:
    """A file of settings or prose. Empty if there is no such file."""
    if not path.is_file():
        return b""
    limits.MANIFEST.check(path.stat().st_size, path.name)
    return path.read_bytes()


def read_text(path: Path) -> str:
    return decode(read_small(path))


def hash_files(root: Path, paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(paths):
        with path.open("rb") as file:
            digest.update(
                f"{path.relative_to(root)}\0".encode() + hashlib.file_digest(file, "sha256").digest()
            )
    return digest.hexdigest()


def hash_folder(folder: Path) -> str:
    return hash_files(folder, files_in(folder))
