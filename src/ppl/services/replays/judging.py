"""Judges each replayed call: whether the candidate's answer is the same, is different or fails."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from ppl.runtime.recordings import RecordedCall
from ppl.services.replays.comparison import (
    MISSING,
    Field,
    Pair,
    differing_fields,
    leaves,
    noise_of_each,
    pairs,
)
from ppl.services.replays.runs import Answer


@dataclass
class Replayed:
    """One recorded call, with what each revision made of it."""

    call: RecordedCall
    running: Answer
    candidate: Answer
    noise: set[Field] = field(default_factory=set)
    # The first difference at each place, noise aside.
    changes: dict[str, Pair] = field(init=False)

    def __post_init__(self) -> None:
        self.changes = {}
        if self.is_comparable and self.running.output != self.candidate.output:
            for pair in self.pairs():
                if self.state_of(pair) == "different":
                    # A key that was added or dropped is listed by its name, unless it is inside a list.
                    is_member = pair.pattern.endswith(".*") and "[" not in pair.path
                    self.changes.setdefault(pair.path if is_member else pair.pattern, pair)

    @property
    def is_comparable(self) -> bool:
        return not (self.running.error or self.candidate.error)

    @property
    def outcome(self) -> Literal["same", "different", "failed"]:
        """A call that fails today and would go on failing is no change."""
        if self.candidate.error:
            return "same" if self.running.error and self.candidate.was_sent else "failed"
        return "different" if self.running.error or self.changes else "same"

    def pairs(self) -> Iterator[Pair]:
        if self.is_comparable:
            return pairs(self.running.value, self.candidate.value)
        if self.running.error and self.candidate.error:
            return iter(())
        if self.running.error:
            return (pair._replace(old=MISSING) for pair in leaves(self.candidate.value, "output"))
        return (pair._replace(new=MISSING) for pair in leaves(self.running.value, "output"))

    def state_of(self, pair: Pair) -> Literal["same", "different", "noise"]:
        if not pair.differs:
            return "same"
        return "noise" if pair.field in self.noise else "different"


def without_noise(replayed: list[Replayed], again: list[Answer]) -> list[Replayed]:
    """`again` holds the answers of a second run of the running revision."""
    varied = [
        set()
        if each.running.error or second.error or each.running.output == second.output
        else differing_fields(each.running.value, second.value)
        for each, second in zip(replayed, again, strict=True)
    ]
    return [
        Replayed(each.call, each.running, each.candidate, noise)
        for each, noise in zip(replayed, noise_of_each(varied), strict=True)
    ]
