"""`ppl unused`: what can go without anyone missing it, and what keeps each of the other records."""

from collections import defaultdict

from sqlalchemy import select

from ppl.access.profiles import holds
from ppl.api import deletion as api
from ppl.api.results import Page
from ppl.api.table import TABLE
from ppl.services import application
from ppl.services.collection import KEPT_DEPLOYMENTS
from ppl.services.common import lookup
from ppl.services.context import Context, serves
from ppl.services.deployments import endpoints
from ppl.services.deployments.eval_runs import evals_of
from ppl.services.records import uses
from ppl.store.applications import Application
from ppl.store.assets import Component, File, Secret
from ppl.store.backends import Backend
from ppl.store.deployments import Deployment, Endpoint, Runtime
from ppl.store.leases import Leasable
from ppl.store.oversight import Proposal, Use
from ppl.store.people import Owned
from ppl.store.volumes import Volume

# A kind uses only kinds that come after it.
_KINDS = (Application, Backend, Component, File, Volume, Secret)


@serves(api.UNUSED)
def unused(ctx: Context, request: api.Look) -> Page[api.Surveyed]:
    survey = Survey(ctx, lookup.working_team(ctx, "viewer"), request.undeploy)
    page = lookup.page_of(ctx, request, [*survey.unused, *survey.kept])
    rows = [
        api.Surveyed(
            id=each.id,
            name=each.label if isinstance(each, Volume) else each.name,
            kind=each.noun,
            status="kept" if each in survey.kept else "unused",
            kept_by=survey.kept.get(each, ""),
        )
        for each in page.items
    ]
    return Page(page.count, rows)


class Survey:
    """A team's records in the request's lease, or in none. One that only unused records use is unused too."""

    def __init__(self, ctx: Context, team_id: str, undeploy: bool) -> None:
        """With `undeploy`, running on a runtime that is not protected keeps nothing."""
        self._ctx, self._undeploy = ctx, undeploy
        self.unused: list[Owned] = []
        self.kept: dict[Owned, str] = {}
        # The ids of the unused records and of their deployments.
        self._going: set[str] = set()
        self._users: dict[str, set[str]] = defaultdict(set)
        for used_id, owner_id in ctx.db.execute(select(Use.used_id, Use.owner_id).where(uses.is_current())):
            self._users[used_id].add(owner_id)
        self._for_rollbacks = _needed_by_rollbacks(ctx)
        for kind in _KINDS:
            own = select(kind).where(kind.team_id == team_id, lookup.visible(ctx, kind))
            if issubclass(kind, Leasable):
                own = own.filter_by(lease_id=ctx.lease_id)
            for record in ctx.db.scalars(own.order_by(kind.seq)).all():
                if reason := self._what_keeps(record):
                    self.kept[record] = reason
                else:
                    self.unused.append(record)
                    self._going.add(record.id)

    def _what_keeps(self, record: Owned) -> str:
        ctx = self._ctx
        live = (
            endpoints.live_deployments(ctx, record) if self._undeploy and isinstance(record, Backend) else []
        )
        drafts = {each.id for each in live if not each.endpoint.runtime.protected}
        if users := self._users[record.id] - self._going - drafts:
            named = [each for each in uses.dependants(ctx.db, record.id) if each.id in users]
            proposals = [f"proposal {each}" for each in sorted(users) if each.startswith(Proposal.prefix)]
            return ", ".join([*uses.described(ctx.db, ctx.caller, named), *proposals]) or "a record in use"
        if reason := self._own_reason(record):
            return reason
        if not holds(ctx.caller.profile, TABLE[f"{record.noun} delete"].capability):
            return f"the profile {ctx.caller.profile}, which may not delete it"
        # Its deployments stop with it, so they keep nothing that is looked at later.
        self._going |= drafts
        return ""

    def _own_reason(self, record: Owned) -> str:
        """Why a record that nothing uses must still be named to be deleted."""
        ctx = self._ctx
        match record:
            case Volume():
                return f"its data; to delete it: ppl delete volume:{record.id}"
            case Secret():
                return f"its value, which no trash holds; a person may run: ppl secret delete {record.id}"
            case Component() if record.release_count:
                return "its releases"
            case _ if record.id in self._for_rollbacks:
                return "a protected runtime, where it ran and a rollback would need it"
            case Backend() if sealed := [each.name for each in evals_of(ctx, record.id) if each.sealed]:
                return f"a person's eval {sealed[0]}"
            case Application() if application.effects_of(ctx, record, ""):
                return "its routes to a protected runtime"
            case Application() if application.is_serving(ctx, record, drafts_count=not self._undeploy):
                return "its URL, at which it is served"
        return ""


def _needed_by_rollbacks(ctx: Context) -> set[str]:
    """The backends, components and files of the latest deployments on protected runtimes."""
    needed: set[str] = set()
    for endpoint in ctx.db.scalars(select(Endpoint).join(Runtime).where(Runtime.protected)).all():
        ran = select(Deployment).where(Deployment.endpoint_id == endpoint.id, Deployment.has_run)
        for deployment in ctx.db.scalars(ran.order_by(Deployment.seq.desc()).limit(KEPT_DEPLOYMENTS + 1)):
            for vertex in deployment.graph.vertices.values():
                needed |= {endpoint.backend_id, vertex.component_id, *vertex.files.values()}
    return needed
