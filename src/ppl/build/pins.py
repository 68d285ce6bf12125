"""Holds a resolution to what the project's own lock files pin, and checks its result against them."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import Specifier
from packaging.utils import canonicalize_name
from packaging.version import Version

from ppl.build.declaration import Declaration
from ppl.build.interpreters import Python
from ppl.build.lock import Package, dependency_error, without_login
from ppl.build.lock_files import LockFile, Pin, read_lock_file
from ppl.errors import PplError


class Pins:
    def __init__(self, declared: Declaration, python: Python) -> None:
        self._declared = declared
        self._environment = {
            "python_version": python.minor,
            "python_full_version": python.version,
            "implementation_version": python.version,
        }
        locks = [read_lock_file(path) for path in declared.lock_files]
        # The first that pins anything decides, and the others must agree with it.
        self.lock, *self._others = sorted(locks, key=lambda each: not each.pins) or [LockFile("")]
        self._by_name = self._grouped(self.lock)

    @property
    def versions(self) -> dict[str, str]:
        return {name: pins[-1].version for name, pins in self._by_name.items()}

    def everything(self) -> list[str]:
        """The requirements of a project that has only a lock."""
        return [pin.requirement for pin in self.lock.pins if self.lock.applies(pin, self._environment)]

    def constraints(self) -> list[str]:
        """An older poetry.lock does not say which of several versions is for this Python, so uv chooses."""
        lines = []
        for name, pins in self._by_name.items():
            if versions := sorted({pin.version for pin in pins if pin.version}, key=Version):
                low, high = (Version(each).public for each in (versions[0], versions[-1]))
                lines.append(f"{name}=={versions[0]}" if len(versions) == 1 else f"{name}>={low},<={high}")
        return lines

    def overrides(self, requirements: Iterable[str]) -> list[str]:
        """The locked commits. An override replaces a whole requirement, so it has to repeat the extras."""
        direct, lines = defaultdict(list), []
        for line in requirements:
            with contextlib.suppress(InvalidRequirement):
                direct[canonicalize_name(Requirement(line).name)].append(Requirement(line))
        for name, [pin, *_] in self._by_name.items():
            if pin.commit:
                wanted = direct[canonicalize_name(name)]
                if wanted and not any(self._is_commit_for(each, pin) for each in wanted):
                    raise self._out_of_date(self.lock, f"It has {pin.requirement}.", self._declared.name)
                extras = self.lock.extras.get(name, set()).union(*(each.extras for each in wanted))
                brackets = f"[{','.join(sorted(extras))}]" * bool(extras)
                lines.append(f"{name}{brackets} @ {pin.location}")
        return lines

    def check(self, packages: list[Package], warnings: list[str]) -> None:
        resolved = [each for each in packages if not each.requirement.startswith("./")]
        for other in self._others:
            pinned = self._grouped(other)
            for each in resolved:
                if (pins := pinned.get(each.name)) and not any(_is_met(pin, each) for pin in pins):
                    detail = f"It has {pins[0].requirement}, and not {each.requirement}."
                    raise self._out_of_date(other, detail, self.lock.name)
        unpinned = []
        for each in resolved:
            pins = [pin for pin in self._by_name.get(each.name, []) if _is_met(pin, each)]
            self._check_hashes(each, pins)
            # Some locks say nothing of a package that is named by the URL of its file.
            if not pins and " @ http" not in each.requirement:
                unpinned.append(each.requirement)
        if unpinned and self.lock.name:
            warnings.append(
                f"{self.lock.name} is out of date, or is for another platform. These were chosen without it:"
                f" {without_login(', '.join(unpinned))}."
            )

    def _grouped(self, lock: LockFile) -> dict[str, list[Pin]]:
        """Markers only choose among a package's pins. A lone pin holds wherever its package is needed."""
        grouped = defaultdict(list)
        for pin in lock.pins:
            grouped[pin.name].append(pin)
        return {
            name: [pin for pin in pins if lock.applies(pin, self._environment)] or pins
            for name, pins in grouped.items()
        }

    def _is_commit_for(self, wanted: Requirement, pin: Pin) -> bool:
        """False if the project has since asked for another repository, branch or tag."""
        repository = without_login(pin.location).partition("://")[2].rpartition("@")[0].removesuffix(".git")
        reference = urlsplit(wanted.url or "").path.partition("@")[2]
        is_same = pin.reference is None or reference == pin.reference or pin.commit.startswith(reference)
        return is_same and repository in self._declared.text

    def _check_hashes(self, package: Package, pins: list[Pin]) -> None:
        """The same version from another index could be a stranger's package under a private one's name."""
        locked = {each for pin in pins if pin.requirement == package.requirement for each in pin.hashes}
        offered = {each for each in package.hashes if each.startswith("sha256:")}
        if locked and offered and locked.isdisjoint(offered):
            raise dependency_error(
                f"{without_login(package.requirement)} has none of the hashes that {self.lock.name} lists.",
                "It was locked from another index than the one that has it here.",
            )

    def _out_of_date(self, lock: LockFile, detail: str, other: str) -> PplError:
        return PplError(
            "build_failed",
            f"{lock.name} and {other} disagree.",
            detail=without_login(detail),
            suggestion="Update the older one. If it is not in use, delete it or name it in .pplignore.",
        )


def _is_met(pin: Pin, package: Package) -> bool:
    if pin.location:
        return pin.commit in package.requirement and " @ " in package.requirement
    _, is_pin, version = package.requirement.partition("==")
    # By a specifier's rules, 2.1+cpu is a build of 2.1.
    return bool(is_pin) and Specifier(f"=={pin.version}").contains(version, prereleases=True)
