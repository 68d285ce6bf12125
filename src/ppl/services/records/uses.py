"""What depends on what: it keeps used things from being deleted, and makes proposals stale."""

from collections.abc import Callable, Collection

from sqlalchemy import ColumnElement, delete, exists, select
from sqlalchemy.orm import Session

from ppl.access.caller import Caller
from ppl.access.seals import Effect
from ppl.api.requests import AGENT_PAGE
from ppl.errors import PplError
from ppl.services.records.events import close_proposal
from ppl.services.records.views import and_more
from ppl.store.applications import Application
from ppl.store.backends import Backend
from ppl.store.base import Named, Record
from ppl.store.deployments import Deployment
from ppl.store.domains import Domain
from ppl.store.evals import Eval
from ppl.store.oversight import Proposal, Use
from ppl.store.people import Owned, Team
from ppl.suggestions import SealedCommand

Dependant = Backend | Deployment | Application | Domain | Eval
# The digests of a backend's test cases are recorded under the backend's id plus this suffix.
TESTS = "/tests"


def record(db: Session, owner_id: str, used_ids: Collection[str] = ()) -> None:
    """Replace all that `owner_id` depends on."""
    before = used_by(db, owner_id)
    if dropped := before.difference(used_ids):
        db.execute(delete(Use).where(Use.owner_id == owner_id, Use.used_id.in_(dropped)))
    db.add_all(Use(owner_id=owner_id, used_id=used) for used in set(used_ids) - before)


def used_by(db: Session, owner_id: str) -> set[str]:
    return set(db.scalars(select(Use.used_id).where(Use.owner_id == owner_id)))


def dependants(db: Session, used_id: str) -> list[Dependant]:
    owners = select(Use.owner_id).where(Use.used_id == used_id)
    return [
        *db.scalars(select(Deployment).where(Deployment.id.in_(owners))),
        *db.scalars(select(Application).where(Application.id.in_(owners))),
        *db.scalars(select(Domain).where(Domain.id.in_(owners))),
        *db.scalars(select(Backend).where(Backend.id.in_(owners))),
        *db.scalars(select(Eval).where(Eval.id.in_(owners))),
    ]


def is_unused(kind: type[Record]) -> ColumnElement[bool]:
    return ~exists().where(Use.used_id == kind.id, is_current())


def is_current() -> ColumnElement[bool]:
    """A proposal keeps its rows after it is closed, so those count only while it is open."""
    waiting = select(Proposal.id).where(Proposal.status.in_(("pending", "running")))
    return ~Use.owner_id.startswith(Proposal.prefix) | Use.owner_id.in_(waiting)


def deployments_using(db: Session, used_id: str) -> list[Deployment]:
    return [dependant for dependant in dependants(db, used_id) if isinstance(dependant, Deployment)]


def is_used_where_protected(db: Session, used_id: str) -> bool:
    return any(deployment.endpoint.runtime.protected for deployment in deployments_using(db, used_id))


def effects_of_renaming(db: Session, used: Owned, name: str | None, display_name: str | None) -> list[Effect]:
    """People find what runs in production by its name, so another thing must not be able to take it."""
    is_renamed = name not in (None, used.name) or display_name not in (None, used.display_name)
    if not (is_renamed and is_used_where_protected(db, used.id)):
        return []
    action = (
        f"rename the {used.noun} {used.name}, which a protected deployment uses, to {name or display_name}"
    )
    return [Effect(action, used.team_id)]


def described_dependants(
    db: Session, caller: Caller, used_id: str, note: Callable[[Dependant], str] = lambda _: ""
) -> list[str]:
    return described(db, caller, dependants(db, used_id), note)


def described(
    db: Session, caller: Caller, users: list[Dependant], note: Callable[[Dependant], str] = lambda _: ""
) -> list[str]:
    """The caller's own come first. Anyone may list the teams, but only members may know a team's records."""
    own, others = [], {}
    for each in users:
        if caller.has_role(_team_of(each), "viewer"):
            own.append(each)
        else:
            others[_team_of(each), each.noun] = "an" if isinstance(each, Application | Eval) else "a"
    teams = dict(db.execute(select(Team.id, Team.name)).all()) if others else {}
    shown = own[:AGENT_PAGE] if caller.is_agent else own
    return [
        *(f"{each.noun} {_name_of(each)} ({each.id}){note(each)}" for each in shown),
        *and_more(len(own) - len(shown)),
        *(f"{article} {noun} of the team {teams[team]}" for (team, noun), article in others.items()),
    ]


def require_unused(db: Session, caller: Caller, used: Named) -> None:
    if not (found := dependants(db, used.id)):
        return
    first = found[0]
    if not caller.has_role(_team_of(first), "viewer"):
        suggestion = f"ppl team get {_team_of(first)}"
    elif isinstance(first, Deployment):
        endpoint = first.endpoint
        suggestion = f"ppl backend undeploy {endpoint.backend_id} --runtime {endpoint.runtime_id}"
        suggestion = SealedCommand(suggestion) if endpoint.runtime.protected else suggestion
    else:
        suggestion = f"ppl {first.noun} get {first.id}"
    raise PplError(
        "in_use",
        f"The {used.noun} {used.name} is in use.",
        detail="Used by " + ", ".join(described_dependants(db, caller, used.id)) + ".",
        suggestion=suggestion,
    )


def place(backend_id: str, runtime_id: str) -> str:
    """An id for whatever runs there, on which a proposal can depend even before the first deploy."""
    return f"{backend_id}@{runtime_id}"


def releases_of(component_id: str) -> str:
    """An id for the set of a component's releases, on which a proposal can depend."""
    return f"{component_id}/releases"


def moved(db: Session, used_id: str, reason: str) -> None:
    """Make stale each pending proposal that relies on `used_id` staying as it was."""
    relying = Proposal.id.in_(select(Use.owner_id).where(Use.used_id == used_id))
    for proposal in db.scalars(select(Proposal).where(Proposal.status == "pending", relying)).all():
        close_proposal(db, proposal, "stale", reason)


def _name_of(dependant: Dependant) -> str:
    return dependant.endpoint.name if isinstance(dependant, Deployment) else dependant.name


def _team_of(dependant: Dependant) -> str:
    return dependant.endpoint.backend.team_id if isinstance(dependant, Deployment) else dependant.team_id
