"""Requests a second through three stages of small JSON, beside Mosec."""

from collections.abc import Iterator
from pathlib import Path

from tests.harness import Workspace

from bench.contest import Contest, Settings, Stage, deploy, mosecs
from bench.report import Row
from bench.stages import RECORD, SMALL

_HOP = Stage(RECORD, RECORD, 'lambda value: {"text": value["text"], "hops": value["hops"] + 1}')
_THEIRS = [Settings(), Settings(workers=2), *(Settings(batch=size, wait_ms=1) for size in (8, 16, 32))]


def measure(scratch: Path) -> Iterator[Row]:
    with Workspace(scratch) as workspace, mosecs(scratch, SMALL, "small", _THEIRS) as theirs:
        workspace.login()
        ours = {Settings(): deploy(workspace, [_HOP] * 3, Settings())}
        for connections, target in ((1, 1.2), (32, 0.8)):
            yield Contest(scratch, SMALL, ours, theirs).row("Three stages, small JSON", connections, target)
