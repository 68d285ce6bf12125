"""A proposal's page: its changes, its replay and the choice of a canary, and the forms that decide it."""

from dataclasses import dataclass
from typing import Any

import msgspec
from starlette.responses import Response

from ppl.api import activity, deployment
from ppl.api import eval as evals
from ppl.api import proposal as api
from ppl.api.canary import DEFAULT_WATCH, Percent
from ppl.api.evidence import EvalReport
from ppl.api.fields import Duration
from ppl.api.replay import Findings
from ppl.errors import PplError
from ppl.server.review import diffs, drawing
from ppl.server.review.sessions import Session
from ppl.server.review.visit import Visit

# What each action leads to. A form that finds its own result was only sent twice.
_RESULTS = {"approve": ("running", "approved", "failed"), "reject": ("rejected",)}
_DEPLOYS = (deployment.DEPLOY.name, deployment.REDEPLOY.name, deployment.RESTART.name)
_LOG_LINES = 20


def decide(visit: Visit, session: Session, proposal_id: str) -> Response:
    """The action `unlock` decides nothing. It takes the password, to show what a cookie alone may not."""
    action = visit.form["action"]
    # Also shows that the session's own login has not been revoked.
    proposal = visit.ask(api.GET, proposal=proposal_id)
    if proposal.decided_by == session.user and proposal.status in _RESULTS.get(action, ()):
        return visit.redirect(visit.page)
    if proposal.status != "pending" and action != "unlock":
        too_late = PplError("conflict", "This proposal was no longer pending, so your click did nothing.")
        return page(visit, proposal_id, too_late)
    try:
        visit.require_person(session, f"{action} this proposal")
        if action == "approve":
            _approve(visit, session, proposal_id)
        elif action == "reject":
            _reject(visit, session, proposal_id)
        elif action == "replay":
            _replay(visit, session, proposal_id)
        elif action == "add":
            _add_case(visit, session, proposal_id)
    except PplError as error:
        if error.status_code == 401:
            visit.ticket = ""
        return page(visit, proposal_id, error)
    return visit.redirect(visit.page)


def _approve(visit: Visit, session: Session, proposal_id: str) -> None:
    def has_begun() -> bool:
        # From then on a failure is kept with the proposal, so the page will show it.
        return visit.ask(api.GET, proposal=proposal_id).status == "running"

    choices = _canary_flags(visit.form) | {"override": visit.form.get("override")}
    try:
        visit.begin(session, api.APPROVE, has_begun, proposal=proposal_id, **choices)
    except PplError as error:
        # The proposal's own page tells these outcomes in full.
        if (
            error.code not in ("stale", "deploy_failed")
            or visit.ask(api.GET, proposal=proposal_id).status == "pending"
        ):
            raise


def _reject(visit: Visit, session: Session, proposal_id: str) -> None:
    reason = visit.form.get("reason", "").replace("\r\n", "\n").strip()
    if not reason:
        raise PplError("invalid", "Give a reason, so that whoever asked knows what to change.")
    visit.ask_with(session.latest.token, api.REJECT, proposal=proposal_id, reason=reason, yes=True)


def page(visit: Visit, proposal_id: str, error: PplError | None = None) -> Response:
    # A ticket shows that the password was typed lately, and that login may read why a deploy failed.
    login = visit.session and (visit.session.latest if visit.ticket else visit.session)
    shown = visit.ask_with(login.token if login else "", api.GET, proposal=proposal_id)
    return visit.render(
        "proposal",
        error.status_code if error else 200,
        proposal=shown,
        teams=visit.team_names(),
        changes=[diffs.laid_out(section) for section in shown.changes or []],
        drawing=drawing.draw(shown.graph) if shown.graph else None,
        # Those that fail come first.
        evals=sorted(shown.evidence.evals, key=lambda score: (score.passed is not False, bool(score.passed))),
        eval_reports=_eval_reports(visit, shown),
        insight=_insight(visit, shown),
        choice=_canary_choice(visit, shown),
        cause=_cause(visit, shown),
        is_changing=_is_changing(shown),
        error=error,
    )


def _is_changing(proposal: api.Proposal) -> bool:
    evidence = proposal.evidence
    states = [evidence.replay.status, *(each.status for each in evidence.evals), proposal.status]
    return "running" in states or (proposal.status == "pending" and evidence.tests.status == "missing")


def _cause(visit: Visit, proposal: api.Proposal) -> str | None:
    """Why it did not start, or what its canary's calls failed with. None if the reader may not know."""
    if not (proposal.canary and proposal.canary.new.errors):
        return proposal.cause
    if not (visit.session and visit.ticket):
        return None
    token, canary_id = visit.session.latest.token, proposal.canary.deployment_id
    backend = proposal.steps[-1].request["backend"]
    try:
        log = visit.ask_with(token, deployment.LOGS, backend=backend, deployment=canary_id, tail=_LOG_LINES)
        errors = visit.ask_with(token, activity.GET, deployment=canary_id).errors
    except PplError as error:
        if error.code not in ("forbidden", "login_required", "not_found"):
            raise
        return "" if error.code == "not_found" else None
    # A canary that has ended has only its log left.
    return "\n".join([each.error for each in errors if not each.refused] or [line.text for line in log])


def _canary_choice(visit: Visit, proposal: api.Proposal) -> dict[str, Any] | None:
    """What the form starts with, or None where nothing runs for a canary to be compared with."""
    step = proposal.steps[-1]
    if "approve" not in proposal.decisions or step.operation not in _DEPLOYS:
        return None
    asked = step.request
    try:
        there = visit.ask(
            deployment.LIST, backend=asked["backend"], runtime=asked["runtime"], status="running"
        )
    except PplError:
        # The backend has gone, which approving will report.
        return None
    if not there.count:
        return None
    return {
        "was_asked": "canary" in asked,
        "is_chosen": "canary" in asked or "as_canary" in visit.form,
        "percent": visit.form.get("canary", asked.get("canary", 10)),
        "watch": visit.form.get("watch", asked.get("watch", DEFAULT_WATCH)),
    }


def _canary_flags(form: dict[str, str]) -> dict[str, Any]:
    """The form's choice, as fields of the approval."""
    if "as_canary" not in form:
        return {}
    percent, watch = (form.get(name, "").strip() for name in ("canary", "watch"))
    try:
        return {
            "canary": msgspec.convert(percent, Percent, strict=False),
            "watch": msgspec.convert(watch, Duration),
        }
    except msgspec.ValidationError:
        message = "A canary takes from 1 to 99 percent of the calls, for a time such as 90s, 10m or 2h."
        raise PplError("usage", message) from None


@dataclass(frozen=True)
class Insight:
    """The replay. The cookie alone shows its counts, and nothing that was recorded."""

    findings: Findings | None = None
    # The reader has typed the password, and lacks the role.
    is_forbidden: bool = False


def _insight(visit: Visit, proposal: api.Proposal) -> Insight:
    if not (visit.session and visit.ticket and proposal.evidence.replay.status in ("done", "skipped")):
        return Insight()
    try:
        return Insight(visit.ask_with(visit.session.latest.token, api.ANSWERS, proposal=proposal.id).findings)
    except PplError as error:
        if error.code not in ("forbidden", "login_required"):
            raise
        return Insight(is_forbidden=True)


def _eval_reports(visit: Visit, proposal: api.Proposal) -> dict[str, EvalReport]:
    """Cases can be hidden, or hold callers' data, so the cookie alone shows only the scores."""
    if not (visit.session and visit.ticket and proposal.evidence.evals):
        return {}
    reports = visit.ask_with(visit.session.latest.token, evals.CASES, proposal=proposal.id)
    return {report.id: report for report in reports}


def _add_case(visit: Visit, session: Session, proposal_id: str) -> None:
    case = {name: visit.form.get(name, "").replace("\r\n", "\n") for name in ("eval", "call", "expect")}
    visit.ask_with(session.latest.token, evals.ADD, proposal=proposal_id, **case, yes=True)


def _replay(visit: Visit, session: Session, proposal_id: str) -> None:
    isolated = visit.form.get("means") != "all"
    visit.ask_with(
        session.latest.token, api.REPLAY, proposal=proposal_id, isolated=isolated, no_wait=True, yes=True
    )
