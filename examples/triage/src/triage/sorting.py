import re

from triage.models import Team, Ticket, Verdict

KEYWORDS = {
    Team.BILLING: {"invoice", "charged", "refund", "card", "payment"},
    Team.ENGINEERING: {"error", "crash", "crashes", "bug", "down", "slow"},
}
ALARMS = {"down", "urgent", "twice", "lost"}


def classify(ticket: Ticket) -> Verdict:
    """Finds the team for a support ticket, and whether it can wait."""
    words = set(re.findall(r"\w+", ticket.text.lower()))
    hits = {Team.SUPPORT: 0} | {team: len(words & known) for team, known in KEYWORDS.items()}
    urgent = ticket.plan == "paid" and not words.isdisjoint(ALARMS)
    return Verdict(ticket=ticket, team=max(hits, key=hits.get), urgent=urgent)
