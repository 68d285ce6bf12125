"""The paired test, and the verdict of a tally."""

import itertools
import math
import random

import pytest
from msgspec import Raw

from ppl.api.evidence import EvalReport
from ppl.formats.eval_cases import EvalCase
from ppl.services.replays.scores import Mark, Tally, as_read, paired_test


@pytest.mark.parametrize(("worse", "better"), [(5, 0), (6, 0), (2, 10), (30, 50), (70, 100), (500, 500)])
def test_for_right_and_wrong_it_is_the_sign_test(worse, better):
    count = worse + better
    exact = min(1, 2 * sum(math.comb(count, k) for k in range(min(worse, better) + 1)) / 2**count)
    found = paired_test([-1] * worse + [1] * better)
    assert found.p_value == pytest.approx(exact, rel=0.01 if count <= 100 else 0.2)
    assert found.verdict == ("chance" if exact >= 0.05 else "worse" if worse > better else "better")


def test_for_fractions_it_agrees_with_trying_every_sign():
    chance = random.Random(1)
    for _ in range(10):
        steps = [100] + [chance.randint(-40, 100) or 1 for _ in range(9)]
        sums = [sum(map(int.__mul__, signs, steps)) for signs in itertools.product((1, -1), repeat=10)]
        exact = sum(abs(each) >= abs(sum(steps)) for each in sums) / 1024
        assert paired_test([step / 250 for step in steps]).p_value == pytest.approx(exact, rel=0.01)


def report_of(candidate, running=None, mark=None):
    tally = Tally()
    for at, score in enumerate(candidate):
        old = running and Mark(running[at], cause="why")
        tally.add(EvalCase(Raw(b"1"), Raw(b"1")), Mark(score, cause="why"), old)
    report = EvalReport(id="", name="e", status="running", min=mark, cases=0, sealed=True, hidden=True)
    tally.fill_in(report)
    return report


@pytest.mark.parametrize(
    ("candidate", "running", "mark", "passed"),
    [
        ([0.1] * 10, None, 0.1, True),
        ([1, 0], None, 0.6, False),
        ([1, None], None, 0.6, None),
        ([0, None], None, 0.6, False),
        ([None, None], None, 0, None),
        ([1, 1], None, None, None),
        ([1, 0], [0, 1], None, True),
        ([0, 0, 0], [1, 1, 1], None, None),
        ([0] * 6, [1] * 6, None, False),
        ([1, 0], [0, None], None, None),
    ],
)
def test_only_what_was_checked_passes(candidate, running, mark, passed):
    assert report_of(candidate, running, mark).passed is passed


def test_the_cases_that_lost_most_come_before_those_that_always_failed():
    report = report_of([0] * 30 + [0.5, 0.2, 1], [0] * 30 + [1, 1, 0])
    assert [case.number for case in report.worst] == [32, 31, *range(1, 19)]


def test_an_agent_reads_two_places_and_nothing_else_that_a_candidate_chose():
    report = as_read(report_of([1, 0.123456, None], [1, 1, 1]), only_scores=True, with_cases=False)
    assert (report.candidate, report.worst) == (0.37, None) and not report.paired
    assert report.reason == "Some cases could not be scored. A person can see why."
    assert report.headline == "e scores 0.37, against 1 for what runs now. It has no pass mark."


def test_with_no_pass_mark_two_scores_of_zero_pass_nothing():
    tally, report = (
        Tally(),
        EvalReport(id="", name="e", status="running", min=None, cases=1, sealed=True, hidden=True),
    )
    tally.add(EvalCase(Raw(b"1"), Raw(b"1")), Mark(0), Mark(0))
    tally.fill_in(report)
    assert (report.running, report.candidate, report.passed) == (0, 0, None)
