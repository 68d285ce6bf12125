"""A proposal's stored preview, and the sections that its facts give."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct
from sqlalchemy import select

from ppl.api.backend import GraphView
from ppl.api.proposal import Section, TestEvidence
from ppl.services.common import uses
from ppl.services.common.facts import Built, Code, Facts, Files, Lines, Part, Shown, Stored
from ppl.services.components import versions
from ppl.services.context import Context
from ppl.services.proposals import evidence, source_diff
from ppl.services.proposals.line_diff import line_diff
from ppl.store.backends import Backend
from ppl.store.deployments import Deployment
from ppl.store.oversight import Proposal
from ppl.store.people import Team


class Preview(Struct, kw_only=True):
    # A proposal that 0.1.0 filed has no facts. It has `graph` and `affected_backends` instead.
    facts: Facts | None = None
    graph: GraphView | None = None
    affected_backends: list[str] = []
    # These take time, so they are added after the filing has committed.
    changes: list[Section] | None = None
    tests: TestEvidence | None = None


def of(proposal: Proposal) -> Preview:
    return msgspec.convert(proposal.preview, Preview)


def complete(ctx: Context, proposal_id: str, facts: Facts, team_id: str) -> None:
    """Make the diffs and run the released cases, outside the write lock."""
    _store(ctx, proposal_id, changes=sections(ctx, facts))
    _store(ctx, proposal_id, tests=evidence.gather(ctx, facts, team_id))


def sections(ctx: Context, facts: Facts) -> list[Section]:
    return [section for part in facts.parts for section in _sections(ctx, part)]


def affected_backends(ctx: Context, preview: Preview) -> list[str]:
    """As they are now, and as this reader may know them."""
    if preview.facts is None:
        named = ctx.db.scalars(select(Backend).where(Backend.name.in_(preview.affected_backends)))
        seen = {backend.name for backend in named if ctx.caller.has_role(backend.team_id, "viewer")}
        return sorted(
            {name if name in seen else "a backend of another team" for name in preview.affected_backends}
        )
    backends = set(ctx.db.scalars(select(Backend).where(Backend.id.in_(preview.facts.affects))))
    for used_id in set(preview.facts.affects) - {backend.id for backend in backends}:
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
            for aspect, describe in (("types", _interface), ("dependencies", _dependencies)):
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


def _dependencies(built: Built) -> list[str]:
    return versions.dependencies(built.lock)


def _interface(built: Built) -> list[str]:
    manifest = built.manifest
    return [
        versions.signature_text(manifest),
        # Two versions can have the same files, and differ only in this.
        *([f"runs {manifest.entry}"] if manifest.entry else []),
        *(
            f"{'secret' if each.secret else 'parameter'} {key}: {each.type}"
            for key, each in manifest.parameters.items()
        ),
        *(f"file {slot}: {' | '.join(each.file_types)}" for slot, each in manifest.files.items()),
    ]
