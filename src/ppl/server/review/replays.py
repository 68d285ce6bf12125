"""The replay on a proposal's page. The cookie alone shows its counts, and nothing that was recorded."""

from dataclasses import dataclass

from ppl.api import proposal as api
from ppl.api.replay import AnswerField, Findings
from ppl.errors import PplError
from ppl.server.review import diffs
from ppl.server.review.sessions import Session
from ppl.server.review.visit import Visit


@dataclass(frozen=True)
class Insight:
    findings: Findings | None = None
    # The reader has typed the password, and lacks the role.
    is_forbidden: bool = False

    @staticmethod
    def compared(field: AnswerField) -> tuple[diffs.Row, diffs.Row]:
        """The field's two texts, with the words that differ picked out."""
        old, new = (diffs.Row("", side.text if side else "") for side in (field.running, field.candidate))
        if field.state == "different" and " " in old.text:
            diffs.pick_out(old, new)
        return old, new


def insight(visit: Visit, proposal: api.Proposal) -> Insight:
    if not (visit.session and visit.ticket and proposal.evidence.replay.status in ("done", "skipped")):
        return Insight()
    try:
        return Insight(visit.ask_with(visit.session.latest.token, api.ANSWERS, proposal=proposal.id).findings)
    except PplError as error:
        if error.code not in ("forbidden", "login_required"):
            raise
        return Insight(is_forbidden=True)


def start(visit: Visit, session: Session, proposal_id: str) -> None:
    isolated = visit.form.get("means") != "all"
    visit.ask_with(
        session.latest.token, api.REPLAY, proposal=proposal_id, isolated=isolated, no_wait=True, yes=True
    )
