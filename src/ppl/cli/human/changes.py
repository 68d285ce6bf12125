"""A proposed change for a person to read: its diffs, what its tests say, and its replay."""

from collections.abc import Iterable, Iterator
from typing import Any

from rich.text import Text

from ppl.api.proposal import TestEvidence
from ppl.cli.human.text import age, heading, one_line, plain
from ppl.command.evidence import FINDINGS, verdict

_DIFF_STYLES = {"+++": "bold", "---": "bold", "@@": "cyan", "+": "green", "-": "red"}
_OVERALL_STYLES = {"worse": "bold red", "clear": "bold green", "unchecked": "bold"}
_PIECES = {
    "removed": ("[-{}-]", "red"),
    "added": ("{{+{}+}}", "green"),
    "same": ("{}", ""),
    "folded": (" … ", "dim"),
}
_VERDICT_STYLES = {"same": "green", "different": "bold yellow", "failed": "bold red", "unjudged": "yellow"}


def sections(changes: Iterable[dict[str, Any]]) -> Iterator[Text]:
    for section in changes:
        yield heading(section["title"])
        styles = _DIFF_STYLES if section["kind"] == "diff" else {}
        for line in section["lines"]:
            yield plain(
                f"  {line}", next((style for start, style in styles.items() if line.startswith(start)), "")
            )


def overall(verdict: dict[str, Any]) -> Text:
    return one_line(verdict["sentence"], _OVERALL_STYLES.get(verdict["status"], "bold yellow"))


def test_summary(evidence: TestEvidence) -> Iterator[Text]:
    if evidence.status != "none":
        yield heading("Tests")
        yield plain(f"  {verdict(evidence)}", "red" if evidence.released_failed or evidence.failed else "")
    for each in evidence.findings:
        yield one_line(f"  ! {FINDINGS[each.kind]}: {each.case}, in {each.component}. {each.detail}")


def replay_summary(replay: dict[str, Any]) -> Iterator[Text]:
    tone = "failed" if replay["failed"] else replay["verdict"]
    yield one_line(replay["headline"], _VERDICT_STYLES.get(tone, "yellow"))
    if replay["reason"]:
        yield one_line(replay["reason"], "yellow")
    if replay["status"] == "done":
        parts = (
            Text(f"{replay[key]} {key}", style if replay[key] else "dim")
            for key, style in _VERDICT_STYLES.items()
        )
        yield Text.assemble(f"{_calls(replay['calls'])}: ", Text(", ").join(parts))


def replay_report(replay: dict[str, Any]) -> Iterator[Text]:
    yield from replay_summary(replay)
    if not (findings := replay["findings"]):
        if replay["status"] == "done":
            yield Text("The recorded calls and their answers have been deleted.", "dim")
        return
    if findings["candidate_ms"] is not None:
        yield Text(
            f"Median time: {findings['candidate_ms']:g} ms,"
            f" against {findings['running_ms']:g} ms for revision {findings['revision']}"
        )
    if findings["noise"]:
        yield one_line(f"The running revision does not repeat: {', '.join(findings['noise'])}", "yellow")
    yield from (plain(note, "yellow") for note in findings["notes"])
    for field in findings["changed"]:
        yield Text.assemble("\n", one_line(field["path"], "bold"), f" changes in {_calls(field['calls'])}")
        if "worst" in field:
            yield one_line(f"  In the worst: {field['worst']['summary']}")
        for shift in field["shifts"]:
            yield one_line(f"  {shift['calls']:>3}  {shift['running']} -> {shift['candidate']}")
    if findings["outbound"]:
        yield from _outbound(findings["outbound"])
    for example in findings["examples"]:
        yield from _example(example)


def _outbound(outbound: dict[str, Any]) -> Iterator[Text]:
    likeness = f"differ in {_calls(outbound['calls'])}" if outbound["calls"] else "are the same"
    yield Text.assemble("\n", ("Outbound requests", "bold"), f" {likeness}")
    for each in outbound["destinations"]:
        refused = f", {each['refused']} refused" * bool(each["refused"])
        yield one_line(f"  {each['request']}: {each['running']} -> {each['candidate']}{refused}")
    for each in outbound["changed"]:
        yield one_line(f"  {each['field']['path']} changes in {_calls(each['calls'])}")
        for side, sign, style in (("running", "-", "red"), ("candidate", "+", "green")):
            if each["field"][side]:
                yield one_line(f"  {sign} {each['field'][side]['text']}", style)
    if outbound["is_cut"]:
        yield Text("  Others are left out.", "dim")


def _example(example: dict[str, Any]) -> Iterator[Text]:
    times = f", {example['times']} times in all" * (example["times"] > 1)
    yield Text.assemble(
        "\n",
        (example["outcome"].capitalize(), "bold"),
        (f" (called {age(example['recorded_at'])}{times})", "dim"),
        f", because {example['cause']}" * bool(example["cause"]),
    )
    yield from (one_line(f"    {field['path']}: {field['value']['text']}") for field in example["input"])
    is_unjudged = example["outcome"] == "unjudged"
    telling = "noise" if is_unjudged else "different"
    fields = [field for field in example["fields"] if field["state"] == telling] or example["fields"]
    yield from _summed_up(fields)
    for side, sign, style in (("production", "", ""), ("running", "-", "red"), ("candidate", "+", "green")):
        label, style = (f"{side:>10}", "") if is_unjudged else (sign, style)
        yield from (one_line(f"  {label} {line}", style) for line in example[f"{side}_error"].splitlines())
        for field in fields:
            if field[side] and not field["words"]:
                yield one_line(f"  {label} {field['path']}: {field[side]['text']}", style)


def _summed_up(fields: list[dict[str, Any]]) -> Iterator[Text]:
    """The fields that read better as a measure, or as a word diff in git's notation."""
    for field in fields:
        start = one_line(f"  ~ {field['path']}: ")
        if field["drift"]:
            yield start + one_line(field["drift"]["summary"], "yellow")
        elif field["words"]:
            pieces = ((*_PIECES[piece["kind"]], piece["text"]) for piece in field["words"])
            yield Text.assemble(start, *(one_line(form.format(text), style) for form, style, text in pieces))


def _calls(count: int) -> str:
    return f"{count} call{'s' * (count != 1)}"
