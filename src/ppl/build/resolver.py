"""Has uv resolve what a project declares, and turns its answer into the packages of a lock."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from ppl.build.declaration import Declaration
from ppl.build.folders import hash_folder
from ppl.build.indexes import DEFAULT_INDEX_VARIABLES
from ppl.build.lock import Lock, Package, SourcePackage, read_pins, without_login
from ppl.build.pins import Pins
from ppl.build.project_copy import ProjectCopy, as_toml, unlockable
from ppl.build.uv import Uv
from ppl.errors import PplError

_COMPILE = """
    pip compile --quiet --generate-hashes --no-universal --no-header --no-annotate --emit-index-url
    --emit-find-links --emit-index-annotation
"""
_EXPORT = "export --quiet --no-header --no-annotate"
_PIN = re.compile(r"\w[\w.-]*===?[\w.+!-]+")
_DOWNLOAD = re.compile(r"\w[\w.-]* @ https?://\S+")
_COMMIT = re.compile(r"\w[\w.-]* @ git\+https?://\S+@[0-9a-f]{40,64}(#\S*)?")
_REMOTE = re.compile(r"\w[\w.-]*(==| @ (git\+)?https?://)")
_NOT_OFFERED = re.compile("there is no version of|not found in the package registry")
_HASH = re.compile(r"\w+:[0-9a-f]+")
_OPTION = re.compile(r"^--(index-url|extra-index-url|find-links) (.+)$", re.MULTILINE)


class Resolver:
    def __init__(self, declaration: Declaration, uv: Uv, warnings: list[str]) -> None:
        self._declared, self._uv, self._warnings = declaration, uv, warnings
        self._source = declaration.source
        self._copy = ProjectCopy(declaration, uv.folder())
        self._pins = Pins(declaration, uv.python)

    def resolve(self, preferred: Lock) -> Lock:
        """The versions in `preferred` stay, where the requirements still allow them."""
        output = self._compile(self._copy.file, preferred) if self._copy.file else ""
        packages = [self._checked(package, output) for package in read_pins(output)]
        self._pins.check(packages, self._warnings)
        folders = [each.path for each in packages if (self._source / each.requirement).is_dir() and each.path]
        locked = [each for each in packages if each.requirement not in folders]
        found = [*locked, *(self._copy.lock_folder(path, self._uv) for path in folders)]
        if self._declared.is_package and (own := self._copy.path_meant_by(".")) not in folders:
            found += self._own_package(own)
        return Lock(
            packages=[each for each in found if isinstance(each, Package)],
            source_packages=[each for each in found if isinstance(each, SourcePackage)],
        )

    def _compile(self, file: Path, preferred: Lock) -> str:
        declared, lock = self._declared, self._pins.lock
        preferences = [each.requirement for each in preferred.packages if _PIN.fullmatch(each.requirement)]
        if declared.is_bare_workspace:
            return self._compiled([self._exported()], preferences)
        if declared.is_uv_project and lock.name.endswith(("uv.lock", ".py.lock")):
            return self._compile_from_uv_lock(file)
        if declared.is_requirements_file:
            preferences.insert(0, self._included(file))
        arguments = self._held_to_pins(file)
        held_to = f" with the versions that {lock.name} pins" * bool(lock.pins)
        try:
            return self._compiled(
                arguments, preferences, held_to, self._search_order(declared.sources.before)
            )
        except PplError as error:
            # A pylock.toml names the public index too, so the server's own get the first try.
            if not (lock.indexes and _NOT_OFFERED.search(error.detail)):
                raise
            return self._compiled(arguments, preferences, held_to, self._search_order(sorted(lock.indexes)))

    def _held_to_pins(self, file: Path) -> list[str | Path]:
        """uv's arguments for a project whose lock, if it has one, is another tool's."""
        declared, pins = self._declared, self._pins
        listed = (
            pins.everything() if declared.is_only_a_lock else declared.table_as_requirements(pins.versions)
        )
        is_translated = declared.is_only_a_lock or declared.table
        arguments: list[str | Path] = [self._file_of(listed) if is_translated else file]
        arguments += self._tied_to_sources(listed or declared.dependencies)
        arguments += [f"--find-links={folder}" for folder in sorted(pins.lock.folders)]
        if constraints := pins.constraints():
            arguments += ["--constraints", self._file_of(constraints)]
        # A requirements file, like a lock, names its commits itself.
        if not (declared.is_requirements_file or declared.is_only_a_lock) and (
            commits := pins.overrides(listed or declared.dependencies)
        ):
            arguments += ["--overrides", self._file_of(commits)]
        return arguments

    def _tied_to_sources(self, requirements: Sequence[str]) -> list[Path]:
        """A project that repeats the requirements that name a source, since only a project can tell uv so."""
        named = self._declared.sources.named
        lines = [(canonicalize_name(Package(requirement=each.strip()).name), each) for each in requirements]
        if not (tied := [(name, line) for name, line in lines if name in named and "@" not in line]):
            return []
        urls = {name: named[name] or self._default_index for name, _ in tied}
        uv = {
            "index": [{"name": name, "url": url, "explicit": True} for name, url in urls.items()],
            "sources": {name: {"index": name} for name in urls},
            "workspace": {},
        }
        project = {"name": "named-sources", "version": "0", "dependencies": [line for _, line in tied]}
        file = self._uv.folder() / "pyproject.toml"
        file.write_text(as_toml({"project": project, "tool": {"uv": uv}}), encoding="utf-8")
        return [file]

    def _search_order(self, before: list[str]) -> dict[str, str]:
        """uv searches UV_INDEX, then UV_EXTRA_INDEX_URL, and its default index last."""
        servers, after = self._uv.indexes.variables, self._declared.sources.after
        variables = {"UV_INDEX": " ".join([*before, *servers.get("UV_INDEX", "").split()])}
        if after:
            extra = [*servers.get("UV_EXTRA_INDEX_URL", "").split(), self._default_index, *after[:-1]]
            variables |= {
                "UV_EXTRA_INDEX_URL": " ".join(extra),
                "UV_DEFAULT_INDEX": after[-1],
                "UV_INDEX_URL": "",
            }
        return variables

    @cached_property
    def _default_index(self) -> str:
        """The URL of the server's, which may be the one that is built into uv."""
        output = self._compiled(["--no-config", self._file_of([])], [])
        return next((url for kind, url in _OPTION.findall(output) if kind == "index-url"), "")

    def _compile_from_uv_lock(self, file: Path) -> str:
        exported = self._exported()
        pinned = [each.requirement for each in read_pins(_text(exported))]
        arguments: list[str | Path] = [file]
        # uv ignores a git commit among its preferences, so commits are given as overrides. Those drop the
        # extras that were asked for, so the lock's packages are all required too.
        if commits := [each for each in pinned if " @ git+" in each]:
            remote = [each for each in pinned if _REMOTE.match(each)]
            arguments += [self._file_of(remote), "--overrides", self._file_of(commits)]
        return self._compiled(arguments, [self._included(exported)])

    def _compiled(
        self,
        arguments: list[str | Path],
        preferences: list[str],
        held_to: str = "",
        variables: Mapping[str, str] = {},
    ) -> str:
        # uv prefers the versions that its output file already holds, and keeps the hashes written there.
        # The first mention of a package wins.
        answer = self._uv.folder()
        (answer / "lock.txt").write_text("\n".join(preferences), encoding="utf-8")
        return _text(self._ask([*_COMPILE.split(), *arguments], answer, held_to, variables))

    def _included(self, file: Path) -> str:
        """A line for uv's output file. Its path is relative, since the server's own may hold spaces."""
        return f"-r ../../{file.relative_to(self._uv.scratch)}"

    def _file_of(self, lines: list[str]) -> Path:
        file = self._uv.folder() / "requirements.txt"
        file.write_text("\n".join(lines), encoding="utf-8")
        return file

    def _exported(self) -> Path:
        """What uv's own lock pins. As for `uv run`, uv first brings it up to date, here only in the copy."""
        declared = self._declared
        if declared.file and declared.script_block:
            return self._ask([*_EXPORT.split(), "--script", self._copy.of(declared.file)], self._uv.folder())
        return self._ask([*_EXPORT.split(), "--no-default-groups"], self._uv.folder())

    def _ask(
        self, arguments: list[str | Path], answer: Path, held_to: str = "", variables: Mapping[str, str] = {}
    ) -> Path:
        """Run uv in the project, and give the file that it wrote."""
        declared, uv = self._declared, self._uv
        options: list[str | Path] = ["--python", uv.python.path, "--output-file", answer / "lock.txt"]
        run = partial(
            uv.run,
            [*arguments, *options, *(["--no-config"] if declared.is_component else [])],
            failure=f"The dependencies in {declared.name} could not be resolved{held_to}.",
            cwd=self._copy.folder,
            write=[self._copy.root, answer.parent],
        )
        variables = {**variables, **self._like_pip()}
        try:
            run(variables=variables)
        except PplError as error:
            if "not found in the package registry" in error.detail:
                # uv says that an index refused it only when it may not go on to the next one.
                run(variables=variables | {"UV_INDEX_STRATEGY": "first-index"})
            raise
        return uv.take(answer) / "lock.txt"

    def _like_pip(self) -> dict[str, str]:
        """Settings that give what was written for pip its meaning there."""
        declared, variables = self._declared, {}
        has_sources = declared.sources.before or declared.sources.after
        if not declared.is_uv_project or has_sources or os.environ.get("PIP_EXTRA_INDEX_URL"):
            # A version that the first index lacks is looked for in the next.
            variables["UV_INDEX_STRATEGY"] = self._uv.indexes.variables.get(
                "UV_INDEX_STRATEGY", "unsafe-first-match"
            )
        if declared.has_option("-i", "--index-url"):
            variables |= dict.fromkeys(DEFAULT_INDEX_VARIABLES, "")
        if declared.has_option("--pre"):
            variables["UV_PRERELEASE"] = "allow"
        return variables

    def _checked(self, package: Package, output: str) -> Package:
        """The package as a lock holds it. It is checked, since a build script can alter uv's answer."""
        requirement = package.requirement
        if _COMMIT.fullmatch(requirement):
            return Package(requirement=self._with_login(requirement))
        if not _PIN.fullmatch(requirement) and not _DOWNLOAD.fullmatch(requirement):
            package = replace(
                package, requirement=self._copy.path_meant_by(requirement.rpartition(" @ ")[2]), index=""
            )
            if (self._source / package.path).is_dir():
                return package
        if not package.hashes and package.index:
            package = replace(package, hashes=self._listed_hashes(package))
        if not package.hashes or not all(map(_HASH.fullmatch, package.hashes)):
            raise unlockable(requirement, "has no hash")
        if all(each.startswith("md5:") for each in package.hashes):
            self._warnings.append(f"The index of {requirement} gives only MD5 hashes, so those are locked.")
        if _PIN.fullmatch(requirement):
            return self._with_origin(package, output)
        # uv keeps the hashes that were written for a pin, but computes those of a file afresh.
        text = self._declared.text if self._declared.is_requirements_file else ""
        if "--hash" in text and not any(each in text for each in package.hashes):
            raise unlockable(requirement, "has none of the hashes that the requirements list")
        return package

    def _with_origin(self, package: Package, output: str) -> Package:
        """uv names each package's index. Only the options at the top of its output say what kind that is."""
        declared, location = self._declared, package.index.rstrip("/")
        kinds = {without_login(url).rstrip("/"): kind for kind, url in _OPTION.findall(output)}
        is_default = kinds.get(location) == "index-url" and location.partition("://")[2] not in declared.text
        if declared.sources.after or "" in declared.sources.named.values():
            is_default = location == self._default_index.rstrip("/")
        if not location or is_default or self._uv.indexes.has(location):
            return replace(package, index="")
        if location.startswith(("http://", "https://")):
            is_page = kinds.get(location) == "find-links" or location in declared.flat_indexes
            url = self._with_login(package.index)
            return replace(package, index="", links=url) if is_page else replace(package, index=url)
        folder = self._copy.path_meant_by(location)
        # A folder is either a flat list of files, or an index with a subfolder for each package.
        if (self._source / (subfolder := f"{folder}/{package.requirement.partition('=')[0]}")).is_dir():
            folder = subfolder
        return replace(package, index="", links=folder, content=hash_folder(self._source / folder))

    def _with_login(self, url: str) -> str:
        """Put back the login that the project wrote for the URL's host, which uv leaves out of its answer."""
        start, _, rest = without_login(url).partition("://")
        written = re.search(rf"://([^/\s@]+@){re.escape(rest.partition('/')[0])}/", self._declared.text)
        return f"{start}://{written[1]}{rest}" if written else url

    def _listed_hashes(self, package: Package) -> list[str]:
        """uv's usual answer lacks the hashes that a page of links gives, but its pylock.toml has them."""
        uv, answer = self._uv, self._uv.folder()
        pin = self._file_of([f"--find-links {self._with_login(package.index)}", package.requirement])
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

    def _own_package(self, path: str) -> list[Package | SourcePackage]:
        """Many applications name a build backend and are never built, so a failure here only warns."""
        try:
            return [self._copy.lock_folder(path, self._uv)]
        except PplError as error:
            if error.code == "unavailable":
                raise
            self._warnings.append(
                "The project itself does not build from the files that were sent, so it is not installed as a"
                " package. Its modules can still be imported."
            )
            return []


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
