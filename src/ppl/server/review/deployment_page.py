"""A deployment's own page, and rolling back from it."""

from datetime import UTC, datetime

from starlette.responses import Response

from ppl.api import activity, runtime
from ppl.api import deployment as api
from ppl.api.proposal import Section
from ppl.errors import PplError
from ppl.server.review import charts, diffs, drawing
from ppl.server.review.markup import duration
from ppl.server.review.sessions import Session, new_secret
from ppl.server.review.visit import Visit
from ppl.services.proposals.diffs import with_long_values_apart
from ppl.services.records.views import counted


def page(visit: Visit, reference: str, error: PplError | None = None) -> Response:
    shown, past = _read(visit, reference)
    notes = {each.name: _note(each) for each in shown.vertices} if _is_live(shown) else {}
    listed = {(each.vertex, each.time) for each in past.errors}
    return visit.render(
        "deployment",
        error.status_code if error else 200,
        deployment=shown,
        activity=past,
        is_live=_is_live(shown),
        is_protected=visit.ask(runtime.GET, runtime=shown.runtime_id).protected,
        hour=charts.Hour(past.minutes, datetime.now(UTC)),
        now=datetime.now(UTC),
        drawing=drawing.draw(past.graph, notes),
        tones={each.name: each.health for each in shown.vertices},
        # A lost worker is no call's error, and a vertex's last error may be older than the hour.
        other_errors=[
            each
            for each in shown.vertices
            if each.last_error and (each.name, each.last_error.time) not in listed and not shown.error
        ],
        error=error,
    )


def unlock(visit: Visit, session: Session, reference: str) -> Response:
    try:
        visit.require_person(session, "read what the errors say")
    except PplError as error:
        return page(visit, reference, error)
    return visit.redirect(visit.page)


def rollback_page(visit: Visit, reference: str, error: PplError | None = None) -> Response:
    shown, past = _read(visit, reference)
    lines = [f" {line}" for line in past.rollback.changes] if past.rollback else []
    graph, *long_values = with_long_values_apart(Section(title="", kind="diff", lines=lines))
    return visit.render(
        "rollback",
        error.status_code if error else 200,
        deployment=shown,
        way=past.rollback,
        graph_changes=[line.strip() for line in graph.lines],
        long_values=list(map(diffs.laid_out, long_values)),
        form_id=new_secret(),
        running=next((row for row in past.history if row.status == "running"), None),
        starting=next((row for row in past.history if row.status == "deploying"), None),
        is_protected=visit.ask(runtime.GET, runtime=shown.runtime_id).protected,
        error=error,
    )


def roll_back(visit: Visit, session: Session, reference: str) -> Response:
    shown = visit.ask(api.GET, deployment=reference)
    form_id = visit.form.get("form_id", "")
    # The second click of a double click.
    if led_to := session.rollbacks.get(form_id):
        return visit.redirect(f"deployments/{led_to}")
    try:
        visit.require_person(session, "roll back")
        led_to = _start(visit, session, shown)
    except PplError as error:
        if error.status_code == 401:
            visit.ticket = ""
        return rollback_page(visit, reference, error)
    session.rollbacks[form_id] = led_to
    return visit.redirect(f"deployments/{led_to}")


def _start(visit: Visit, session: Session, shown: api.Deployment) -> str:
    """Gives the deployment whose page tells how it goes on."""
    place = {"backend": shown.backend_id, "runtime": shown.runtime_id}
    to, replacing = visit.form.get("to", ""), visit.form.get("replacing", "").split()

    def newest() -> str:
        return visit.ask(api.LIST, **place, limit=1).items[0].id

    before = newest()
    try:
        done = visit.begin(
            session, api.ROLLBACK, lambda: newest() != before, **place, to=to, replacing=replacing
        )
        return done.id if done else newest()
    except PplError as error:
        if error.code != "deploy_failed" or (started := newest()) == before:
            raise
        return started


def _read(visit: Visit, reference: str) -> tuple[api.Deployment, activity.Activity]:
    shown = visit.ask_about_errors(api.GET, deployment=reference)
    return shown, visit.ask_about_errors(activity.GET, deployment=shown.id)


def _is_live(deployment: api.Deployment) -> bool:
    """Calls are sent to it."""
    is_canary = deployment.canary and deployment.canary.status == "watching"
    return deployment.status == "running" or (deployment.status == "deploying" and bool(is_canary))


def _note(vertex: api.VertexHealth) -> str:
    if vertex.health in ("degraded", "failing"):
        return f"{vertex.health} · {counted(vertex.errors, 'error')}" if vertex.errors else vertex.health
    return f"{vertex.health} · {duration(vertex.latency_ms)}" if vertex.health == "healthy" else vertex.health
