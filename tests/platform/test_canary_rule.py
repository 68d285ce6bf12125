"""The rule that withdraws a canary, on simulated traffic, and how the gateway's counts are added up."""

import random

import pytest

from ppl.runtime.reports import DeploymentHealth, Outcomes
from ppl.services.rollouts import canary_rule, canary_watch
from ppl.store.deployments import Canary, Reading, Tally


def errors_until_withdrawn(chance, percent, multiple, errors):
    """The canary's errors when it is withdrawn, or None. The rule is checked after each of them.

    A call that succeeds does not move the rule, so only those that fail are drawn.
    """
    own = old = 0
    for _ in range(errors):
        if chance.random() * (percent * multiple + 100 - percent) >= percent * multiple:
            old += 1
            continue
        own += 1
        if canary_rule.complaint(Tally(errors=own), Tally(errors=old), percent):
            return own
    return None


@pytest.mark.parametrize("percent", [1, 10, 50, 90])
def test_a_canary_that_is_no_worse_is_rarely_withdrawn_however_often_it_is_checked(percent):
    chance = random.Random(percent)
    runs = [errors_until_withdrawn(chance, percent, 1, 150) for _ in range(600)]
    assert len(list(filter(None, runs))) <= 3


@pytest.mark.parametrize("percent", [5, 20, 50])
def test_one_with_three_times_the_errors_is_withdrawn(percent):
    chance = random.Random(percent)
    assert all(errors_until_withdrawn(chance, percent, 3, 1000) for _ in range(100))


def test_the_errors_that_it_takes_beside_a_faultless_deployment_are_as_the_manual_says():
    needed = {
        percent: errors_until_withdrawn(random.Random(1), percent, 1e9, 999) for percent in (5, 10, 25, 50)
    }
    assert needed == {5: 3, 10: 4, 25: 6, 50: 10}


def test_callers_mistakes_count_only_when_the_canary_refuses_clearly_more_of_them():
    def tally(statuses):
        return canary_rule.added(Tally(), {}, statuses)

    assert tally({200: 1, 422: 2, 413: 1, 429: 4, 500: 8, 504: 1, 499: 5}) == Tally(
        calls=22, refused=3, errors=13, abandoned=5
    )
    old = tally({200: 450_000, 422: 450_000})
    assert not canary_rule.complaint(tally({200: 49_000, 422: 51_000}), old, 10)
    assert canary_rule.complaint(tally({422: 100_000}), old, 10) == (
        "100,000 of 100,000 calls were refused, against 450,000 of 900,000 for the old deployment"
    )


@pytest.mark.parametrize(
    ("percent", "own", "old", "phase"),
    [
        (10, {500: 3}, {200: 27}, "withdrawn"),
        (50, {500: 9, 200: 29}, {200: 30}, "withdrawn"),
        (50, {500: 9, 200: 29}, {500: 1, 200: 29}, "withdrawn"),
        (10, {500: 1, 200: 999}, {200: 9000}, "withdrawn"),
        (99, {500: 50}, {}, "withdrawn"),
        (10, {422: 1}, {200: 5}, "withdrawn"),
        (10, {499: 2}, {200: 20}, "withdrawn"),
        (10, {422: 1, 200: 999}, {200: 9000}, "passed"),
        (10, {500: 12, 200: 88}, {500: 90, 200: 810}, "passed"),
        (50, {500: 101_000, 200: 899_000}, {500: 100_000, 200: 900_000}, "passed"),
        (10, {422: 3}, {422: 27}, "too_few_calls"),
        (10, {}, {500: 2}, "too_few_calls"),
    ],
)
def test_it_takes_over_only_if_the_old_rate_explains_its_failures(percent, own, old, phase):
    own, old = (canary_rule.added(Tally(), {}, statuses) for statuses in (own, old))
    canary = Canary(percent=percent, watch_seconds=1, watched_seconds=1, old_id="old", own=own, old=old)
    assert canary_watch.judged(canary, open_calls=0).phase == phase


def test_a_sound_canary_is_seldom_kept_out_where_calls_fail_now_and_then():
    chance = random.Random(1)

    def tally(calls):
        return Tally(calls=calls, errors=sum(chance.random() < 0.02 for _ in range(calls)))

    assert sum(bool(canary_rule.doubt(tally(100), tally(900))) for _ in range(400)) <= 20


def running(counter_id, seconds, calls, open_calls=0):
    outcomes = Outcomes(counter_id=counter_id, seconds=seconds, statuses={200: calls}, open_calls=open_calls)
    return DeploymentHealth(state="running", vertices=[], outcomes=outcomes)


def after(*reports):
    readings = {
        "new": Reading(counter_id="a", seconds=5, statuses={}),
        "old": Reading(counter_id="b", seconds=900, statuses={200: 7000}),
    }
    canary = Canary(percent=50, watch_seconds=60, old_id="old", phase="watching", readings=readings)
    for health in reports:
        canary = canary_watch.advanced(canary, "new", health)
    return canary


def test_a_missed_report_loses_no_count():
    canary = after(
        {"new": running("a", 15, 20), "old": running("b", 910, 7022)},
        {},
        {"new": running("a", 64, 40), "old": running("b", 959, 7041)},
    )
    assert (canary.phase, canary.watched_seconds) == ("watching", 59)
    assert (canary.own.calls, canary.old.calls) == (40, 41)
    assert canary_watch.advanced(canary, "new", {"new": running("a", 65, 40)}).phase == "passed"


def test_a_canary_whose_count_began_again_is_withdrawn():
    canary = after(
        {}, {"old": running("c", 1, 50)}, {"new": running("d", 99, 99), "old": running("c", 99, 99)}
    )
    assert canary.phase == "withdrawn" and "lost the count" in canary.verdict


def test_a_canary_that_has_calls_and_finishes_none_does_not_take_over():
    assert after({"new": running("a", 99, 0, open_calls=3)}).phase == "watching"
    assert after({"new": running("a", 99, 1, open_calls=3)}).phase == "too_few_calls"
