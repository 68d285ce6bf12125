"""Resolves a component's requirements to a lock: every package, with its version and hashes."""

import hashlib
import re
import sys
import sysconfig
from pathlib import Path

from ppl.build.node import NodeState
from ppl.build.packages import BASE_PYTHON, Uv
from ppl.errors import PplError
from ppl.formats.requirements import Requirements
from ppl.progress import Progress

_HASHES = re.compile(r"( --hash=\w+:[0-9a-f]+)*$")
_PIN = re.compile(r"[\w.-]+===?[\w.+!-]+")


def lock_requirements(
    requirements: Requirements, previous: str, source: Path, node: NodeState, progress: Progress
) -> str:
    if not requirements.lines:
        return ""
    heading = f"# requirements {_fingerprint(requirements, source)}\n"
    if previous.startswith(heading):
        return previous
    progress("step", "Locking dependencies")
    with node.temporary() as scratch:
        (scratch / "requirements.txt").write_text("\n".join(requirements.lines), encoding="utf-8")
        options = [
            "--quiet",
            "--generate-hashes",
            "--no-header",
            "--no-annotate",
            "--python",
            str(BASE_PYTHON),
        ]
        Uv(source, scratch, node.package_cache, node.root, progress).pip(
            ["compile", *options, scratch / "requirements.txt", "--output-file", scratch / "lock.txt"],
            failure="The dependencies could not be resolved.",
        )
        lock = (scratch / "lock.txt").read_text(encoding="utf-8")
    _check_portable(lock, requirements)
    return heading + lock


def _fingerprint(requirements: Requirements, source: Path) -> str:
    """Covers all that a resolution depends on, apart from the index."""
    parts = [sys.implementation.cache_tag, sysconfig.get_platform(), *requirements.lines]
    for path in requirements.packages:
        with (source / path).open("rb") as package:
            parts.append(hashlib.file_digest(package, "sha256").hexdigest())
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:32]


def _check_portable(lock: str, requirements: Requirements) -> None:
    """A package's own metadata can ask for a URL or a path, which requirements.txt may not."""
    local = {f"./{path}" for path in requirements.packages}
    for line in re.sub(r"\s*\\\n\s*", " ", lock).splitlines():
        entry = _HASHES.sub("", line).partition(" ;")[0].strip()
        if entry and not _PIN.fullmatch(entry) and entry not in local:
            raise PplError(
                "build_failed",
                "A dependency asks for a package by URL or path, which cannot be locked.",
                detail=entry,
                suggestion="Put that package's wheel in the folder, and depend on it by name.",
            )
