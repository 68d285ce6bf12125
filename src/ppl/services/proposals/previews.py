"""What a proposal's readers see: its settings, its diffs and the backends that it affects."""

import json
from collections.abc import Callable, Iterator

import msgspec
from msgspec import Struct
from sqlalchemy import select

from ppl.api import version_diff as api
from ppl.api.component import Get
from ppl.api.proposal import Section, TestEvidence
from ppl.api.table import TABLE
from ppl.build.lock import read_lock
from ppl.formats.model import FILE_TYPES, FileSlot
from ppl.services.common.facts import Built, Code, Facts, Files, Lines, Part, Shown, Stored
from ppl.services.common.proposable import naming_fields
from ppl.services.components import evidence, versions
from ppl.services.components.component import version_meant
from ppl.services.context import Context, serves
from ppl.services.proposals import diffs
from ppl.services.records import uses
from ppl.services.records.releases import signature_text
from ppl.services.text_diff import line_diff
from ppl.store.assets import Version
from ppl.store.backends import Backend
from ppl.store.deployments import Deployment
from ppl.store.oversight import Proposal
from ppl.store.people import Team

# These fields pick a record, a version or content, which the actions and the diffs show in full.
SELECTORS = {
    *("version", "overwrite", "revision", "to", "key", "token"),
    *("package", "entry", "project", "marks", "git"),
}


class Preview(Struct, kw_only=True):
    facts: Facts
    # What the command warned of when it was rehearsed.
    warnings: list[str] = []
    # These take time, so they are added after the filing has committed.
    changes: list[Section] | None = None
    tests: TestEvidence | None = None


def of(proposal: Proposal) -> Preview:
    return msgspec.convert(proposal.preview, Preview)


def changes(ctx: Context, proposal: Proposal) -> list[Section]:
    preview = of(proposal)
    stated = {"What it sets": list(settings(proposal)), "What else follows": preview.warnings}
    return [
        *(Section(title=title, kind="text", lines=lines) for title, lines in stated.items() if lines),
        # The diffs are stored just after the filing, so an early reader has them made on the spot.
        *(sections(ctx, preview.facts) if preview.changes is None else preview.changes),
    ]


def settings(proposal: Proposal) -> Iterator[str]:
    """Every value that the command was given. It is read from the steps that will run, so none is missed."""
    for step in proposal.steps:
        selectors = SELECTORS.union(name for name, _ in naming_fields(TABLE[step["operation"]].request))
        for name, value in step["request"].items():
            if name not in selectors:
                yield from _setting(name.replace("_", "-"), value)


def _setting(flag: str, value: object) -> Iterator[str]:
    if isinstance(value, bool):
        yield f"--{flag}" if value else f"--no-{flag}"
        return
    first, *rest = (value if isinstance(value, str) and value.strip() else json.dumps(value)).splitlines()
    yield f"--{flag}: {first}"
    # The bar keeps a line of the value from passing for another flag.
    yield from (f"| {line}" for line in rest)


def complete(
    ctx: Context, proposal_id: str, facts: Facts, team_id: str, graph: evidence.WholeGraph | None
) -> None:
    """Make the diffs and run the released cases, outside the write lock."""
    _store(ctx, proposal_id, changes=sections(ctx, facts))
    _store(ctx, proposal_id, tests=evidence.gather(ctx, facts, team_id, graph))


def affected_backends(ctx: Context, facts: Facts) -> list[str]:
    """The backends that it affects now. Those of a team that the reader is not in go unnamed."""
    backends = set(ctx.db.scalars(select(Backend).where(Backend.id.in_(facts.affects))))
    for used_id in set(facts.affects) - {backend.id for backend in backends}:
        for user in uses.dependants(ctx.db, used_id):
            if isinstance(user, Backend | Deployment):
                backends.add(user if isinstance(user, Backend) else user.endpoint.backend)
    teams = dict(ctx.db.execute(select(Team.id, Team.name)).all())
    return sorted(
        {
            each.name
            if ctx.caller.has_role(each.team_id, "viewer")
            else f"a backend of the team {teams[each.team_id]}"
            for each in backends
        }
    )


def _store(ctx: Context, proposal_id: str, **parts: object) -> None:
    stored = msgspec.to_builtins(parts)
    with ctx.work.writing() as db:
        proposal = db.scalars(select(Proposal).filter_by(id=proposal_id)).one()
        proposal.preview = proposal.preview | stored


def sections(ctx: Context, facts: Facts) -> list[Section]:
    """Functions of one project share its files and dependencies, so each diff is given once."""
    listed: list[Section] = []
    # A key is a section's title without its component's label, and its lines. A value is the first such
    # section, and the labels of the components that share it.
    shared: dict[tuple[str, ...], tuple[Section, list[str]]] = {}
    for part in facts.parts:
        for section in _sections(ctx, part):
            if not (isinstance(part, Code) and section.title.startswith(f"{part.title}: ")):
                listed.append(section)
                continue
            subject = section.title.removeprefix(part.title)
            first, labels = shared.setdefault((subject, *section.lines), (section, []))
            if not labels:
                listed.append(section)
            labels.append(part.title)
            first.title = ", ".join(dict.fromkeys(labels)) + subject
    return listed


def _sections(ctx: Context, part: Part) -> Iterator[Section]:
    match part:
        case Shown(section):
            yield from diffs.with_long_values_apart(section) if section.kind == "diff" else [section]
        case Lines(title=title, old=old, new=new):
            if lines := line_diff(old, new):
                yield Section(title=title, kind="diff", lines=lines)
        case Files(title=title):
            yield from diffs.compare(title, _entries(ctx, part.old), _entries(ctx, part.new))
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


def _entries(ctx: Context, stored: Stored | None) -> diffs.Entries:
    if stored is None:
        return {}
    path = ctx.workspace.blobs.path(stored.digest)
    return (
        diffs.folder_entries(path)
        if stored.is_folder
        else diffs.file_entries(path, stored.name, stored.digest)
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
