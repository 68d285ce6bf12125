"""A proposal's test evidence in words, which the terminal and the review page share."""

from ppl.api.proposal import FindingKind, TestEvidence

FINDINGS: dict[FindingKind, str] = {
    "released_failed": "fails now",
    "failed": "fails",
    "not_run": "not run",
    "removed": "removed",
    "weakened": "weakened",
    "unchecked": "expects nothing",
}


def verdict(tests: TestEvidence) -> str:
    if tests.status == "missing":
        return "The released cases have not been run against this change."
    own = {"passed": tests.passed, "failed": tests.failed, "expecting nothing": tests.unchecked}
    counts = ", ".join(f"{count} {state}" for state, count in own.items() if count)
    sentence = f"Its own cases: {counts}." if counts else "It has no cases of its own."
    if tests.released_failed:
        return f"{released_failures(tests)}. {sentence}"
    if any(finding.kind == "not_run" for finding in tests.findings):
        return f"Some cases could not be run. {sentence}"
    if unchecked := tests.released_unchecked:
        checked = tests.released - unchecked
        passes = f"It passes {_of_released(checked, tests)}. " * bool(checked)
        return f"{passes}Nothing is expected in {_of_released(unchecked, tests)}. {sentence}"
    return f"It passes {_of_released(tests.released, tests)}. {sentence}" if tests.released else sentence


def released_failures(tests: TestEvidence) -> str:
    return f"It fails {_of_released(tests.released_failed, tests)}"


def _of_released(count: int, tests: TestEvidence) -> str:
    if tests.released == 1:
        return "the only released case"
    return f"{'all' if count == tests.released else f'{count} of the'} {tests.released} released cases"
