from triage.models import Reply, Verdict


class Responder:
    """Drafts the first reply to a sorted ticket."""

    def __init__(self, company: str = "Acme", days: int = 2):
        self.company = company
        self.days = days

    def __call__(self, verdict: Verdict) -> Reply:
        when = "within the hour" if verdict.urgent else f"within {self.days} days"
        text = f"Hello {verdict.ticket.customer}, {self.company} {verdict.team} will answer {when}."
        return Reply(team=verdict.team, text=text)
