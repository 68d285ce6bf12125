"""Has uv resolve what a project declares, and turns its answer into the packages of a lock."""

import os
import re
import shutil
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

from ppl.build.declaration import Declaration
from ppl.build.indexes import DEFAULT_INDEX_VARIABLES
from ppl.build.local_packages import content_hash, lock_folder
from ppl.build.lock import Lock, Package, SourcePackage, read_pins, without_login
from ppl.build.packages import Uv
from ppl.errors import PplError

_COMPILE = """
    pip compile --quiet --generate-hashes --no-universal --no-header --no-annotate --emit-index-url
    --emit-find-links --emit-index-annotation
"""
_EXPORT = "export --quiet --no-default-groups --no-header --no-annotate"
_PIN = re.compile(r"\w[\w.-]*===?[\w.+!-]+")
_DOWNLOAD = re.compile(r"\w[\w.-]* @ https?://\S+")
_COMMIT = re.compile(r"\w[\w.-]* @ git\+https?://\S+@[0-9a-f]{40,64}(#\S*)?")
_HASH = re.compile(r"\w+:[0-9a-f]+")
_OPTION = re.compile(r"^--(index-url|extra-index-url|find-links) (.+)$", re.MULTILINE)
# What pip takes and uv does not, with uv's spelling of it.
_PIP_SPELLINGS = {
    # A backslash may continue a line anywhere.
    r"^([^#\n]*)\\\r?\n": r"\1",
    # wheels\a.whl
    r"\\(?=\S)": "/",
    # my wheels/a.whl
    r"^(?=\w[^@:;#=/\n]*/)": "./",
}
# uv looks for settings and workspaces in the folders above a project. This file ends its search.
_BOUNDARY = '[project]\nname = "boundary"\nversion = "0"\n[tool.uv]\n'


class Resolver:
    def __init__(self, declaration: Declaration, uv: Uv, warnings: list[str]) -> None:
        self._declared, self._uv, self._warnings = declaration, uv, warnings
        self._source = declaration.source
        # Builds write beside their sources, so uv works on a copy.
        self._copy = uv.folder()
        self._cwd = self._copied(declaration.folder)

    def resolve(self, preferred: Lock) -> Lock:
        """The versions in `preferred` stay, where the requirements still allow them."""
        self._uv.progress("step", "Locking dependencies")
        self._make_copy()
        output = self._compile(self._declared.file, preferred) if self._declared.file else ""
        packages = [self._checked(package, output) for package in read_pins(output)]
        folders = [each.path for each in packages if (self._source / each.requirement).is_dir() and each.path]
        locked = [each for each in packages if each.requirement not in folders]
        found = [*locked, *(lock_folder(path, self._source, self._copy, self._uv) for path in folders)]
        if self._declared.is_package and (own := self._inside(".")) not in folders:
            found += self._own_package(own)
        return Lock(
            packages=[each for each in found if isinstance(each, Package)],
            source_packages=[each for each in found if isinstance(each, SourcePackage)],
        )

    def _make_copy(self) -> None:
        """Copy the project, with its requirements saved as uv expects them."""
        declared = self._declared
        shutil.copytree(self._source, self._copy, dirs_exist_ok=True)
        (self._copy.parent / "pyproject.toml").write_text(_BOUNDARY, encoding="utf-8")
        for path, text in declared.texts.items():
            if text and path.suffix in (".txt", ".in"):
                for pattern, meaning in _PIP_SPELLINGS.items():
                    text = re.sub(pattern, meaning, text, flags=re.MULTILINE)
                self._copied(path).write_text(text, encoding="utf-8")
            elif text and path.suffix == ".toml":
                self._copied(path).write_text(text, encoding="utf-8")
        if declared.file and declared.script_block:
            self._copied(declared.file).write_text(declared.script_block + "\n", encoding="utf-8")
        if declared.is_component:
            # A path in src/requirements.txt may start at src, or at the component's folder.
            for each in self._copy.iterdir():
                if not (self._cwd / each.name).exists():
                    (self._cwd / each.name).symlink_to(each)

    def _compile(self, file: Path, preferred: Lock) -> str:
        # uv prefers the versions that its output file already holds, and keeps the hashes written there.
        # The first mention of a package wins.
        answer = self._uv.folder()
        preferences = [each.requirement for each in preferred.packages if _PIN.fullmatch(each.requirement)]
        arguments: list[str | Path] = [self._copied(file)]
        if self._declared.is_requirements_file:
            preferences.insert(0, f"-r {os.path.relpath(self._copied(file), answer)}")
        elif self._declared.is_bare_workspace:
            arguments = [self._exported()]
        elif self._has_uv_lock():
            exported = self._exported()
            preferences = [f"-r {os.path.relpath(exported, answer)}"]
            # A commit cannot be preferred, only imposed.
            commits = [
                each.requirement for each in read_pins(_text(exported)) if " @ git+" in each.requirement
            ]
            if commits:
                overrides = self._uv.folder() / "commits.txt"
                overrides.write_text("\n".join(commits), encoding="utf-8")
                arguments += ["--overrides", overrides]
        (answer / "lock.txt").write_text("\n".join(preferences), encoding="utf-8")
        return _text(self._ask([*_COMPILE.split(), *arguments], answer))

    def _has_uv_lock(self) -> bool:
        """A member of a workspace has its lock at the workspace's root."""
        folders = [each for each in (self._cwd, *self._cwd.parents) if each.is_relative_to(self._copy)]
        return not self._declared.script_block and any((each / "uv.lock").is_file() for each in folders)

    def _exported(self) -> Path:
        """What uv.lock pins. As `uv run` would, uv first brings it up to date, though only in the copy."""
        return self._ask([*_EXPORT.split()], self._uv.folder())

    def _ask(self, arguments: list[str | Path], answer: Path) -> Path:
        """Run uv in the project, and give the file that it wrote."""
        declared, uv = self._declared, self._uv
        options: list[str | Path] = ["--python", uv.python.path, "--output-file", answer / "lock.txt"]
        run = partial(
            uv.run,
            [*arguments, *options, *(["--no-config"] if declared.is_component else [])],
            failure=f"The dependencies in {declared.name} could not be resolved.",
            cwd=self._cwd,
            write=[self._copy, answer.parent],
        )
        try:
            run(variables=self._like_pip())
        except PplError as error:
            if "not found in the package registry" in error.detail:
                # uv says that an index refused it only when it may not go on to the next one.
                run(variables=self._like_pip() | {"UV_INDEX_STRATEGY": "first-index"})
            raise
        return uv.take(answer) / "lock.txt"

    def _like_pip(self) -> dict[str, str]:
        """Settings that give what was written for pip its meaning there."""
        declared, variables = self._declared, {}
        if declared.is_requirements_file or os.environ.get("PIP_EXTRA_INDEX_URL"):
            # A version that the first index lacks is looked for in the next.
            variables["UV_INDEX_STRATEGY"] = self._uv.indexes.variables.get(
                "UV_INDEX_STRATEGY", "unsafe-first-match"
            )
        if declared.is_requirements_file and re.search(
            r"^\s*(-i|--index-url)\b", declared.text, re.MULTILINE
        ):
            variables |= dict.fromkeys(DEFAULT_INDEX_VARIABLES, "")
        return variables

    def _checked(self, package: Package, output: str) -> Package:
        """The package as a lock holds it. Nothing is trusted, as a build script can write uv's answer."""
        requirement = package.requirement
        if _COMMIT.fullmatch(requirement):
            return Package(requirement=self._with_login(requirement))
        if not _PIN.fullmatch(requirement) and not _DOWNLOAD.fullmatch(requirement):
            package = replace(package, requirement=self._inside(requirement.rpartition(" @ ")[2]), index="")
            if (self._source / package.path).is_dir():
                return package
        if not package.hashes and package.index:
            package = replace(package, hashes=self._listed_hashes(package))
        if not package.hashes or not all(map(_HASH.fullmatch, package.hashes)):
            raise _unlockable(requirement, "has no hash")
        if all(each.startswith("md5:") for each in package.hashes):
            self._warnings.append(f"The index of {requirement} gives only MD5 hashes, so those are locked.")
        if _PIN.fullmatch(requirement):
            return self._with_origin(package, output)
        # uv keeps the hashes that were written for a pin, but computes those of a file afresh.
        text = self._declared.text if self._declared.is_requirements_file else ""
        if "--hash" in text and not any(each in text for each in package.hashes):
            raise _unlockable(requirement, "has none of the hashes that the requirements list")
        return package

    def _with_origin(self, package: Package, output: str) -> Package:
        """uv names each package's index. Only the options at the top of its output say what kind that is."""
        declared, location = self._declared, package.index.rstrip("/")
        kinds = {without_login(url).rstrip("/"): kind for kind, url in _OPTION.findall(output)}
        is_default = kinds.get(location) == "index-url" and location.partition("://")[2] not in declared.text
        if not location or is_default or self._uv.indexes.has(location):
            return replace(package, index="")
        if location.startswith(("http://", "https://")):
            is_page = kinds.get(location) == "find-links" or location in declared.flat_indexes
            url = self._with_login(package.index)
            return replace(package, index="", links=url) if is_page else replace(package, index=url)
        folder = self._inside(location)
        # A folder is either a flat list of files, or an index with a subfolder for each package.
        if (self._source / (subfolder := f"{folder}/{package.requirement.partition('=')[0]}")).is_dir():
            folder = subfolder
        return replace(package, index="", links=folder, content=content_hash(self._source / folder))

    def _with_login(self, url: str) -> str:
        """Put back the login that the project wrote for the URL's host, which uv leaves out of its answer."""
        start, _, rest = without_login(url).partition("://")
        written = re.search(rf"://([^/\s@]+@){re.escape(rest.partition('/')[0])}/", self._declared.text)
        return f"{start}://{written[1]}{rest}" if written else url

    def _listed_hashes(self, package: Package) -> list[str]:
        """uv's usual answer lacks the hashes that a page of links gives, but its pylock.toml has them."""
        uv, answer, pin = self._uv, self._uv.folder(), self._uv.folder() / "pin.txt"
        pin.write_text(
            f"--find-links {self._with_login(package.index)}\n{package.requirement}", encoding="utf-8"
        )
        options: list[str | Path] = ["--python", uv.python.path, "--output-file", answer / "pylock.toml"]
        uv.run(
            ["pip", "compile", "--quiet", "--no-config", "--no-deps", pin, *options],
            failure=f"{package.requirement} could not be locked.",
            cwd=answer,
            write=[answer.parent],
        )
        return [
            f"sha256:{each}"
            for each in re.findall(r'sha256 = "(\w+)"', _text(uv.take(answer) / "pylock.toml"))
        ]

    def _inside(self, location: str) -> str:
        """The ./path in the project that a path or a file URL in uv's answer means."""
        written = location.replace("/${PROJECT_ROOT}", str(self._cwd))
        if written.startswith("file:"):
            written = unquote(urlsplit(written).path if written.startswith("file:/") else written[5:])
        path = Path(os.path.realpath(self._cwd / written))
        if not path.is_relative_to(self._copy.resolve()):
            raise _unlockable(location, "is outside the project")
        relative = path.relative_to(self._copy.resolve())
        if not (self._source / relative).exists():
            raise _unlockable(location, "is neither in the project nor at an https:// URL")
        return f"./{relative}"

    def _own_package(self, path: str) -> list[Package | SourcePackage]:
        """Many applications name a build backend and are never built, so a failure here only warns."""
        try:
            return [lock_folder(path, self._source, self._copy, self._uv)]
        except PplError as error:
            if error.code == "unavailable":
                raise
            self._warnings.append(
                "The project itself does not build, so it is not installed as a package; `uv build` says why."
            )
            return []

    def _copied(self, path: Path) -> Path:
        return self._copy / path.relative_to(self._source)


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""


def _unlockable(requirement: str, problem: str) -> PplError:
    return PplError(
        "build_failed",
        f"A dependency {problem}, so it cannot be locked.",
        detail=without_login(requirement),
        suggestion="ppl docs get concepts/dependencies",
    )
