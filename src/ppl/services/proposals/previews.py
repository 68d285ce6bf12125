"""What is stored with a proposal for its readers, and the backends that it affects."""

import json
from collections.abc import Iterator

import msgspec
from msgspec import Struct
from sqlalchemy import select

from ppl.api.proposal import Section, TestEvidence
from ppl.api.table import TABLE
from ppl.services.common.facts import Facts
from ppl.services.common.proposable import naming_fields
from ppl.services.context import Context
from ppl.services.proposals import evidence
from ppl.services.proposals.sections import sections
from ppl.services.records import uses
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


def complete(ctx: Context, proposal_id: str, facts: Facts, team_id: str) -> None:
    """Make the diffs and run the released cases, outside the write lock."""
    _store(ctx, proposal_id, changes=sections(ctx, facts))
    _store(ctx, proposal_id, tests=evidence.gather(ctx, facts, team_id))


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
