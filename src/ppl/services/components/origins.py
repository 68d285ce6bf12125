"""Keeps one project from replacing another's component by mistake, since both are named after a function.

A component keeps the marks of the folders that it was published from (`cli/projects.py`). They prevent
accidents and prove nothing: roles and seals decide who may publish.
"""

import hashlib
import re

from sqlalchemy import select

from ppl import archive
from ppl.api import component as api
from ppl.errors import PplError
from ppl.formats.entry import split_entry
from ppl.services.common import lookup
from ppl.services.components.packages import Package
from ppl.services.context import Context
from ppl.store.assets import Component, Content, Version


def taken(ctx: Context, package: Package, sent: api.Publish) -> Version | None:
    """The newest version of the component that the package would join, if that has another source."""
    newest = _newest(ctx, package)
    if newest is None:
        return None
    old = newest.content
    is_identical = (old.digest, old.manifest.entry) == (package.upload.digest, package.entry)
    is_own = is_identical or (is_same_project(ctx, newest, sent) and not _is_still_there(old, package))
    return None if is_own else newest


def require_own(ctx: Context, package: Package, sent: api.Publish) -> None:
    if not sent.replace and (other := taken(ctx, package, sent)):
        raise conflict(f"The component {package.name}", other, package)


def claim(ctx: Context, component: Component, package: Package, sent: api.Publish) -> None:
    """Add the sender's marks to the component's, or with --replace put them in their place."""
    require_own(ctx, package, sent)
    is_known = shares_a_mark(ctx, component, sent)
    if sent.replace and (not is_known or taken(ctx, package, sent)):
        component.marks = [*sent.marks]
    # Equal content alone adds no marks, because two projects can start from the same example.
    elif sent.marks and is_known:
        kept = [mark for mark in _known(ctx, component) if mark != _named(sent.project)]
        component.marks = list(dict.fromkeys([*sent.marks, *kept]))[: api.MOST_MARKS]


def is_same_project(ctx: Context, version: Version, sent: api.Publish) -> bool:
    is_same_form = bool(version.content.manifest.entry) == bool(sent.entry)
    return is_same_form and shares_a_mark(ctx, version.component, sent)


def shares_a_mark(ctx: Context, component: Component, sent: api.Publish | api.Promote) -> bool:
    """Also true where a side has none: a component.yml names its component on purpose, and sends none."""
    ours, theirs = {*sent.marks, _named(sent.project)}, set(_known(ctx, component))
    if not sent.marks or _kinds(theirs) == {"component"}:
        return True
    shared = _kinds(ours & theirs)
    if "remote" in _kinds(ours) & _kinds(theirs):
        # Two repositories can start from one template, or be checked out at one path by a CI runner.
        shared -= {"history", "path"}
    return bool(shared)


def marks_for_a_copy(component: Component) -> list[str]:
    return component.marks or [f"component:{component.id}"]


def conflict(subject: str, other: Version, package: Package) -> PplError:
    content, entry = other.content, split_entry(package.entry)
    source = content.manifest.entry or "a component.yml"
    source += f" in a folder named {content.project}" if content.project else ""
    rename = "Change the name in component.yml"
    if entry:
        rename = f'Set name = "{package.name}_2" under [tool.ppl."{entry}"] in pyproject.toml'
    return PplError(
        "conflict",
        f"{subject} comes from another project or file, which this would replace.",
        detail=f"{other.created_by} published {other.label} from {source}.\n"
        f"To keep both, rename this one. {rename}.\nTo replace that one, add --replace.",
        suggestion="ppl docs get concepts/functions",
        fields={"name": "taken"},
    )


def _known(ctx: Context, component: Component) -> list[str]:
    """Until it is first published with marks, a component knows its project only by the folder's name."""
    if component.marks:
        return component.marks
    names = ctx.db.scalars(select(Content.project).filter_by(component_id=component.id).distinct())
    return [*marks_for_a_copy(component), *(_named(name) for name in names if name)]


def _newest(ctx: Context, package: Package) -> Version | None:
    component = lookup.named_in_team(ctx, Component, package.name, package.team_id)
    if component is None:
        return None
    newest = select(Version).filter_by(component_id=component.id).order_by(Version.number.desc())
    return ctx.db.scalar(newest.limit(1))


def _is_still_there(old: Content, package: Package) -> bool:
    """Whether the project still has the earlier function. If so, this one is not that function moved."""
    entry = split_entry(old.manifest.entry)
    if entry is None or old.manifest.entry == package.entry:
        return False
    code = archive.read_member(package.upload.path, entry.path) or b""
    return bool(re.search(rb"(?m)^((async +)?def +|class +)?%b\b" % entry.name.encode(), code))


def _named(folder: str) -> str:
    return f"name:{hashlib.sha256(folder.rpartition('/')[2].encode()).hexdigest()[:20]}"


def _kinds(marks: set[str]) -> set[str]:
    return {mark.partition(":")[0] for mark in marks}
