"""Approving and rejecting, from a proposal's forms."""

from concurrent.futures import ThreadPoolExecutor, wait

from starlette.responses import Response

from ppl.api import proposal as api
from ppl.api.session import LOGIN
from ppl.errors import PplError
from ppl.server.review import canaries, pages, replays
from ppl.server.review.sessions import Session
from ppl.server.review.visit import Visit

# An approval that takes longer is followed on the proposal's page, rather than left to a proxy's timeout.
PATIENCE_SECONDS = 2
# What each action leads to. A form that finds its own result was only sent twice.
_RESULTS = {"approve": ("running", "approved", "failed"), "reject": ("rejected",)}


def decide(visit: Visit, session: Session, proposal_id: str) -> Response:
    """The action `unlock` decides nothing. It takes the password, to show what a cookie alone may not."""
    action = visit.form["action"]
    # Also shows that the session's own login has not been revoked.
    proposal = visit.ask(api.GET, proposal=proposal_id)
    if proposal.decided_by == session.user and proposal.status in _RESULTS.get(action, ()):
        return visit.redirect(visit.page)
    if proposal.status != "pending" and action != "unlock":
        too_late = PplError("conflict", "This proposal was no longer pending, so your click did nothing.")
        return pages.proposal(visit, proposal_id, too_late)
    try:
        require_person(visit, session, f"{action} this proposal")
        if action == "approve":
            _approve(visit, session, proposal_id)
        elif action == "reject":
            _reject(visit, session, proposal_id)
        elif action == "replay":
            replays.start(visit, session, proposal_id)
            return visit.redirect(visit.page, {"follow": 1})
    except PplError as error:
        if error.status_code == 401:
            visit.ticket = ""
        return pages.proposal(visit, proposal_id, error)
    return visit.redirect(visit.page)


def require_person(visit: Visit, session: Session, purpose: str) -> None:
    if password := visit.form.get("password"):
        visit.ticket = session.reopen(visit.ask(LOGIN, user=session.user, password=password, once=True))
    elif not visit.ticket:
        raise PplError("login_required", f"Type your password to {purpose}.")


def _approve(visit: Visit, session: Session, proposal_id: str) -> None:
    thread = ThreadPoolExecutor(1, "approval")
    approval = thread.submit(
        visit.ask_with,
        session.latest.token,
        api.APPROVE,
        proposal=proposal_id,
        yes=True,
        **canaries.flags(visit.form),
    )
    thread.shutdown(wait=False)
    while not wait([approval], PATIENCE_SECONDS).done:
        # From here on a failure is kept with the proposal, so the page will show it.
        if visit.ask(api.GET, proposal=proposal_id).status == "running":
            return
    try:
        approval.result()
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
