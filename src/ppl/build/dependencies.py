"""From a project's folder to its lock and its environment."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from ppl.build import conda
from ppl.build.declaration import Declaration, find_declaration
from ppl.build.folders import hash_folder, read_text
from ppl.build.indexes import Indexes, hosts_refused
from ppl.build.interpreters import OLDEST, OWN_PYTHON, find_python, nearest_minor, wanted_python
from ppl.build.lock import Lock, opening, read_lock, without_login
from ppl.build.node import NodeState
from ppl.build.resolver import Resolver
from ppl.errors import PplError
from ppl.progress import Progress

_ADVICE = "List the dependencies in a requirements.txt."


class LockOptions(Struct, frozen=True, kw_only=True):
    """What a build may take from the locks of earlier ones."""

    # Kept if the requirements are the same. Otherwise its versions are preferred.
    previous: str = ""
    # Gives a stored lock that starts with a text, so that a project's components can share one.
    find: Callable[[str], str] = lambda opening: ""
    # Passes over both of those.
    upgrade: bool = False
    # One that a person was shown, which is installed as it is.
    fixed: str = ""


class Dependencies(Struct, kw_only=True):
    lock: str
    environment: Path
    warnings: list[str]


def prepare_dependencies(
    source: Path,
    digest: str,
    node: NodeState,
    locks: LockOptions,
    progress: Progress,
    *,
    entry: str = "",
    system_packages: Sequence[str] = (),
) -> Dependencies:
    """Lock what the project in `source` needs, and make its environment ready on `node`.

    `entry` is the file that is served, which may hold inline script metadata.
    """
    if locks.fixed:
        environment = node.environment(digest, locks.fixed, progress, unpacked=source)
        return Dependencies(lock=locks.fixed, environment=environment, warnings=[])
    warnings: list[str] = []
    declared = find_declaration(source, entry)
    version_file = read_text(declared.python_version_file) if declared.python_version_file else ""
    python = wanted_python(version_file, declared.requires_python, warnings)
    fingerprint = declared.fingerprint(python)
    previous = Lock() if locks.upgrade else read_lock(locks.previous)
    kept = previous
    if fingerprint and not locks.upgrade and previous.fingerprint != fingerprint:
        kept = read_lock(locks.find(opening(fingerprint)))
    if fingerprint and kept.fingerprint == fingerprint and _is_current(kept, source):
        lock = _with_conda(kept, system_packages, previous, node, progress)
    else:
        lock = _with_python(
            Lock(fingerprint=fingerprint, python=python), system_packages, previous, node, progress
        )
        lock = _with_packages(lock, declared, previous, node, progress, warnings)
    _check_hosts(lock)
    text = lock.text()
    environment = node.environment(digest, text, progress, unpacked=source)
    return Dependencies(lock=text, environment=environment, warnings=warnings)


def _is_current(lock: Lock, source: Path) -> bool:
    """Whether the project's folders are still what the lock takes them for."""
    return all(
        each.content == hash_folder(source / each.path) for each in lock.packages if each.content
    ) and all((source / each.root).is_dir() for each in lock.source_packages)


def _with_python(
    lock: Lock, system_packages: Sequence[str], previous: Lock, node: NodeState, progress: Progress
) -> Lock:
    """Choose the interpreter: the server's, another on this machine, or one from conda-forge."""
    if found := find_python(lock.python):
        # Nodes must run the minor version that the packages are resolved for.
        same_minor = str(SpecifierSet(lock.python) & f"=={found.minor}.*")
        pinned = lock if found == OWN_PYTHON else replace(lock, python=same_minor)
        return _with_conda(pinned, system_packages, previous, node, progress)
    if not conda.is_available():
        raise PplError(
            "build_failed",
            f"The project needs Python {lock.python}, and the server has {OWN_PYTHON.version}.",
            detail="Put such a Python on the server's PATH, or install ppl's conda extra, which fetches one.",
            suggestion=conda.INSTALL_EXTRA,
        )
    from_conda = replace(lock, python=nearest_minor(lock.python), python_from_conda=True)
    return _with_conda(from_conda, system_packages, previous, node, progress)


def _with_conda(
    lock: Lock, wanted: Sequence[str], previous: Lock, node: NodeState, progress: Progress
) -> Lock:
    # Conda writes ==3.12.* without the operator.
    python = re.sub(r"==(?=[\d.]+\*)", "", f"python {lock.python},>={OLDEST}")
    specs = sorted({*wanted, python} if lock.python_from_conda else {*wanted})
    # The empty lock matches when nothing is wanted.
    for known in (lock, previous, Lock()):
        if known.conda_specs == specs:
            return replace(lock, conda_specs=specs, conda=known.conda)
    # The Python packages were resolved for the interpreter that the lock has, so that must not move.
    same_python = [f"python =={lock.conda_python}"] if lock.conda_python else []
    with node.temporary() as scratch:
        return replace(lock, conda_specs=specs, conda=conda.solve([*specs, *same_python], scratch, progress))


def _with_packages(
    lock: Lock,
    declared: Declaration,
    previous: Lock,
    node: NodeState,
    progress: Progress,
    warnings: list[str],
) -> Lock:
    reason = f", since {declared.name} lists the dependencies." if declared.file else f". {_ADVICE}"
    warnings += [f"{name} is not read{reason}" for name in declared.passed_over]
    if not (declared.file or declared.is_package):
        return lock
    with node.uv(lock, progress) as uv:
        progress("step", "Locking dependencies")
        resolved = Resolver(declared, uv, warnings).resolve(previous)
    return replace(lock, packages=resolved.packages, source_packages=resolved.source_packages)


def _check_hosts(lock: Lock) -> None:
    """A kept lock downloads nothing, so the gate would not see that one of its hosts is no longer allowed."""
    urls = {urlsplit(without_login(each.url).removeprefix("git+")) for each in lock.packages if each.url}
    if urls and (refused := {url.netloc for url in urls if not Indexes().allows(url)}):
        raise hosts_refused(refused)
