"""Tests as evidence: what a candidate's cases prove, and how it fares on those of what it replaces.

Whoever writes the candidate also writes its cases. The released cases are the ones that they cannot edit.
"""

from collections.abc import Iterator
from typing import Protocol

from msgspec.structs import replace

from ppl.api.proposal import Finding, FindingKind, TestEvidence
from ppl.build.build import read_cases
from ppl.errors import PplError
from ppl.formats.model import Case, Manifest
from ppl.services.common.facts import Built, Code, Facts, is_same
from ppl.services.components import trials
from ppl.services.context import Context
from ppl.services.work import Peer

_LISTED = 50
_LONGEST_DETAIL = 300
_ORDER: tuple[FindingKind, ...] = ("released_failed", "failed", "not_run", "removed", "weakened", "unchecked")


class WholeGraph(Protocol):
    """A deploy's own cases, those of the deployment that it replaces, and a way to run some."""

    label: str
    own: list[Case]
    released: list[Case]

    def findings(self, cases: list[Case]) -> list[tuple[FindingKind, Case, str]]: ...


def passed_cases(ctx: Context, built: Built) -> list[str]:
    return [case.name for case in _cases(ctx, built) if case.is_checked and case.name in built.tests]


def summary(ctx: Context, built: Built) -> list[str]:
    groups = {
        "Tests passed": passed_cases(ctx, built),
        "Ran, but expect nothing": [case.name for case in _cases(ctx, built) if not case.is_checked],
    }
    lines = [f"{title}: {', '.join(names)}." for title, names in groups.items() if names]
    return lines or ["It has no tests."]


def gather(ctx: Context, facts: Facts, team_id: str, graph: WholeGraph | None) -> TestEvidence:
    # Go on even if the client has hung up, or a proposer could keep a failure off the page that way.
    ctx.work.peer = Peer(progress=ctx.work.peer.progress)
    evidence = TestEvidence(status="none")
    faults: dict[str, list[tuple[FindingKind, Case, str]]] = {}
    changes = [part for part in facts.parts if isinstance(part, Code)]
    # One candidate can replace two versions: the newest release, and an older one that still runs.
    for label, new in {part.title: part.new for part in changes}.items():
        own = _cases(ctx, new)
        evidence.status = "done"
        evidence.passed += sum(case.is_checked and case.name in new.tests for case in own)
        evidence.failed += sum(case.name not in new.tests for case in own)
        evidence.unchecked += sum(not case.is_checked for case in own)
        released: list[Case] = []
        for old in (part.old for part in changes if part.title == label and part.old):
            released += [case for case in _cases(ctx, old) if case not in released]
        evidence.released += len(released)
        evidence.released_unchecked += sum(not case.is_checked for case in released)
        faults[label] = [*_judged(own, released), *_rerun(ctx, new, own, released, team_id)]
    if graph and (graph.own or graph.released):
        faults[graph.label] = list(_of_graph(graph, evidence))
    findings = [
        Finding(kind=kind, component=label, case=case.name, detail=detail[:_LONGEST_DETAIL])
        for label, found in faults.items()
        for kind, case, detail in found
    ]
    evidence.released_failed = sum(finding.kind == "released_failed" for finding in findings)
    evidence.findings = sorted(findings, key=lambda finding: _ORDER.index(finding.kind))[:_LISTED]
    return evidence


def _of_graph(graph: WholeGraph, evidence: TestEvidence) -> Iterator[tuple[FindingKind, Case, str]]:
    """No publish has run these, so they all run now. Their counts are added to `evidence`."""
    own, released = graph.own, graph.released
    found = graph.findings(own + [case for case in released if not any(is_same(case, each) for each in own)])
    faulty = [case for _, case, _ in found]
    evidence.status = "done"
    evidence.passed += sum(case.is_checked and case not in faulty for case in own)
    evidence.failed += sum(kind == "failed" and case in own for kind, case, _ in found)
    evidence.unchecked += sum(not case.is_checked for case in own)
    evidence.released += len(released)
    evidence.released_unchecked += sum(not case.is_checked for case in released)
    yield from _judged(own, released)
    for kind, case, detail in found:
        yield "released_failed" if kind == "failed" and case in released else kind, case, detail


def _judged(own: list[Case], released: list[Case]) -> Iterator[tuple[FindingKind, Case, str]]:
    """A case is known by what it sends, so renaming one hides nothing and flags nothing."""
    for old in released:
        successors = [case for case in own if is_same(_sent(case), _sent(old))]
        if not successors:
            is_renewed = any(case.name == old.name for case in own)
            yield "removed", old, "It sends something else now." if is_renewed else "It is gone."
        elif all(losses := [_loss(old, case) for case in successors]):
            yield "weakened", old, losses[0]
    checked = [_sent(old) for old in released if old.is_checked]
    for case in own:
        # One that had an expectation is listed as weakened already.
        if not case.is_checked and not any(is_same(_sent(case), sent) for sent in checked):
            yield "unchecked", case, "It passes whatever the answer is."


def _loss(old: Case, new: Case) -> str:
    """What `new` no longer checks. Empty if it checks all that `old` did."""
    if old.is_checked and not new.is_checked:
        return "It no longer expects anything."
    if old.has_expect and not (new.has_expect and is_same(old.expect, new.expect)):
        return "It expects another answer now."
    if old.has_expect and new.tolerance > old.tolerance:
        return f"Its tolerance grew from {old.tolerance:g} to {new.tolerance:g}."
    if old.error is not None and (new.error is None or old.error not in new.error):
        return f"It no longer expects an error that says {old.error!r}."
    return ""


def _rerun(
    ctx: Context, new: Built, own: list[Case], released: list[Case], team_id: str
) -> Iterator[tuple[FindingKind, Case, str]]:
    # A case that the candidate kept has passed already, when it was published.
    untried = [
        old
        for old in released
        if not any(
            is_same(_sent(case), _sent(old)) and not _loss(old, case)
            for case in own
            if case.name in new.tests
        )
    ]
    candidate = trials.TrialCode(new.manifest, new.digest, new.lock, team_id)
    for cases in trials.sharing_a_worker([_fitted(case, new.manifest) for case in untried]):
        try:
            faults = trials.faults_of(ctx, candidate, cases, {})
        except PplError as error:
            # A failed set-up is the candidate's doing. The rest is a missing secret, or a full runtime.
            kind: FindingKind = "released_failed" if error.code == "test_failed" else "not_run"
            yield from ((kind, case, error.message) for case in cases)
        else:
            yield from (("released_failed", case, fault.partition("\n")[0]) for case, fault in faults)


def _fitted(case: Case, manifest: Manifest) -> Case:
    """Without the settings that the candidate no longer has. Its files come from the candidate's folder."""
    parameters = {key: value for key, value in case.parameters.items() if key in manifest.parameters}
    files = {slot: path for slot, path in case.files.items() if slot in manifest.files}
    return replace(case, parameters=parameters, files=files)


def _sent(case: Case) -> object:
    return case.inputs, case.parameters, case.files


def _cases(ctx: Context, built: Built) -> list[Case]:
    return read_cases(ctx.workspace.node.source(built.digest), built.manifest)
