"""Takes samples in turn, and states each result as a ratio against its target."""

import os
import platform
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

Sample = Callable[[], float]


class Wrong(SystemExit):
    """An answer failed its check. Unless caught, this ends the run with its message."""


@dataclass(frozen=True)
class Row:
    work: str
    unit: str
    ours: list[float]
    beside: str
    theirs: list[float]
    bound: Literal["at most", "at least"]
    target: float
    note: str = ""

    def __str__(self) -> str:
        ratio = statistics.median(self.ours) / statistics.median(self.theirs)
        is_met = ratio <= self.target if self.bound == "at most" else ratio >= self.target
        each = sorted(ours / theirs for ours, theirs in zip(self.ours, self.theirs, strict=True))
        quarter = len(each) // 4
        cells = [
            self.work,
            figure(self.ours, self.unit),
            f"{self.beside}: {figure(self.theirs, self.unit)}" + (self.note and f"; {self.note}"),
            f"**{ratio:.2f}** ({each[quarter]:.2f} to {each[-1 - quarter]:.2f})",
            f"{self.bound} {self.target:g}",
            "met" if is_met else "**missed**",
        ]
        return f"| {' | '.join(cells)} |"


def heading() -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{processor[1] if processor else platform.machine()}, {os.cpu_count()} cores,"
        f" {psutil.virtual_memory().total / 2**30:.0f} GiB, Linux {platform.release()},"
        f" Python {platform.python_version()}; load {os.getloadavg()[0]:.2f} at the start\n\n"
        "| Work | ppl | Beside | Ratio (middle half of rounds) | Target | |\n|---|---|---|---|---|---|"
    )


def figure(samples: list[float], unit: str) -> str:
    median = statistics.median(samples)
    return f"{median:,.{0 if median >= 100 else 1}f} {unit}"


def interleaved(rounds: int, *samples: Sample) -> list[list[float]]:
    """The values of each sample. The order rotates, so that drift and going first favour nobody."""
    values: list[list[float]] = [[] for _ in samples]
    for first in range(rounds):
        for step in range(len(samples)):
            turn = (first + step) % len(samples)
            values[turn].append(samples[turn]())
    return values


def timed(work: Callable[[], object]) -> Sample:
    """Gives milliseconds."""

    def sample() -> float:
        began = time.perf_counter()
        work()
        return (time.perf_counter() - began) * 1000

    return sample


def check(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise Wrong(f"{what} is wrong, so it is not timed: expected {expected!r:.200}, found {found!r:.200}")
