"""The sentence that opens a proposal."""

import pytest

from ppl.api import proposal as api
from ppl.api.evidence import EvalScore, PairedTest, RuleState
from ppl.api.replay import ReplayCounts
from ppl.services.proposals import verdict

NO_CODE, RELEASED = api.TestEvidence(status="none"), api.TestEvidence(status="done", released=3)
SAME = ReplayCounts(status="done", verdict="same", headline="All 9 recorded calls get the same answer.")
UNJUDGED = ReplayCounts(status="done", headline="Inconclusive: 9 of 9 recorded calls could not be compared.")


def score(running, candidate, paired=None, **fields):
    if paired:
        fields["paired"] = PairedTest(verdict=paired, p_value=0, worse=0, better=0)
    usual = {"id": "", "name": "exam", "status": "done", "min": None, "cases": 9, "passed": True}
    return EvalScore(running=running, candidate=candidate, hidden=False, **usual | {"sealed": True} | fields)


def said(*evals, tests=NO_CODE, replay=SAME, gains=(), rules=(), is_deploy=True):
    evidence = api.Evidence(tests=tests, replay=replay, evals=list(evals))
    return verdict.of(evidence, list(gains), list(rules), is_deploy=is_deploy)


def test_a_regression_comes_first_and_good_news_does_not_bury_it():
    failed = score(0.97, 0.07, "worse", passed=False, min=0.9)
    rules = [RuleState(rule="evals", status="unmet", detail="")]
    assert said(score(1, 1), failed, tests=RELEASED, replay=UNJUDGED, rules=rules).sentence == (
        "It looks worse: the eval “exam” falls from 0.97 to 0.07 (beyond chance, below its pass mark of 0.9);"
        " 9 of 9 recorded calls could not be compared; the runtime's rules hold it up (evals)."
    )


def test_a_clear_one_names_what_was_checked():
    assert said(score(0.8, 0.9, "better"), tests=RELEASED).sentence == (
        "No check found it worse: the eval “exam” rises from 0.80 to 0.90 (beyond chance);"
        " it passes 3 released cases; all 9 recorded calls get the same answer."
    )


@pytest.mark.parametrize(
    ("status", "shown"),
    [
        ("worse", said(score(0.99, 0.95, "worse", min=0.9))),
        ("worse", said(tests=api.TestEvidence(status="done", released=3, released_failed=1))),
        ("worse", said(replay=ReplayCounts(status="done", failed=1))),
        ("waiting", said(score(None, None, status="running", passed=None))),
        ("waiting", said(replay=ReplayCounts(status="running"))),
        ("unclear", said(score(0.95, 0.94, "chance"))),
        ("unclear", said(score(None, 1, passed=None))),
        ("unclear", said(score(1, 1, reason="2 cases could not be scored."))),
        ("unclear", said(score(None, None, status="skipped", passed=None))),
        ("unclear", said(tests=RELEASED, replay=UNJUDGED)),
        ("unclear", said(tests=api.TestEvidence(status="missing"))),
        ("unclear", said(gains=[api.Gain(kind="secret", text="")])),
        ("unchecked", said(score(0.5, 1, "better", sealed=False), replay=ReplayCounts())),
        ("unchecked", said(tests=api.TestEvidence(status="done", passed=5), is_deploy=False)),
        ("unchecked", said(is_deploy=False)),
    ],
)
def test_it_is_green_only_for_what_was_checked(status, shown):
    assert shown.status == status, shown.sentence
