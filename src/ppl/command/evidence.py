"""A proposal's test evidence in words, which the terminal and the review page share."""

from ppl.api.proposal import FindingKind, TestEvidence

FINDINGS: dict[FindingKind, str] = {
    "released_failed": "fails now",
    "not_run": "not run",
    "removed": "removed",
    "weakened": "weakened",
    "unchecked": "expects nothing",
}


def verdict(tests: TestEvidence) -> str:
    if tests.status == "missing":
        return "The released cases have not been run against this change."
    own = {"passed": tests.passed, "failed": tests.failed, "unchecked": tests.unchecked}
    counts = ", ".join(f"{count} {state}" for state, count in own.items() if count)
    sentence = f"Its own cases: {counts}." if counts else "It has no cases of its own."
    if tests.released_failed:
        return f"It fails {tests.released_failed} of {_released(tests.released)}. {sentence}"
    if any(finding.kind == "not_run" for finding in tests.findings):
        return f"Some released cases could not be run. {sentence}"
    return f"It passes {_released(tests.released)}. {sentence}" if tests.released else sentence


def _released(count: int) -> str:
    return "the 1 released case" if count == 1 else f"the {count} released cases"
