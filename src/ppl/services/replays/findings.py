"""Sums up the replayed calls for a person: the times, the fields that changed, and examples."""

import contextlib
import statistics
from codecs import BOM_UTF8
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import Any

import msgspec

from ppl.api.replay import AnswerField, ChangedField, Example, Findings, InputField, Shift
from ppl.runtime.recordings import RecordedCall
from ppl.services.common.clock import moment
from ppl.services.replays.comparison import MISSING, Field, Pair, leaves
from ppl.services.replays.judging import Replayed
from ppl.services.replays.runs import Answer
from ppl.services.replays.showing import Showing, cut, text_of

_EXAMPLES, _FIELDS, _SHIFTS = 20, 12, 4
_LONGEST_LABEL = 40


def describe(findings: Findings, replayed: list[Replayed]) -> None:
    if timed := [each for each in replayed if each.is_comparable]:
        findings.running_ms = _median_ms(each.running for each in timed)
        findings.candidate_ms = _median_ms(each.candidate for each in timed)
    findings.changed = _changed_fields(replayed)
    noise = sorted({field.pattern for each in replayed for field in each.noise})
    findings.noise = [cut(pattern) for pattern in noise[:_FIELDS]]
    if wholly := sum(Field("output", False) in each.noise for each in replayed):
        findings.notes.append(
            f"In {wholly} of the calls the whole answer is noise, so any answer counts as the same."
        )
    if failing := sum(bool(each.candidate.error) and each.outcome == "same" for each in replayed):
        findings.notes.append(f"{failing} of the calls that count as the same fail on both revisions.")
    findings.examples = _examples([each for each in replayed if each.outcome != "same"])


def _median_ms(answers: Iterable[Answer]) -> float:
    return round(statistics.median(answer.seconds for answer in answers) * 1000, 2)


def _changed_fields(replayed: list[Replayed]) -> list[ChangedField]:
    calls = Counter(path for each in replayed for path in each.changes)
    shifts: defaultdict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for each in replayed:
        for path, pair in each.changes.items():
            if shift := _shift(pair):
                shifts[path][shift] += 1
    return [
        ChangedField(
            path=cut(path),
            calls=count,
            shifts=[
                Shift(running=old, candidate=new, calls=times)
                for (old, new), times in shifts[path].most_common(_SHIFTS)
            ],
        )
        for path, count in calls.most_common(_FIELDS)
    ]


def _shift(pair: Pair) -> tuple[str, str] | None:
    """The old and the new value, if both are short, as labels are. Other values seldom recur."""
    if any(isinstance(value, float | list | dict) for value in (pair.old, pair.new)):
        return None
    old, new = ("absent" if value is MISSING else text_of(value) for value in (pair.old, pair.new))
    return (old, new) if max(len(old), len(new)) <= _LONGEST_LABEL else None


def _examples(unlike: list[Replayed]) -> list[Example]:
    """Each kind of difference gets an example before any gets a second."""
    times = Counter(each.call.body for each in unlike)
    seen: Counter[object] = Counter()
    ranked = []
    for each in {each.call.body: each for each in unlike}.values():
        kind = each.outcome, *((path, _shift(pair)) for path, pair in each.changes.items())
        seen[kind] += 1
        ranked.append(((seen[kind], each.outcome != "failed"), each))
    ranked.sort(key=lambda entry: entry[0])
    showing = Showing()
    return [_example(each, times[each.call.body], showing) for _, each in ranked[:_EXAMPLES]]


def _example(replayed: Replayed, times: int, showing: Showing) -> Example:
    inputs = list(islice(leaves(_input_of(replayed.call), "input"), _FIELDS + 1))
    answers = list(islice(replayed.pairs(), _FIELDS + 1))
    is_cut = max(len(inputs), len(answers)) > _FIELDS
    if len(answers) > _FIELDS:
        differing = (pair for pair in replayed.pairs() if replayed.state_of(pair) == "different")
        answers = list(islice(differing, _FIELDS))
    fields = []
    for pair in answers:
        old, new = showing.pair(pair.old, pair.new)
        fields.append(
            AnswerField(path=cut(pair.path), state=replayed.state_of(pair), running=old, candidate=new)
        )
    return Example(
        outcome="failed" if replayed.outcome == "failed" else "different",
        recorded_at=moment(replayed.call.time),
        times=times,
        input=[InputField(path=cut(pair.path), value=showing.value(pair.old)) for pair in inputs[:_FIELDS]],
        fields=fields,
        is_cut=is_cut,
        running_error=replayed.running.error,
        candidate_error=replayed.candidate.error,
    )


def _input_of(call: RecordedCall) -> Any:
    # A graph with no inputs takes any body.
    with contextlib.suppress(ValueError, RecursionError):
        if not call.is_raw:
            return msgspec.json.decode(call.body.removeprefix(BOM_UTF8))
    return call.body
