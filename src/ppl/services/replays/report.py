"""Puts a replay into words: what was not compared and why, and for people the changes and examples."""

import base64
import binascii
import contextlib
import hashlib
import json
import statistics
from codecs import BOM_UTF8
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from os.path import commonprefix
from typing import Any

import msgspec

from ppl.api.replay import (
    AnswerField,
    ChangedField,
    Example,
    FieldState,
    Findings,
    InputField,
    Piece,
    Shift,
    Shown,
)
from ppl.limits import MB
from ppl.runtime.gateway.web_recorder import COMPARED_HEADERS_FIELD
from ppl.runtime.recordings import RecordedCall
from ppl.services.records.views import counted, moment
from ppl.services.replays.compare import MISSING, Field, Judge, Replayed
from ppl.services.replays.drift import Numbers, is_numeric
from ppl.services.replays.trial import Answer
from ppl.services.text_diff import word_diff
from ppl.typelang.catalogue import guess_suffix, image_media_type

_EXAMPLES, _FIELDS, _SHIFTS = 20, 12, 4
_LONGEST_LABEL, _LONGEST, _LEAD_IN = 40, 10_000, 100
_LONGEST_DIFFED = 200_000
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
    unlike = [
        _Unlike(each, judge) for each in replayed if each.outcome != "same" and not each.running.obstacle
    ]
    findings.changed = _changed_fields(unlike)
    noise = sorted({pattern for each in replayed for pattern in each.noise})
    findings.noise = [_cut(pattern) for pattern in noise[:_FIELDS]]
    for pattern, (share, most) in islice(judge.tolerances.items(), _FIELDS):
        findings.notes.append(
            f"The running revision jitters in {_cut(pattern)}, so numbers there match within {share:.1g} of"
            f" their size, and {most:.1g} at most."
        )
    if failing := sum(bool(each.candidate.error) and each.outcome == "same" for each in replayed):
        findings.notes.append(f"{failing} of the calls that count as the same fail on both revisions.")
    findings.examples = _examples(unlike)


def call_id(call: RecordedCall) -> str:
    return hashlib.sha256(call.body).hexdigest()[:16]


class _Unlike:
    """A call that was not `same`, with its numbers measured and a stream of text joined."""

    def __init__(self, replayed: Replayed, judge: Judge) -> None:
        self.replayed, self._judge = replayed, judge
        self._is_text_stream = _is_text_stream(replayed)
        numbers: defaultdict[str, Numbers] = defaultdict(Numbers)
        if replayed.changes:
            for part in filter(is_numeric, judge.fields(replayed)):
                numbers[part.name or part.pattern].add(part, judge.state_of(part) == "different")
        self.numbers = {place: each for place, each in numbers.items() if each.changed}
        self.shifts = {
            place: None if self._is_text_stream or self._vector_of(part) else _shift(part)
            for place, part in replayed.changes.items()
        }

    @property
    def gravity(self) -> float:
        return max((each.gravity for each in self.numbers.values()), default=0)

    def rows(self) -> Iterator[tuple[Field, FieldState, Numbers | None]]:
        """A vector that changed is one row, followed by the items that moved most."""
        each, summed_up = self.replayed, set()
        plain: FieldState = "different" if each.outcome == "different" else "noise"
        if each.outcome == "different" and each.cause:  # Only its requests differ.
            return
        if self._is_text_stream:
            answers = Answer(each.call.answer or b""), each.running, each.again, each.candidate
            joined: list[Any] = ["".join(answer.value) if answer.output else MISSING for answer in answers]
            yield Field("output (joined)", "output", *joined), plain, None
            return
        for part in self._judge.fields(each):
            if not (vector := self._vector_of(part)):
                has_both = each.running.output and each.candidate.output
                yield part, self._judge.state_of(part) if has_both else plain, None
            elif part.pattern not in summed_up:
                summed_up.add(part.pattern)
                yield Field(part.pattern, part.pattern, *[MISSING] * 4), "different", vector
                yield from ((item, "different", None) for item in vector.worst_items)

    def _vector_of(self, part: Field) -> Numbers | None:
        numbers = self.numbers.get(part.name or part.pattern)
        return numbers if numbers and numbers.is_vector and is_numeric(part) else None


def _is_text_stream(each: Replayed) -> bool:
    runs = [run for run in (each.running, each.again, each.candidate) if run.output]
    if {run.form for run in runs} != {"a stream"}:
        return False
    for value in (run.value for run in (*runs, Answer(each.call.answer or b"[]"))):
        if not (isinstance(value, list) and all(map(_is_text, value))):
            return False
    # The same text in other pieces is shown piece by piece.
    return not each.changes or "".join(each.running.value) != "".join(each.candidate.value)


def _median_ms(answers: Iterable[Answer]) -> float:
    return round(statistics.median(answer.seconds for answer in answers) * 1000, 2)


def _changed_fields(unlike: list[_Unlike]) -> list[ChangedField]:
    changed = []
    for place, count in Counter(place for each in unlike for place in each.shifts).most_common(_FIELDS):
        shifts = Counter(shift for each in unlike if (shift := each.shifts.get(place)))
        moved = [each.numbers[place] for each in unlike if place in each.numbers and not shifts]
        changed.append(
            ChangedField(
                path=_cut(place),
                calls=count,
                shifts=[
                    Shift(running=old, candidate=new, calls=times)
                    for (old, new), times in shifts.most_common(_SHIFTS)
                ],
                worst=max(moved, key=lambda each: each.gravity).drift() if moved else msgspec.UNSET,
            )
        )
    return changed


def _shift(part: Field) -> tuple[str, str] | None:
    """The old and the new value, if both are short, as labels are. Other values seldom recur."""
    values = part.running, part.candidate
    if any(isinstance(value, float | list | dict) for value in values):
        return None
    old, new = ("absent" if value is MISSING else _text_of(value) for value in values)
    return (old, new) if max(len(old), len(new)) <= _LONGEST_LABEL else None


def _examples(unlike: list[_Unlike]) -> list[Example]:
    """Each outcome gets an example before any gets a second, and so does each kind of difference.

    Within that order, the calls whose numbers moved most come first.
    """
    times = Counter(each.replayed.call.body for each in unlike)
    unlike = sorted(unlike, key=lambda each: each.gravity)
    distinct = {(each.replayed.call.body, each.replayed.outcome): each for each in unlike}
    seen: Counter[object] = Counter()
    ranked = []
    for each in sorted(distinct.values(), key=lambda each: -each.gravity):
        outcome = each.replayed.outcome
        kind = outcome, each.replayed.cause, *each.shifts.items()
        seen.update([kind, outcome])
        ranked.append(((seen[outcome] > 1, seen[kind], _GRAVEST_FIRST.index(outcome)), each))
    ranked.sort(key=lambda entry: entry[0])
    # Apart, so that large photos in the inputs leave room for the pictures that differ.
    inputs, answers = Showing(), Showing()
    return [_example(each, times[each.replayed.call.body], inputs, answers) for _, each in ranked[:_EXAMPLES]]


def _example(unlike: _Unlike, times: int, inputs: "Showing", answers: "Showing") -> Example:
    each = unlike.replayed
    sent = inputs.input(_input_of(each.call))
    rows = list(islice(unlike.rows(), _FIELDS + 1))
    is_cut = max(len(sent), len(rows)) > _FIELDS
    if len(rows) > _FIELDS:
        telling = "different" if each.outcome == "different" else "noise"
        rows = list(islice((row for row in unlike.rows() if row[1] == telling), _FIELDS)) or rows[:_FIELDS]
    fields = []
    for part, state, vector in rows:
        field = answers.pair(
            part.path,
            state,
            part.running if each.running.output else MISSING,
            part.candidate if each.candidate.output else MISSING,
            part.production if each.outcome == "unjudged" and each.call.answer else MISSING,
        )
        field.drift = vector.drift() if vector else None
        fields.append(field)
    assert each.outcome != "same"
    return Example(
        outcome=each.outcome,
        cause=each.cause,
        call=call_id(each.call),
        recorded_at=moment(each.call.time),
        times=times,
        input=sent[:_FIELDS],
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
            return msgspec.json.decode(call.body.removeprefix(BOM_UTF8).replace(COMPARED_HEADERS_FIELD, b""))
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


def _start_of_difference(old: Any, new: Any) -> int:
    """Where to cut long texts, so that the place where they begin to differ is shown."""
    if not (isinstance(old, str) and isinstance(new, str)) or old == new:
        return 0
    shared = len(commonprefix([old, new]))  # noqa: RUF071 (these are not paths)
    return shared - _LEAD_IN if shared > _LONGEST - _LEAD_IN else 0


def words(old: Any, new: Any) -> list[Piece]:
    """Empty where the two read better side by side: labels, and texts with little in common."""
    if not (_is_text(old) and _is_text(new)) or max(len(old), len(new)) > _LONGEST_DIFFED:
        return []
    pairs = list(word_diff(old, new))
    if 2 * sum(len(was) for was, now in pairs if was == now) <= min(len(old), len(new)):
        return []
    pieces = []
    for was, now in pairs:
        if was != now:
            pieces += [Piece(kind="removed", text=was), Piece(kind="added", text=now)]
        elif len(was) > 4 * _LEAD_IN:
            start = was.rfind(" ", 0, _LEAD_IN) + 1 or _LEAD_IN
            end = was.find(" ", -_LEAD_IN) + 1 or -_LEAD_IN
            pieces += [
                Piece(kind="same", text=was[:start]),
                Piece(kind="folded", text=was[start:end]),
                Piece(kind="same", text=was[end:]),
            ]
        else:
            pieces.append(Piece(kind="same", text=was))
    return [piece for piece in pieces if piece.text]


class Showing:
    """Cuts values down to what a person can read. Its pictures share a bound."""

    def __init__(self) -> None:
        self._room = _PICTURE_BYTES

    def value(self, value: Any, start: int = 0) -> Shown:
        content = value if isinstance(value, bytes) else _decoded(value)
        if media_type := image_media_type(content):
            return self._picture(content, media_type)
        if isinstance(value, bytes) or (content and not _is_text(value)):
            return Shown(text=f"({len(content):,} bytes)")
        return Shown(text=_cut(_text_of(value), start))

    def input(self, value: Any) -> list[InputField]:
        """One field more than are shown, so that the caller can tell that it is cut."""
        leaves = islice(_leaves(value, "input"), _FIELDS + 1)
        return [InputField(path=_cut(path), value=self.value(leaf)) for path, leaf in leaves]

    def pair(
        self, path: str, state: FieldState, old: Any, new: Any, production: Any = MISSING
    ) -> AnswerField:
        start = _start_of_difference(old, production if old == new else new)
        running, candidate, recorded = (
            None if value is MISSING else self.value(value, start) for value in (old, new, production)
        )
        return AnswerField(
            path=_cut(path),
            state=state,
            production=recorded,
            running=running,
            candidate=candidate,
            words=words(old, new) if state == "different" and old != new else [],
        )

    def compared(self, old: Any, new: Any, again: Any, path: str) -> list[AnswerField]:
        """The innermost fields in which `new` differs from `old`, and `again` does not."""
        before, after, other = (dict(_leaves(value, path)) for value in (old, new, again))
        steady = (key for key in before | after if before.get(key) == other.get(key))
        sides = ((key, before.get(key, MISSING), after.get(key, MISSING)) for key in steady)
        differing = (self.pair(key, "different", was, now) for key, was, now in sides if was != now)
        return list(islice(differing, _FIELDS))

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


def _is_text(value: Any) -> bool:
    """In JSON a picture or another file is a string too."""
    return isinstance(value, str) and not (len(value) > 64 and guess_suffix(_decoded(value[:64])))


def _decoded(value: Any) -> bytes:
    try:
        return base64.b64decode(value, validate=True) if isinstance(value, str) else b""
    except (binascii.Error, ValueError):
        return b""
