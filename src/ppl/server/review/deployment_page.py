"""A deployment's own page, its log, and rolling back from it."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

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

_LOG_LINES, _TRACEBACK_LINES = 500, 40


def page(visit: Visit, reference: str, error: PplError | None = None) -> Response:
    shown, past = _read(visit, reference)
    notes = {each.name: _note(each) for each in shown.vertices} if _is_live(shown) else {}
    listed = {(each.vertex, each.error) for each in past.errors if each.deployment_id == shown.id}
    # This deployment's come first, and of those the most frequent.
    errors = sorted(past.errors, key=lambda each: (each.refused, each.deployment_id != shown.id, -each.count))
    traceback = []
    if (worst := next(iter(errors), None)) and worst.trace_id and not (worst.refused or past.errors_withheld):
        wanted = {"deployment": worst.deployment_id, "trace_id": worst.trace_id, "vertex": worst.vertex}
        traceback = _log(visit, shown, **wanted, tail=_TRACEBACK_LINES)
    return visit.render(
        "deployment",
        error.status_code if error else 200,
        deployment=shown,
        activity=past,
        is_live=_is_live(shown),
        is_protected=visit.ask(runtime.GET, runtime=shown.runtime_id).protected,
        span=_span(visit),
        timeline=charts.Timeline(_span(visit), past.minutes, datetime.now(UTC)),
        errors=errors,
        traceback=traceback,
        parameters=_parameters(past, shown.name.rpartition("@")[2]),
        now=datetime.now(UTC),
        drawing=drawing.draw(past.graph, notes),
        tones={each.name: each.health for each in shown.vertices},
        # A lost worker is no call's error, and a vertex's last error may be older than the span.
        other_errors=[
            each
            for each in shown.vertices
            if each.last_error and (each.name, each.last_error.error) not in listed and not shown.error
        ],
        error=error,
    )


def log_page(visit: Visit, reference: str, error: PplError | None = None) -> Response:
    shown, past = _read(visit, reference)
    chosen = {name: visit.query.get(name, "").strip() for name in ("vertex", "trace_id")}
    return visit.render(
        "log",
        error.status_code if error else 200,
        deployment=shown,
        activity=past,
        lines=[]
        if past.errors_withheld
        else _log(visit, shown, deployment=shown.id, **chosen, tail=_LOG_LINES),
        most=_LOG_LINES,
        chosen=chosen,
        error=error,
    )


def unlock(visit: Visit, session: Session, reference: str, show: Callable[..., Response]) -> Response:
    try:
        visit.require_person(session, "read what the errors say")
    except PplError as error:
        return show(visit, reference, error)
    return visit.redirect(visit.page, visit.query)


def rollback_page(visit: Visit, reference: str, error: PplError | None = None) -> Response:
    """`.../rollback` leads away from the deployment, and `.../restore` leads back to it.

    So an address never changes its meaning, as when someone presses Back after a rollback.
    """
    shown, past = _read(visit, reference)
    running, starting = (
        next((row for row in past.history if row.status == status), None)
        for status in ("running", "deploying")
    )
    way, newest = past.rollback, starting or running
    is_restore, is_live = visit.page.endswith("/restore"), shown.status in ("running", "deploying")
    is_rolled_back = bool(newest and newest.kind == "rollback" and newest.id != shown.id)
    if is_restore:
        is_rolled_back &= bool(newest and way and newest.revision == way.revision and not way.changes)
    if is_rolled_back or is_restore == is_live or (error and error.code == "stale"):
        was_cancelled = not any(row.has_run for row in past.history if row.id == shown.id) and not shown.error
        is_done = is_rolled_back or (was_cancelled and not is_live)
        status = error.status_code if error else 200
        return visit.render("overtaken", status, deployment=shown, newest=newest, is_done=is_done)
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
        running=running,
        starting=starting,
        was_rolled_back=any(row.was_rolled_back for row in past.history if way and row.id == way.to),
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
    return shown, visit.ask_about_errors(activity.GET, deployment=shown.id, span=_span(visit))


def _span(visit: Visit) -> activity.Span:
    return next((span for span in activity.SPANS if span == visit.query.get("span")), "hour")


def _log(visit: Visit, shown: api.Deployment, **fields: Any) -> list[api.LogLine]:
    """Only for a visit whose errors are not withheld, which takes the password or a ticket."""
    assert visit.session and visit.ticket
    return visit.ask_with(visit.session.latest.token, api.LOGS, backend=shown.backend_id, **fields)


def _parameters(past: activity.Activity, runtime_name: str) -> dict[str, Any]:
    """By VERTEX.KEY, as they hold on this runtime."""
    found: dict[str, Any] = {}
    for vertex in past.graph.vertices:
        own = vertex.runtimes.get(runtime_name)
        values = vertex.parameters | (own.parameters if own else {})
        found |= {f"{vertex.name}.{key}": value for key, value in values.items()}
    return found


def _is_live(deployment: api.Deployment) -> bool:
    """Calls are sent to it."""
    is_canary = deployment.canary and deployment.canary.status == "watching"
    return deployment.status == "running" or (deployment.status == "deploying" and bool(is_canary))


def _note(vertex: api.VertexHealth) -> str:
    if vertex.health in ("degraded", "failing"):
        return f"{vertex.health} · {counted(vertex.errors, 'error')}" if vertex.errors else vertex.health
    return f"{vertex.health} · {duration(vertex.latency_ms)}" if vertex.health == "healthy" else vertex.health
