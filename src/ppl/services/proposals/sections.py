"""Turns a proposal's facts into the diffs and statements that a person reads."""

from collections.abc import Callable, Iterator

from sqlalchemy import select

from ppl.api import version_diff as api
from ppl.api.component import Get
from ppl.api.proposal import Section
from ppl.build.lock import read_lock
from ppl.formats.model import FILE_TYPES, FileSlot
from ppl.services.common.facts import Built, Code, Facts, Files, Lines, Part, Shown, Stored
from ppl.services.components import versions
from ppl.services.components.component import version_meant
from ppl.services.context import Context, serves
from ppl.services.proposals import evidence, source_diff
from ppl.services.proposals.line_diff import line_diff
from ppl.services.records.releases import signature_text
from ppl.store.assets import Version


def sections(ctx: Context, facts: Facts) -> list[Section]:
    return [section for part in facts.parts for section in _sections(ctx, part)]


def _sections(ctx: Context, part: Part) -> Iterator[Section]:
    match part:
        case Shown(section):
            yield section
        case Lines(title=title, old=old, new=new):
            if lines := line_diff(old, new):
                yield Section(title=title, kind="diff", lines=lines)
        case Files(title=title):
            yield from source_diff.compare(title, _entries(ctx, part.old), _entries(ctx, part.new))
        case Code(title=title):
            about = [*_origin(part.new), *evidence.summary(ctx, part.new)]
            yield Section(title=f"{title} ({part.against})", kind="text", lines=about)
            for aspect, describe in _ASPECTS.items():
                before = describe(part.old) if part.old else []
                yield from _sections(
                    ctx, Lines(title=f"{title}: {aspect}", old=before, new=describe(part.new))
                )
            was = Stored(name=title, digest=part.old.digest) if part.old else None
            yield from _sections(
                ctx, Files(title=title, old=was, new=Stored(name=title, digest=part.new.digest))
            )


def _entries(ctx: Context, stored: Stored | None) -> source_diff.Entries:
    if stored is None:
        return {}
    path = ctx.workspace.blobs.path(stored.digest)
    return (
        source_diff.folder_entries(path)
        if stored.is_folder
        else source_diff.file_entries(path, stored.name, stored.digest)
    )


def _origin(built: Built) -> Iterator[str]:
    yield f"Built for {built.created_by}; digest {built.digest[:12]}."
    if built.git_commit:
        state = "with a clean tree" if built.git_clean else "with uncommitted changes"
        yield f"Its publisher reports the git commit {built.git_commit}, {state}."


def _interface(built: Built) -> list[str]:
    manifest = built.manifest
    return [
        signature_text(manifest),
        # Two versions can have the same files, and differ only in this.
        *([f"runs {manifest.entry}"] if manifest.entry else []),
        *(
            f"{'secret' if each.secret else 'parameter'} {key}: {each.type}"
            for key, each in manifest.parameters.items()
        ),
        *(f"file {slot}: {_file_types(each)}" for slot, each in manifest.files.items()),
    ]


def _file_types(slot: FileSlot) -> str:
    return "any type" if set(slot.file_types) == set(FILE_TYPES) else " | ".join(slot.file_types)


@serves(api.DIFF)
def diff(ctx: Context, request: api.Diff) -> api.Difference:
    """Two versions of a component, compared as a proposal would show them."""
    new = version_meant(ctx, Get(component=request.component, version=request.version), default="newest")
    component = new.component
    earlier = select(Version).where(versions.of(ctx, component), Version.number < new.number)
    old = (
        versions.find(ctx, component, request.against)
        if request.against
        else ctx.db.scalar(earlier.order_by(Version.number.desc()).limit(1))
    )
    code = Code(
        title=new.label,
        against=f"against v{old.number}" if old else "the first version",
        old=Built.of(old.content) if old else None,
        new=Built.of(new.content),
    )
    return api.Difference(
        id=component.id,
        name=component.name,
        version=new.number,
        against=old.number if old else None,
        changes=sections(ctx, Facts(parts=[code])),
    )


_ASPECTS: dict[str, Callable[[Built], list[str]]] = {
    "types": _interface,
    "dependencies": lambda built: read_lock(built.lock).pins(),
}
