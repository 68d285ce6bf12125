"""A change for a person to read: its diffs, and what its tests say."""

from collections.abc import Iterable, Iterator
from typing import Any

from rich.text import Text

from ppl.api.proposal import TestEvidence
from ppl.cli.human.text import heading, one_line, plain
from ppl.command.evidence import FINDINGS, verdict

_DIFF_STYLES = {"+++": "bold", "---": "bold", "@@": "cyan", "+": "green", "-": "red"}


def sections(changes: Iterable[dict[str, Any]]) -> Iterator[Text]:
    for section in changes:
        yield heading(section["title"])
        styles = _DIFF_STYLES if section["kind"] == "diff" else {}
        for line in section["lines"]:
            yield plain(
                f"  {line}", next((style for start, style in styles.items() if line.startswith(start)), "")
            )


def tests(evidence: TestEvidence) -> Iterator[Text]:
    if evidence.status != "none":
        yield heading("Tests")
        yield plain(f"  {verdict(evidence)}", "red" if evidence.released_failed else "")
    for each in evidence.findings:
        yield one_line(f"  ! {FINDINGS[each.kind]}: {each.case}, in {each.component}. {each.detail}")
