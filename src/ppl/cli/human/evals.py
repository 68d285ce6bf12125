"""Evals and a runtime's rules, for a person to read."""

from collections.abc import Iterator
from typing import Any

from rich.text import Text

from ppl.cli.human.text import heading, one_line, plain

_MARKS = {True: ("✓ ", "green"), False: ("! ", "bold red"), None: ("? ", "yellow")}
_SHOWN_CASES = 10


def score(report: dict[str, Any]) -> Iterator[Text]:
    is_worse = report.get("paired", {}).get("verdict") == "worse"
    mark = ("! ", "yellow") if report["passed"] and is_worse else _MARKS[report["passed"]]
    by_agent = "" if report.get("sealed", True) else " An agent made this eval."
    yield Text.assemble(mark, one_line(report["headline"] + by_agent))
    if report["reason"]:
        yield one_line(f"  {report['reason']}", "yellow")


def with_cases(report: dict[str, Any]) -> Iterator[Text]:
    yield from score(report)
    yield from (plain(note, "yellow") for note in report.get("notes", ()))
    if report.get("worst") is None and report.get("status", "done") == "done":
        yield Text("  Its cases are for maintainers who have just typed their password (ppl login).", "dim")
    for case in (report.get("worst") or [])[:_SHOWN_CASES]:
        yield Text(f"\n  Case {case['number']:,}", "bold")
        yield from (one_line(f"  {key:>11}  {case[key]}") for key in ("input", "expect"))
        for side in ("running", "candidate"):
            if answer := case.get(side):
                points = "not scored" if answer["score"] is None else f"{answer['score']:.2g}"
                label = side if "running" in case else "answer"
                said = answer["output"] or answer["fault"].rpartition("\n")[2]
                yield Text.assemble(one_line(f"  {label:>11}  {said}"), (f"  ({points})", "dim"))


def in_proposal(proposal: dict[str, Any]) -> Iterator[Text]:
    if reports := proposal["evidence"]["evals"]:
        yield heading("Evals")
        yield from (Text("  ") + line for report in reports for line in score(report))
        yield Text.assemble(("  Next: ", "dim"), f"ppl proposal cases {proposal['id']}")
    if proposal["rules"]:
        yield heading("The runtime's rules")
    for rule in proposal["rules"]:
        mark = _MARKS[{"met": True, "unmet": False}.get(rule["status"])]
        yield Text.assemble("  ", mark, one_line(f"{rule['rule']}: {rule['detail']}"))
