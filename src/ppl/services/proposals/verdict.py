"""One sentence over all of a proposal's evidence, the gravest first.

It is made only of what the reader's own answer holds, so it tells an agent nothing more.
"""

from collections.abc import Iterator
from typing import Literal, get_args

from ppl.api.evidence import EvalScore, RuleState
from ppl.api.proposal import Evidence, Gain, TestEvidence, Verdict
from ppl.api.replay import ReplayCounts
from ppl.command.evidence import released_failures
from ppl.services.records.views import counted

# A `remark` proves nothing either way: a check that did not run, or one that the proposer wrote.
Weight = Literal["worse", "waiting", "unclear", "clear", "remark"]
Clause = tuple[Weight, str]

_OPENINGS: dict[Weight, str] = {
    "worse": "It looks worse",
    "waiting": "The evidence is not all in",
    "unclear": "It needs a closer look",
    "clear": "No check found it worse",
    "remark": "Nothing independent has checked it",
}


def of(evidence: Evidence, gains: list[Gain], rules: list[RuleState], *, is_deploy: bool) -> Verdict:
    clauses = [*_evals(evidence.evals), *_tests(evidence.tests)]
    if is_deploy:
        clauses += _replay(evidence.replay)
    if kinds := [gain.kind for gain in gains if gain.kind != "type"]:
        named = ", ".join(dict.fromkeys(kinds))
        clauses.append(("unclear", f"it has {counted(len(kinds), 'gain')} to check ({named})"))
    if any(gain.kind == "type" for gain in gains):
        clauses.append(("unclear", "it can break callers"))
    if unmet := [each.rule for each in rules if each.status == "unmet"]:
        clauses.append(("unclear", f"the runtime's rules hold it up ({', '.join(unmet)})"))
    if not clauses:
        return Verdict(status="unchecked", sentence="It changes no code, so no test, eval or replay applies.")
    clauses.sort(key=lambda clause: get_args(Weight).index(clause[0]))
    gravest = clauses[0][0]
    # Good news would only bury a regression.
    said = [text for weight, text in clauses if gravest != "worse" or weight not in ("clear", "remark")]
    sentence = f"{_OPENINGS[gravest]}: {'; '.join(said)}."
    return Verdict(status="unchecked" if gravest == "remark" else gravest, sentence=sentence)


def _evals(evals: list[EvalScore]) -> list[Clause]:
    clauses = list(map(_eval, evals))
    others = [clause for clause in clauses if clause[0] != "clear"]
    passed = len(clauses) - len(others)
    return [*others, ("clear", f"it passes {passed} evals")] if passed > 2 else clauses


def _eval(score: EvalScore) -> Clause:
    name = ("the eval" if score.sealed else "an agent's eval") + f" “{score.name}”"
    if score.status == "running":
        return "waiting", f"{name} is still running"
    if score.candidate is None:
        return "unclear", f"{name} has no score"
    old, new = score.running, score.candidate
    places = 2 if old is None or old == new or f"{old:.2f}" != f"{new:.2f}" else 4
    text = f"{name} {'scores' if old is None else 'stays at'} {new:.{places}f}"
    if old is not None and old != new:
        text = f"{name} {'falls' if new < old else 'rises'} from {old:.{places}f} to {new:.{places}f}"
    paired = score.paired.verdict if score.paired else "same"
    asides = {"same": [], "chance": ["within chance"]}.get(paired, ["beyond chance"])
    if score.min is not None and new < score.min:
        asides.append(f"below its pass mark of {score.min:g}")
    if score.reason:
        asides.append("not fully scored")
    elif score.min is None and old is None:
        asides.append("with no pass mark")
    text += f" ({', '.join(asides)})" * bool(asides)
    if score.passed is False or paired == "worse":
        return "worse", text
    if score.passed is None or score.reason or (old is not None and new < old):
        return "unclear", text
    return "clear" if score.sealed else "remark", text


def _tests(tests: TestEvidence) -> Iterator[Clause]:
    kinds = [finding.kind for finding in tests.findings]
    if tests.status == "missing":
        yield "unclear", "the released cases have not been run"
    elif tests.released_failed:
        yield "worse", _as_clause(released_failures(tests))
    elif "not_run" in kinds:
        yield "unclear", "some cases could not be run"
    elif checked := tests.released - tests.released_unchecked:
        yield "clear", f"it passes {counted(checked, 'released case')}"
    elif tests.passed:
        yield "remark", f"it passes {counted(tests.passed, 'case')} of its own"
    elif tests.status == "done":
        yield "remark", "no test checks its answers"
    if tests.failed:
        yield "worse", f"it fails {counted(tests.failed, 'case')} of its own"
    if lost := kinds.count("removed") + kinds.count("weakened"):
        yield "unclear", f"it drops or weakens {counted(lost, 'test')}"


def _replay(replay: ReplayCounts) -> Iterator[Clause]:
    text = _as_clause(replay.headline.removeprefix("Inconclusive: "))
    if replay.status == "running":
        yield "waiting", text
    elif replay.status == "none":
        yield "remark", text
    else:
        yield "worse" if replay.failed else "clear" if replay.verdict == "same" else "unclear", text


def _as_clause(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:].removesuffix(".")
