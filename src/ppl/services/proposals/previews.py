"""What is stored with a proposal for its readers, and the backends that it affects."""

import msgspec
from msgspec import Struct
from sqlalchemy import select

from ppl.api.backend import GraphView
from ppl.api.proposal import Section, TestEvidence
from ppl.services.common import uses
from ppl.services.common.facts import Facts
from ppl.services.context import Context
from ppl.services.proposals import evidence
from ppl.services.proposals.sections import sections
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


def affected_backends(ctx: Context, preview: Preview) -> list[str]:
    """The backends that it affects now. Those of a team that the reader is not in go unnamed."""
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
