"""Puts a replay into words: what was not compared and why, and for people the changes and examples."""

import base64
import binascii
import contextlib
import json
import statistics
from codecs import BOM_UTF8
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from os.path import commonprefix
from typing import Any

import msgspec

from ppl.api.replay import AnswerField, ChangedField, Example, Findings, InputField, Shift, Shown
from ppl.limits import MB
from ppl.runtime.recordings import RecordedCall
from ppl.services.records.views import counted, moment
from ppl.services.replays.compare import MISSING, Field, Judge, Replayed
from ppl.services.replays.trial import Answer
from ppl.typelang.catalogue import image_media_type

_EXAMPLES, _FIELDS, _SHIFTS = 20, 12, 4
_LONGEST_LABEL, _LONGEST, _LEAD_IN = 40, 1000, 100
_BROWSERS_DRAW = {"image/png", "image/jpeg", "image/gif", "image/webp", "image/bmp", "image/avif"}
_PICTURE_BYTES = 8 * MB
_GRAVEST_FIRST = ("failed", "different", "unjudged")


def not_compared(replayed: list[Replayed], declared: list[str]) -> str:
    """For agents too, so it holds only counts, our own words and the running revision's settings."""
    causes = Counter(each.cause for each in replayed if each.outcome == "unjudged")
    parts = [f"{counted(count, 'call')}, because {cause}" for cause, count in causes.most_common()]
    if declared and parts:
        return f"Not compared: {'; '.join(parts)}. The running revision's `varies` has {', '.join(declared)}."
    if declared:
        parts.append(f"{', '.join(declared)}, which the running revision declares to vary")
    return f"Not compared: {'; '.join(parts)}." if parts else ""


def describe(findings: Findings, replayed: list[Replayed], judge: Judge) -> None:
    if timed := [each for each in replayed if each.running.output and each.candidate.output]:
        findings.running_ms = _median_ms(each.running for each in timed)
        findings.candidate_ms = _median_ms(each.candidate for each in timed)
    findings.changed = _changed_fields(replayed)
    noise = sorted({pattern for each in replayed for pattern in each.noise})
    findings.noise = [_cut(pattern) for pattern in noise[:_FIELDS]]
    for pattern, (share, most) in islice(judge.tolerances.items(), _FIELDS):
        findings.notes.append(
            f"The running revision jitters in {_cut(pattern)}, so numbers there match within {share:.1g} of"
            f" their size, and {most:.1g} at most."
        )
    if failing := sum(bool(each.candidate.error) and each.outcome == "same" for each in replayed):
        findings.notes.append(f"{failing} of the calls that count as the same fail on both revisions.")
    shown = [each for each in replayed if each.outcome != "same" and not each.running.obstacle]
    findings.examples = _examples(shown, judge)


def _median_ms(answers: Iterable[Answer]) -> float:
    return round(statistics.median(answer.seconds for answer in answers) * 1000, 2)


def _changed_fields(replayed: list[Replayed]) -> list[ChangedField]:
    calls = Counter(path for each in replayed for path in each.changes)
    shifts: defaultdict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for each in replayed:
        for path, part in each.changes.items():
            if shift := _shift(part):
                shifts[path][shift] += 1
    return [
        ChangedField(
            path=_cut(path),
            calls=count,
            shifts=[
                Shift(running=old, candidate=new, calls=times)
                for (old, new), times in shifts[path].most_common(_SHIFTS)
            ],
        )
        for path, count in calls.most_common(_FIELDS)
    ]


def _shift(part: Field) -> tuple[str, str] | None:
    """The old and the new value, if both are short, as labels are. Other values seldom recur."""
    values = part.running, part.candidate
    if any(isinstance(value, float | list | dict) for value in values):
        return None
    old, new = ("absent" if value is MISSING else _text_of(value) for value in values)
    return (old, new) if max(len(old), len(new)) <= _LONGEST_LABEL else None


def _examples(unlike: list[Replayed], judge: Judge) -> list[Example]:
    """Each outcome gets an example before any gets a second, and within it each kind of difference."""
    times = Counter(each.call.body for each in unlike)
    seen: Counter[object] = Counter()
    ranked = []
    for each in {(each.call.body, each.outcome): each for each in unlike}.values():
        kind = each.outcome, each.cause, *((path, _shift(part)) for path, part in each.changes.items())
        seen.update([kind, each.outcome])
        ranked.append(((seen[each.outcome] > 1, seen[kind], _GRAVEST_FIRST.index(each.outcome)), each))
    ranked.sort(key=lambda entry: entry[0])
    showing = _Showing()
    return [_example(each, judge, times[each.call.body], showing) for _, each in ranked[:_EXAMPLES]]


def _example(each: Replayed, judge: Judge, times: int, showing: "_Showing") -> Example:
    inputs = list(islice(_leaves(_input_of(each.call), "input"), _FIELDS + 1))
    parts = list(islice(judge.fields(each), _FIELDS + 1))
    is_cut = max(len(inputs), len(parts)) > _FIELDS
    if len(parts) > _FIELDS:
        telling = "different" if each.outcome == "different" else "noise"
        found = islice((part for part in judge.fields(each) if judge.state_of(part) == telling), _FIELDS)
        parts = list(found) or parts[:_FIELDS]
    has_both = bool(each.running.output and each.candidate.output)
    shows_production = each.outcome == "unjudged" and each.call.answer
    fields = []
    for part in parts:
        state = judge.state_of(part) if has_both else "different" if each.outcome == "different" else "noise"
        start = _start_of_difference(part)
        fields.append(
            AnswerField(
                path=_cut(part.path),
                state=state,
                production=showing.field(part.production if shows_production else MISSING, start),
                running=showing.field(part.running if each.running.output else MISSING, start),
                candidate=showing.field(part.candidate if each.candidate.output else MISSING, start),
            )
        )
    assert each.outcome != "same"
    return Example(
        outcome=each.outcome,
        cause=each.cause,
        recorded_at=moment(each.call.time),
        times=times,
        input=[InputField(path=_cut(path), value=showing.value(value)) for path, value in inputs[:_FIELDS]],
        fields=fields,
        is_cut=is_cut,
        production_error=each.call.error if each.outcome == "unjudged" else "",
        running_error=each.running.error,
        candidate_error=each.candidate.error,
    )


def _input_of(call: RecordedCall) -> Any:
    # A graph with no inputs takes any body.
    with contextlib.suppress(ValueError, RecursionError):
        if not call.is_raw:
            return msgspec.json.decode(call.body.removeprefix(BOM_UTF8))
    return call.body


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and value:
        for key, member in value.items():
            yield from _leaves(member, f"{path}.{key}")
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from _leaves(item, f"{path}[{index}]")
    else:
        yield path, value


def _start_of_difference(part: Field) -> int:
    """Where to cut long texts, so that the place where they begin to differ is shown."""
    other = part.production if part.candidate == part.running else part.candidate
    if not (isinstance(part.running, str) and isinstance(other, str)) or part.running == other:
        return 0
    shared = len(commonprefix([part.running, other]))  # noqa: RUF071 (these are not paths)
    return shared - _LEAD_IN if shared > _LONGEST - _LEAD_IN else 0


class _Showing:
    """Cuts values down to what a person can read. One report's pictures share a bound."""

    def __init__(self) -> None:
        self._room = _PICTURE_BYTES

    def value(self, value: Any, start: int = 0) -> Shown:
        content = value if isinstance(value, bytes) else _decoded(value)
        if media_type := image_media_type(content):
            return self._picture(content, media_type)
        if isinstance(value, bytes):
            return Shown(text=f"({len(value):,} bytes)")
        return Shown(text=_cut(_text_of(value), start))

    def field(self, value: Any, start: int) -> Shown | None:
        return None if value is MISSING else self.value(value, start)

    def _picture(self, content: bytes, media_type: str) -> Shown:
        text = f"({media_type}, {len(content):,} bytes)"
        if media_type not in _BROWSERS_DRAW or len(content) > self._room:
            return Shown(text=text)
        self._room -= len(content)
        return Shown(text=text, picture=f"data:{media_type};base64,{base64.b64encode(content).decode()}")


def _text_of(value: Any) -> str:
    if isinstance(value, str):
        # Quotes tell "1" from 1 and show the ends. Line breaks read better as they are.
        return f'"{value}"'
    return json.dumps(value, ensure_ascii=False)


def _cut(text: str, start: int = 0) -> str:
    return "…" * (start > 0) + text[start : start + _LONGEST] + "…" * (len(text) > start + _LONGEST)


def _decoded(value: Any) -> bytes:
    try:
        return base64.b64decode(value, validate=True) if isinstance(value, str) else b""
    except (binascii.Error, ValueError):
        return b""
