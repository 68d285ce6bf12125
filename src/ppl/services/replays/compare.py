"""Judges each replayed call, field by field, by four answers:

    production   what the caller got, as recorded
    running      from a fresh copy of the running revision
    again        from a second fresh copy, which shows what varies from run to run
    candidate

A field can judge the candidate only where the first three agree. A call is `same` only if all its fields can.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from statistics import median_low
from typing import Any, Literal, NamedTuple

from ppl.api.replay import FieldState
from ppl.runtime.plan import DeploymentPlan
from ppl.runtime.recordings import RecordedCall
from ppl.services.replays.trial import Answer

# Relative. It passes over the rounding of 32-bit floats.
_ROUNDING = 1e-6
# A number that moves by more than this share of its size between two runs is not jittering, but random.
_MOST_JITTER = 1e-3
# Two runs seldom show the widest jitter, so the tolerance is this many times what they show.
_MARGIN = 10
# A list in which this many numbers jitter is a vector, whose items share one scale.
SHORTEST_VECTOR = 8
# A field that varies in this share of the calls varies in all of them: the others matched by chance.
_WIDESPREAD = 0.25

MISSING: Any = object()

# Why a call is unjudged. Agents read these, so they quote nothing that was recorded.
VARIES = "the running revision's own answer varies from run to run"
NOT_REPRODUCED = "a fresh copy of the running revision does not answer as production did"
NOT_RECORDED = "production's answer was not recorded"
BOTH_FAIL = "both revisions fail, and perhaps not in the same way"
ALL_DECLARED = "every field is declared to vary"

Outcome = Literal["same", "different", "failed", "unjudged"]
# The keys, and perhaps indexes, that lead to each field that is declared to vary.
Declared = frozenset[tuple[str, ...]]


class Field(NamedTuple):
    """One innermost field of a call's answers."""

    path: str
    # The path with `[*]` for each index, which holds from one call to the next.
    pattern: str
    production: Any
    running: Any
    again: Any
    candidate: Any
    is_declared: bool = False
    # The usual size of the numbers beside it, against which the jitter of one near zero is measured.
    floor: float = 0
    # What reports call an item of a short list, which may be a tuple. Other fields go by their pattern.
    name: str = ""

    @property
    def scale(self) -> float:
        return float(max(abs(self.running), self.floor))

    @property
    def jitter(self) -> float | None:
        """How far it moved between the two runs. None if it changed outright."""
        if not _are_floats(self.running, self.again):
            return 0 if _are_equal(self.running, self.again) else None
        moved: float = abs(self.running - self.again)
        return moved if moved <= _MOST_JITTER * self.scale else None


@dataclass
class Replayed:
    """One recorded call, with what each run made of it."""

    call: RecordedCall
    running: Answer
    candidate: Answer
    again: Answer
    outcome: Outcome = "unjudged"
    # Why it is unjudged, or is different although its answer is not.
    cause: str = ""
    # The first difference at each place.
    changes: dict[str, Field] = field(default_factory=dict)
    # The fields that the running revision's fresh copies do not agree on.
    noise: set[str] = field(default_factory=set)

    @property
    def is_unanimous(self) -> bool:
        runs = (self.running, self.again, self.candidate)
        if self.call.was_answered:
            return all((run.output, run.form) == (self.call.answer, self.running.form) for run in runs)
        return all(run.error and run.error.partition("\n")[0] == self.call.error for run in runs)


class Judge:
    """Learns from two runs of the running revision how far its answers move, and judges by that."""

    def __init__(self, replayed: list[Replayed], declared: Declared) -> None:
        self._declared = declared
        self._unsteady: set[str] = set()
        changed: Counter[str] = Counter()
        jitter: defaultdict[tuple[str, str], tuple[float, float]] = defaultdict(lambda: (0, 0))
        answered = [each for each in replayed if each.running.output and each.again.output]
        for each in (each for each in answered if each.running.output != each.again.output):
            old, again = each.running.value, each.again.value
            for part in self._walk(Field("output", "output", old, old, again, old), declared):
                if part.is_declared:
                    continue
                if (moved := part.jitter) is None:
                    changed[part.path] += 1
                elif moved:
                    share, most = jitter[part.path, part.pattern]
                    jitter[part.path, part.pattern] = max(share, moved / part.scale), max(most, moved)
        self._unsteady = {path for path, count in changed.items() if count >= _WIDESPREAD * len(answered)}
        # By pattern: as a share of a number's size, and as an amount. The tighter of the two applies.
        self.tolerances: dict[str, tuple[float, float]] = {}
        for (path, pattern), (share, most) in jitter.items():
            if path not in self._unsteady:
                known = self.tolerances.get(pattern, (0, 0))
                self.tolerances[pattern] = max(known[0], _MARGIN * share), max(known[1], _MARGIN * most)

    def decide(self, each: Replayed) -> None:
        each.outcome, each.cause = self._outcome(each)

    def fields(self, each: Replayed) -> Iterator[Field]:
        """Where an answer is lacking, another stands in, so that the rest can still be laid side by side."""
        answers = [Answer(each.call.answer or b""), each.running, each.again, each.candidate]
        if not (known := [answer for answer in (each.running, *answers) if answer.output]):
            return
        values = [(answer if answer.output else known[0]).value for answer in answers]
        yield from self._walk(Field("output", "output", *values), self._declared)
        old, again, new = each.running.form, each.again.form, each.candidate.form
        if old and new and old != new:
            yield Field("sent as", "sent as", old, old, again, new)

    def state_of(self, part: Field) -> FieldState:
        if part.is_declared:
            kinds = {_kind(part.production), _kind(part.running), _kind(part.again)}
            return "different" if len(kinds) == 1 and _kind(part.candidate) not in kinds else "declared"
        if self._varies(part) or not self._matches(part, part.production):
            return "different" if part.candidate is MISSING else "noise"
        return "same" if self._matches(part, part.candidate) else "different"

    def _outcome(self, each: Replayed) -> tuple[Outcome, str]:
        call, running, candidate = each.call, each.running, each.candidate
        if running.obstacle:
            return "unjudged", running.obstacle
        if bool(running.error) == call.was_answered:
            return "unjudged", NOT_REPRODUCED
        if candidate.obstacle:
            return "unjudged", candidate.obstacle
        if not candidate.has_started or (candidate.error and not running.error):
            return "failed", ""
        if each.is_unanimous and not self._unsteady:
            return "same", ""
        if candidate.error:
            return ("same", "") if each.is_unanimous else ("unjudged", BOTH_FAIL)
        if each.again.obstacle or bool(each.again.error) != bool(running.error):
            return "unjudged", each.again.obstacle or VARIES
        return ("different", "") if running.error else self._compared(each)

    def _compared(self, each: Replayed) -> tuple[Outcome, str]:
        cause, has_compared = "", False
        for part in self.fields(each):
            state = self.state_of(part)
            has_compared |= state == "same"
            if state == "different":
                each.changes.setdefault(part.name or part.pattern, part)
            elif state == "noise":
                if self._varies(part):
                    each.noise.add(part.name or part.pattern)
                if cause != NOT_REPRODUCED:
                    cause = VARIES if self._varies(part) else NOT_REPRODUCED
        if each.changes:
            return "different", ""
        if each.call.answer is None:
            return "unjudged", cause or NOT_RECORDED
        return ("same", "") if has_compared and not cause else ("unjudged", cause or ALL_DECLARED)

    def _varies(self, part: Field) -> bool:
        return part.path in self._unsteady or part.jitter is None

    def _matches(self, part: Field, value: Any) -> bool:
        if not _are_floats(part.running, value):
            return _are_equal(part.running, value)
        share, most = self.tolerances.get(part.pattern, (0, 0))
        tolerance = max(_ROUNDING * abs(part.running), min(share * part.scale, most))
        return bool(abs(part.running - value) <= tolerance)

    def _walk(self, whole: Field, declared: Declared) -> Iterator[Field]:
        """A list or a record stays whole if the running revision itself gives it more than one shape."""
        path, pattern, production, running, again, candidate, *_ = whole
        values = production, running, again, candidate
        if () in declared:
            yield whole._replace(is_declared=True)
        elif path in self._unsteady or len(set(map(type, values))) > 1 or not (running or candidate):
            yield whole
        elif isinstance(running, dict) and production.keys() == running.keys() == again.keys():
            for key in running | candidate:
                members = (value.get(key, MISSING) for value in values)
                inner = frozenset(steps[1:] for steps in declared if steps[0] == key)
                yield from self._walk(Field(f"{path}.{key}", f"{pattern}.{key}", *members), inner)
        elif isinstance(running, list) and len(production) == len(running) == len(again):
            pairs = zip(running, again, strict=True)
            moved = [abs(old) for old, new in pairs if old != new and _are_floats(old, new)]
            floor = median_low(moved) if len(moved) >= SHORTEST_VECTOR else 0
            for index, (a, b, c, d) in enumerate(zip_longest(*values, fillvalue=MISSING)):
                name = f"{pattern}[{index}]" if len(running) == len(candidate) < SHORTEST_VECTOR else ""
                item = Field(f"{path}[{index}]", f"{pattern}[*]", a, b, c, d, floor=floor, name=name)
                yield from self._walk(item, declared and _in_item(declared, index))
        else:
            yield whole


def declared_by(plan: DeploymentPlan) -> dict[str, tuple[str, ...]]:
    """The `varies` of the components that give the graph's output, each with the steps to its field."""
    workers = {vertex.name: vertex.worker for vertex in plan.vertices}
    found = {}
    for port, output in plan.outputs.items():
        worker = workers.get(output.source.rpartition(".")[0])
        for path in worker.varies if worker else ():
            found[f"{port}.{path}"] = (*port.split(".")[1:], *path.split("."))
    return found


def _in_item(declared: Declared, index: int) -> Declared:
    """A path that gives no index leads into every item."""
    named = {steps[1:] for steps in declared if steps[0] == str(index)}
    return frozenset(named | {steps for steps in declared if not steps[0].isdecimal()})


def _kind(value: Any) -> type:
    return float if type(value) is int else type(value)


def _are_floats(one: Any, other: Any) -> bool:
    """Whole numbers are counts and ids, so two of them must be equal."""
    return _kind(one) is _kind(other) is float and float in (type(one), type(other))


def _are_equal(one: Any, other: Any) -> bool:
    return _kind(one) is _kind(other) and bool(one == other)
