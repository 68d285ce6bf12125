"""All that a proposal shows, in a form that is quick to work out and to compare.

Filing stores these facts. Approval works them out again, and goes ahead only if they are the same. Content is
named by its digest, so the diffs are made later, outside the write lock, and need no second look.
"""

import msgspec
from msgspec import Struct

from ppl.access.roles import Role
from ppl.api.backend import GraphView
from ppl.api.proposal import Gain, Section
from ppl.formats.model import Manifest
from ppl.store.assets import Content


class Built(Struct, kw_only=True):
    """A version's content. An overwrite's has no row until it is approved, so this is a copy."""

    digest: str
    manifest: Manifest
    lock: str
    # The names of the cases that ran without a fault when it was published.
    tests: list[str]
    created_by: str
    git_commit: str | None
    git_clean: bool | None

    @classmethod
    def of(cls, content: Content) -> "Built":
        return msgspec.convert(content, cls, from_attributes=True)


class Stored(Struct, kw_only=True):
    name: str
    digest: str
    is_folder: bool = True


class Shown(Struct, tag=True):
    """A section that needs no slow work."""

    section: Section


class Lines(Struct, tag=True, kw_only=True):
    title: str
    old: list[str]
    new: list[str]


class Code(Struct, tag=True, kw_only=True):
    title: str
    # Says what `old` is, such as "against the release v2".
    against: str
    old: Built | None
    new: Built


class Files(Struct, tag=True, kw_only=True):
    title: str
    old: Stored | None
    new: Stored


Part = Shown | Lines | Code | Files


class Facts(Struct, kw_only=True):
    actions: list[str] = []
    gains: list[Gain] = []
    parts: list[Part] = []
    graph: GraphView | None = None
    # The ids of the records behind the names, since two records can swap their names.
    relies_on: list[str] = []
    # The backends that it changes, and the records whose users it affects.
    affects: list[str] = []
    # The role that each effect needs, by team. None stands for the workspace.
    roles: list[tuple[str | None, Role]] = []


def is_same(one: object, other: object) -> bool:
    """Compares as JSON, since in Python 1 == 1.0 == True."""
    return msgspec.json.encode(one, order="deterministic") == msgspec.json.encode(
        other, order="deterministic"
    )
