import pytest
from triage.models import Team, Ticket
from triage.replies import Responder
from triage.sorting import classify


@pytest.mark.parametrize(
    ("text", "team"),
    [("Refund my invoice", Team.BILLING), ("It crashes", Team.ENGINEERING), ("Hello?", Team.SUPPORT)],
)
def test_a_ticket_goes_to_its_team(text, team):
    assert classify(Ticket(customer="Ada", text=text)).team == team


@pytest.mark.parametrize(("plan", "when"), [("paid", "within the hour."), ("free", "within 5 days.")])
def test_only_a_paid_plan_is_urgent(plan, when):
    verdict = classify(Ticket(customer="Ada", text="The site is down", plan=plan))
    assert Responder(days=5)(verdict).text.endswith(when)
