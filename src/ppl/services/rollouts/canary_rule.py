"""Whether a canary does worse than the deployment that it would replace.

Each call goes to the canary by chance. So if the two behave alike, each bad call is the canary's with a
probability equal to its share, however the traffic and its rate of bad calls change.

During the watch, `complaint` weighs that against "the canary has several times the rate", by a sequential
likelihood ratio test. By Ville's inequality, the ratio of a canary that is no worse ever reaches N with a
probability of at most 1/N, however often it is looked at.

When the watch ends, `doubt` asks for much less evidence. Keeping a sound canary out costs one more deploy,
while letting a broken one in costs an outage.
"""

import itertools
import math
from collections.abc import Mapping

from ppl.errors import STATUS_CODES
from ppl.runtime.reports import ABANDONED
from ppl.store.deployments import Tally

# How many times the old rate a worse canary might have. The ratio is the mean over these.
_MULTIPLES = (1.5, 3, 10, 100)
# Three kinds of bad call are tested, so at most one sound canary in a hundred is withdrawn.
_ODDS = 300
_FEWEST_CALLS = 30
# When the watch ends, a rate above this multiple of the old one keeps it out, if chance is this unlikely.
_TOLERATED_MULTIPLE, _SIGNIFICANCE = 1.1, 0.05
# Callers make a stray mistake, or hang up, now and then. Up to this share of the calls may be just that.
_STRAY_SHARE = 0.01
# Each kind of bad call, by its field in `Tally`.
_KINDS = {"errors": "failed", "refused": "were refused", "abandoned": "were abandoned by their callers"}


def added(tally: Tally, before: Mapping[int, int], after: Mapping[int, int]) -> Tally:
    """`tally`, with the calls that ended between two counts by status."""
    counts = {kind: getattr(tally, kind) for kind in ("calls", *_KINDS)}
    for status, total in after.items():
        new = total - before.get(status, 0)
        counts["calls"] += new
        if status >= 400:
            counts[_kind_of(status)] += new
    return Tally(**counts)


def complaint(canary: Tally, old: Tally, percent: int) -> str:
    """The figures that show it to be clearly worse, or nothing if it is not."""
    kinds = (kind for kind in _KINDS if _is_clear(getattr(canary, kind), getattr(old, kind), percent))
    return next((figures(canary, old, kind) for kind in kinds), "")


def doubt(canary: Tally, old: Tally) -> str:
    """The figures of bad calls that the old deployment's rate does not explain, or nothing."""
    return next((figures(canary, old, kind) for kind in _KINDS if not _is_explained(canary, old, kind)), "")


def can_judge(canary: Tally, percent: int) -> bool:
    """It had enough calls that failing all of them would have shown, and more than a handful."""
    return canary.calls >= _FEWEST_CALLS and _is_clear(canary.calls, 0, percent)


def figures(canary: Tally, old: Tally, kind: str = "errors") -> str:
    own, others = (f"{getattr(tally, kind):,} of {tally.calls:,}" for tally in (canary, old))
    return f"{own} calls {_KINDS[kind]}, against {others} for the old deployment"


def _kind_of(status: int) -> str:
    if status == ABANDONED:
        return "abandoned"
    # A full queue is the one 4xx that is not the caller's mistake.
    return "errors" if status >= 500 or status == STATUS_CODES["overloaded"] else "refused"


def _is_clear(bad_own: int, bad_old: int, percent: int) -> bool:
    share = percent / 100
    logarithms = [
        bad_own * math.log(multiple) - (bad_own + bad_old) * math.log(1 - share + share * multiple)
        for multiple in _MULTIPLES
    ]
    # The cap keeps `exp` from overflowing, far above what could change the answer.
    return sum(math.exp(min(each, 100)) for each in logarithms) / len(_MULTIPLES) >= _ODDS


def _is_explained(canary: Tally, old: Tally, kind: str) -> bool:
    bad_own, bad_old = getattr(canary, kind), getattr(old, kind)
    if not bad_old and bad_own > (0 if kind == "errors" else _STRAY_SHARE * canary.calls):
        return False
    if bad_own * old.calls <= _TOLERATED_MULTIPLE * bad_old * canary.calls:
        return True
    return _fisher(bad_own, canary.calls, bad_old, old.calls) >= _SIGNIFICANCE


def _fisher(bad_own: int, own: int, bad_old: int, old: int) -> float:
    """Fisher's exact test: the chance of the canary drawing at least this many of all the bad calls."""
    bad = bad_own + bad_old
    draws = range(bad_own, min(own, bad) + 1)
    every_way = _log_choose(own + old, bad)
    chances = (math.exp(_log_choose(own, n) + _log_choose(old, bad - n) - every_way) for n in draws)
    # The canary has more than its share, so each term is smaller than the last.
    return sum(itertools.takewhile(lambda chance: chance > 1e-12, chances))


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)
