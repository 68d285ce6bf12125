"""Runs uv, so that a package's own build script never touches the shared cache."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ppl import sandbox
from ppl.build.process import run_logged
from ppl.errors import PplError
from ppl.progress import Progress

BASE_PYTHON = Path(os.path.realpath(sys.executable))

_INDEX_SETTING = re.compile(
    r"UV_(DEFAULT_INDEX|INDEX|INDEX_\w+|EXTRA_INDEX_URL|FIND_LINKS|OFFLINE|INSECURE_HOST|NATIVE_TLS"
    r"|SYSTEM_CERTS|HTTP_\w+|CONCURRENT_\w+|EXCLUDE_NEWER|LINK_MODE)"
)
_FROM_PIP = {
    "PIP_INDEX_URL": "UV_INDEX_URL",
    "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL",
    "PIP_TRUSTED_HOST": "UV_INSECURE_HOST",
    "PIP_CERT": "SSL_CERT_FILE",
}
_LOCATIONS = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")
_NEEDS_BUILD = re.compile(r"--no-build|no usable wheels|building (from )?source .*disabled", re.IGNORECASE)
# Nothing is wrong with the component then, so the same request can succeed later.
_DISK_FAULT = re.compile("No space left on device|quota exceeded|Read-only file system", re.IGNORECASE)


@dataclass(frozen=True)
class Uv:
    source: Path
    scratch: Path
    cache: Path
    node_root: Path
    progress: Progress

    def pip(self, arguments: Sequence[str | Path], *, failure: str, write: Sequence[Path] = ()) -> None:
        """Run `uv pip ARGUMENTS` in the component's folder. `failure` is the error's sentence."""
        from uv import find_uv_bin

        program = Path(find_uv_bin())
        command = [program, "--no-config", "--no-python-downloads", "--no-progress", "pip", *arguments]
        settings = _index_settings()
        variables = sandbox.environment(scratch=self.scratch, cache=self.scratch) | settings
        # With wheels alone no package code runs, so uv may have the shared cache and the operator's .netrc.
        netrc = {"NETRC": os.environ.get("NETRC", os.path.expanduser("~/.netrc"))}
        result = self._run([*command, "--no-build", "--cache-dir", self.cache], variables | netrc)
        if result.returncode and _NEEDS_BUILD.search(" ".join(result.stdout.split())):
            self.progress("build", "A package has no wheel, so it is built from source in the sandbox.")
            private = sandbox.confined(
                [*command, "--cache-dir", self.scratch / "packages"],
                read=[program, self.source, *_local_indexes(settings)],
                write=[self.scratch, *write],
                hidden=[self.cache, self.node_root],
            )
            result = self._run(private, variables)
        if result.returncode and _DISK_FAULT.search(" ".join(result.stdout.split())):
            raise PplError(
                "unavailable",
                "The dependencies could not be written to the disk.",
                detail=result.stdout,
                suggestion="ppl docs get troubleshooting/server",
            )
        if result.returncode:
            raise PplError(
                "build_failed",
                failure,
                detail=result.stdout.replace(f"{self.source}/", ""),
                suggestion="Correct src/requirements.txt, then run the command again.",
            )

    def _run(
        self, command: Sequence[str | Path], variables: dict[str, str]
    ) -> subprocess.CompletedProcess[str]:
        return run_logged(command, self.source, variables, self.progress)


def _index_settings() -> dict[str, str]:
    settings = {ours: os.environ[theirs] for theirs, ours in _FROM_PIP.items() if os.environ.get(theirs)}
    if links := os.environ.get("PIP_FIND_LINKS", "").split():
        # pip passes over a folder that is not there, where uv would fail.
        settings["UV_FIND_LINKS"] = ",".join(link for link in links if "://" in link or os.path.exists(link))
    settings |= {name: value for name, value in os.environ.items() if _INDEX_SETTING.fullmatch(name)}
    return {name: value for name, value in settings.items() if value}


def _local_indexes(settings: dict[str, str]) -> list[Path]:
    locations = [each for name in _LOCATIONS for each in re.split(r"[,\s]+", settings.get(name, ""))]
    urls = [urlsplit(re.sub(r"^[\w-]+=", "", location)) for location in locations]
    return [
        Path(unquote(url.path)) for url in urls if url.scheme in ("", "file") and url.path.startswith("/")
    ]
