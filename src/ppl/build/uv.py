"""Runs uv. It reads what users wrote and starts their build scripts, so it always runs in the sandbox."""

import contextlib
import os
import re
import stat
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ppl import sandbox
from ppl.build.indexes import Indexes
from ppl.build.interpreters import Python
from ppl.build.lock import without_login
from ppl.build.process import run_logged
from ppl.errors import Code, PplError
from ppl.hosts import Network
from ppl.progress import Progress

# What a failure is put down to, by what uv said: the code, the message and the page to read.
_CAUSES: dict[str, tuple[Code, str, str]] = {
    "No space left on device|quota exceeded|Read-only file system": (
        "unavailable",
        "The dependencies could not be written to the disk.",
        "troubleshooting/server",
    ),
    "Hash mismatch": ("build_failed", "A package does not have the hash that is required of it.", ""),
    r"401 Unauthorized|403 Forbidden|could not read Username|Authentication failed": (
        "build_failed",
        "A package index or repository refused the server's credentials, or needs some.",
        "concepts/dependencies",
    ),
    r"Failed to fetch(?!.*404 Not Found)|error sending request|Could not resolve host|Failed to connect": (
        "unavailable",
        "A package index or repository could not be reached.",
        "",
    ),
    "Git executable not found": ("build_failed", "A dependency is in git. Install git on the server.", ""),
    "transport '\\w+' not allowed": ("build_failed", "A git dependency must have an https:// URL.", ""),
    r"Distribution not found at|failed to (read from|open) file|File not found": (
        "build_failed",
        "A file that the requirements name is missing, outside the project, or left out by an ignore file.",
        "",
    ),
    r"^error: (Couldn't parse|Failed to parse|Unexpected|Expected|Unsupported)": (
        "invalid",
        "The requirements are not valid.",
        "",
    ),
}


@dataclass(frozen=True)
class Uv:
    python: Python
    # The folder of the system packages, if there are any.
    system: Path | None
    scratch: Path
    shared_cache: Path
    node_root: Path
    progress: Progress
    # The runtime's list. With one, a build reaches those hosts and the gate.
    network: Network = True
    indexes: Indexes = field(default_factory=Indexes)

    @cached_property
    def private_cache(self) -> Path:
        """For every run in which a package's own code may start, since that could poison the shared one."""
        return self.folder()

    def folder(self) -> Path:
        """A new, empty folder. A run may be given its parent to write to, which holds nothing else."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch), "folder")
        folder.mkdir()
        return folder

    def run(
        self,
        arguments: Sequence[str | Path],
        *,
        failure: str,
        cwd: Path,
        cache: Path | None = None,
        write: Sequence[Path] = (),
        variables: Mapping[str, str] = {},
    ) -> None:
        """`failure` is the error's message, unless a better one is known. An empty variable is unset."""
        from uv import find_uv_bin

        program, home, cache = Path(find_uv_bin()), self.folder(), cache or self.private_cache
        cache.mkdir(parents=True, exist_ok=True)
        system = [self.system] if self.system else []
        given = (
            sandbox.environment(scratch=home, cache=home) | self.indexes.variables | _FIXED | {**variables}
        )
        given["PATH"] = os.pathsep.join([*(str(each / "bin") for each in system), given["PATH"]])
        notes: list[str] = []
        with self._gate(home, notes) as through_gate:
            command = sandbox.confined(
                [program, "--no-python-downloads", "--no-progress", "--cache-dir", cache, *arguments],
                read=[program, self.scratch, *self.python.folders, *system, *self._operators_files()],
                write=[home, cache, *write],
                hidden=[self.shared_cache, self.node_root],
                network=self._reach(through_gate),
            )
            given = {name: value for name, value in (given | through_gate).items() if value}
            result = run_logged(command, cwd, given, lambda kind, line: self.progress(kind, self._tidy(line)))
        if result.returncode:
            raise _explained(self._tidy("\n".join([result.stdout, *notes])), failure)

    def take(self, folder: Path) -> Path:
        """Move what a run wrote out of its reach, and keep only plain files, so that it is safe to read.

        A link could lead the server to a secret, and a process that outlived the run could add one later.
        """
        holder = Path(tempfile.mkdtemp(dir=self.scratch))
        taken = folder.rename(holder / "taken")
        for parent, folders, files in os.walk(holder):
            for path in (os.path.join(parent, name) for name in folders + files):
                mode = os.lstat(path).st_mode
                if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
                    os.unlink(path)
        return taken

    def _gate(self, folder: Path, notes: list[str]) -> contextlib.AbstractContextManager[dict[str, str]]:
        if self.network is True and not self.indexes.need_a_gate:
            return contextlib.nullcontext({})
        from ppl.build.gate import gate

        return gate(self.indexes, folder, notes, self.network)

    def _reach(self, through_gate: dict[str, str]) -> Network:
        if self.network is True:
            return True
        return (*(self.network or ()), through_gate["https_proxy"].rpartition("@")[2])

    def _operators_files(self) -> list[Path]:
        certificates = [self.indexes.variables.get(name) for name in ("SSL_CERT_FILE", "GIT_SSL_CAINFO")]
        return [*self.indexes.folders, *(Path(each) for each in certificates if each)]

    def _tidy(self, output: str) -> str:
        """Paths as the user knows them."""
        copies = rf"(file://)?{re.escape(str(self.scratch))}/\w+/(?P<inside>folder/?)?"
        return re.sub(copies, lambda found: "./" if found["inside"] else "../", without_login(output))


_FIXED = {
    "UV_NO_SYSTEM_CONFIG": "1",
    "UV_NO_WRAP": "1",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_TERMINAL_PROMPT": "0",
    # Other protocols would go round the gate. uv needs `file` for its own clones.
    "GIT_ALLOW_PROTOCOL": "https:http:file",
}


def _explained(output: str, failure: str) -> PplError:
    found = (cause for signs, cause in _CAUSES.items() if re.search(signs, output, re.MULTILINE | re.DOTALL))
    otherwise: tuple[Code, str, str] = ("build_failed", failure, "")
    code, message, page = next(found, otherwise)
    return PplError(
        code, message, detail=output, suggestion=f"ppl docs get {page or 'troubleshooting/builds'}"
    )
