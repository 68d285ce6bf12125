"""The rule that withdraws a canary, on simulated traffic, and how the gateway's counts are added up."""

import random

import pytest

from ppl.runtime.reports import DeploymentHealth, Outcomes
from ppl.services.deployments import canary_rule, watching
from ppl.store.canaries import Canary, Tally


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


def test_only_unbroken_counts_and_time_are_added():
    def running(counter_id, seconds, calls):
        outcomes = Outcomes(counter_id=counter_id, seconds=seconds, statuses={200: calls})
        return DeploymentHealth(state="running", vertices=[], outcomes=outcomes)

    canary = Canary(percent=50, watch_seconds=60, old_id="old", phase="watching")
    for health in (
        {"new": running("a", 5, 0), "old": running("b", 900, 7000)},
        {"new": running("a", 15, 20), "old": running("b", 910, 7022)},
        # The gateway dies, and the old deployment comes back first.
        {},
        {"old": running("c", 1, 50)},
        {"new": running("d", 30, 1), "old": running("c", 30, 90)},
        {"new": running("d", 79, 21), "old": running("c", 79, 108)},
    ):
        canary = watching.judged(watching.counted(canary, "new", health))
    assert (canary.phase, canary.watched_seconds, canary.own.calls, canary.old.calls) == (
        "watching",
        59,
        40,
        40,
    )
    assert watching.judged(watching.counted(canary, "new", {"new": running("d", 80, 21)})).phase == "passed"
