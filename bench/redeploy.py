"""From a changed line to its first right answer, beside the start of BentoML."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from tests.harness import Workspace

from bench import installing, peers, stages
from bench.report import Row, check, interleaved, timed


def measure(scratch: Path) -> Iterator[Row]:
    program = installing.bentoml()
    steps = itertools.count(2)

    def change() -> None:
        hops = next(steps)
        stages.write_stage(workspace, "record", "second", hops)
        answer = stages.SMALL.send(stages.apply(workspace, "record"))
        check("The answer after a change", answer, (200, stages.SMALL.answer | {"hops": hops + 2}))

    def start() -> float:
        with peers.bentoml(program, scratch) as peer:
            return peer.start_ms

    with Workspace(scratch) as workspace:
        workspace.login()
        stages.deploy(workspace, "record")
        start()
        ours, theirs = interleaved(7, timed(change), start)
    work = "Change a line, `backend apply --deploy`, first right answer"
    yield Row(work, "ms", ours, "BentoML's start", theirs, "at most", 0.35)
