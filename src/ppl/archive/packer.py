"""Packs a folder, so that equal content always gives equal bytes."""

import hashlib
import os
import re
import stat
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ppl import limits
from ppl.archive.rules import Rules, line_that_sends, never_packed
from ppl.errors import PplError

_CHUNK = 1 * limits.MB
_NAMES_SHOWN = 20
_END = bytes(2 * tarfile.BLOCKSIZE)
_TOKEN = re.compile(rb"ppl_[a-z-]{1,20}_[0-9a-f]{48}")


@dataclass(frozen=True, slots=True)
class _Entry:
    name: str
    path: Path
    size: int
    mode: int

    def header(self) -> bytes:
        info = tarfile.TarInfo(self.name)
        info.size = self.size
        info.type = tarfile.DIRTYPE if stat.S_ISDIR(self.mode) else tarfile.REGTYPE
        info.mode = 0o755 if self.mode & stat.S_IXUSR else 0o644
        return info.tobuf(tarfile.PAX_FORMAT, "utf-8")


def pack(
    folder: Path, destination: IO[bytes], limit: limits.Limit, *, ignore: bool, rules: Rules | None = None
) -> str:
    """Write `folder` to `destination` and return the digest.

    Credentials, and what .pplignore names, are left out of any folder. `ignore` is for source: .gitignore
    counts too and, as in git, empty folders are left out.
    """
    digest, rules = hashlib.sha256(), rules or Rules()
    try:
        walk = _Walk(folder, limit, ignore)
        for entry in walk.entries(rules):
            for chunk in _chunks(entry):
                if _TOKEN.search(chunk):
                    raise PplError(
                        "invalid",
                        f"{entry.name} holds a ppl token, which everyone who reads the upload could use.",
                        suggestion="Take the token out, or name the file in .pplignore.",
                    )
                digest.update(chunk)
                destination.write(chunk)
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise PplError(
            "invalid", f"{error.filename} cannot be packed.", detail=error.strerror or ""
        ) from None
    if walk.withheld:
        rules.warn(_withheld_warning(walk.withheld))
    digest.update(_END)
    destination.write(_END)
    return digest.hexdigest()


def _withheld_warning(withheld: dict[str, bool]) -> str:
    names = sorted(withheld)
    more = f" and {len(names) - _NAMES_SHOWN} more" * (len(names) > _NAMES_SHOWN)
    warning = f"Left out as credentials: {', '.join(names[:_NAMES_SHOWN])}{more}."
    if sendable := next((name for name in names if withheld[name]), None):
        warning += f" To send a file, add a line such as {line_that_sends(sendable)} to .pplignore."
    return warning


def _chunks(entry: _Entry) -> Iterator[bytes]:
    yield entry.header()
    if stat.S_ISDIR(entry.mode):
        return
    left = entry.size
    with entry.path.open("rb") as stream:
        while left and (chunk := stream.read(min(left, _CHUNK))):
            left -= len(chunk)
            yield chunk
        if left or stream.read(1):
            raise PplError(
                "conflict", f"{entry.name} changed while it was packed.", suggestion="Run the command again."
            )
    yield bytes(-entry.size % tarfile.BLOCKSIZE)


class _Walk:
    def __init__(self, folder: Path, limit: limits.Limit, ignore: bool) -> None:
        self._root = Path(os.path.realpath(folder, strict=True))
        self._limit = limit
        self._ignore = ignore
        self._found: list[_Entry] = []
        self._refused: dict[str, str] = {}
        # The files that hold credentials, and whether .pplignore could send each.
        self.withheld: dict[str, bool] = {}
        self._count = 0
        self._size = len(_END)

    def entries(self, rules: Rules) -> list[_Entry]:
        pending: list[tuple[str, tuple[Path, ...], Rules]] = [("", (self._root,), rules)]
        while pending:
            pending.extend(self._visit(*pending.pop()))
        if self._refused:
            name, problem = min(self._refused.items())
            raise PplError(
                "invalid",
                f"The folder cannot be packed: {name} {problem}.",
                suggestion="Replace it with a plain file, remove it, or name it in .pplignore.",
                fields=self._refused,
            )
        return sorted(self._found, key=lambda entry: entry.name)

    def _visit(
        self, prefix: str, trail: tuple[Path, ...], rules: Rules
    ) -> Iterator[tuple[str, tuple[Path, ...], Rules]]:
        """Take the files of the last folder of `trail`, and yield the folders in it."""
        folder = trail[-1]
        rules = rules.entering(folder, prefix, heeds_git=self._ignore)
        children = list(folder.iterdir())
        if prefix and not children and not self._ignore:
            self._take(_Entry(prefix, folder, 0, stat.S_IFDIR | 0o755))
        for path in children:
            name, is_folder = prefix + path.name, os.path.isdir(path)
            if self._ignore and never_packed(path):
                if path.name == ".env" and not (is_folder or rules.ignores(name, is_folder=False)):
                    self.withheld[name] = False
                continue
            if rules.exclude(name, is_folder=is_folder):
                continue
            self._count += 1
            limits.ENTRIES.check(self._count, "The folder")
            if problem := self._problem(name, path, trail):
                self._refused[name.encode(errors="replace").decode()] = problem
                continue
            status = path.stat()
            if stat.S_ISDIR(status.st_mode):
                yield f"{name}/", (*trail, path.resolve()), rules
            elif rules.withholds(self._root, name):
                self.withheld[name] = True
            elif stat.S_ISREG(status.st_mode):
                self._take(_Entry(name, path, status.st_size, status.st_mode))
            else:
                self._refused[name] = "is a socket, pipe or device"

    def _problem(self, name: str, path: Path, trail: tuple[Path, ...]) -> str:
        if name.encode(errors="replace").decode() != name:
            return "has a name that is not UTF-8"
        if not path.is_symlink():
            return ""
        try:
            target = Path(os.path.realpath(path, strict=True))
        except (FileNotFoundError, NotADirectoryError):
            return "is a link to nothing"
        except OSError:
            return "is a link that loops or cannot be followed"
        if not target.is_relative_to(self._root):
            return "is a link that points outside the folder"
        if any(above.is_relative_to(target) for above in trail):
            return "is a link that loops"
        steps = [target, *target.parents][: len(target.parts) - len(self._root.parts)]
        if self._ignore and any(map(never_packed, steps)):
            return "is a link to something that is never packed"
        return ""

    def _take(self, entry: _Entry) -> None:
        self._size += len(entry.header()) + entry.size + -entry.size % tarfile.BLOCKSIZE
        self._limit.check(self._size, f"The folder, at {entry.name},")
        self._found.append(entry)
