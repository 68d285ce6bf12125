"""Requests a second when a 3x224x224 array of float32 passes between two stages, beside Mosec."""

from collections.abc import Iterator
from pathlib import Path

from tests.harness import Workspace

from bench.contest import Contest, Settings, Stage, deploy, mosecs
from bench.installing import SERVED
from bench.report import Row
from bench.stages import Payload

# The first stage adds the body to a ramp, and the second answers with the last number of each plane.
_PAYLOAD = Payload("a number", "record", "application/json", b"7", [224 * 224 * n + 6 for n in (1, 2, 3)])
_OURS = [Settings(), Settings(workers=2), Settings(batch=4)]
_THEIRS = [Settings(), Settings(workers=2), Settings(batch=4, wait_ms=1)]


def measure(scratch: Path) -> Iterator[Row]:
    numpy = next(pin for pin in (SERVED / "model.txt").read_bytes().split() if pin.startswith(b"numpy"))
    files = {"src/pictures.py": (SERVED / "pictures.py").read_bytes(), "src/requirements.txt": numpy}
    stages = [
        Stage("Int64", "Array<Float>", "pictures.draw", "import pictures", files),
        Stage("Array<Float>", "[Float]", "pictures.corners", "import pictures", files),
    ]
    with Workspace(scratch) as workspace, mosecs(scratch, _PAYLOAD, "arrays", _THEIRS) as theirs:
        workspace.login()
        contest = Contest(
            scratch, _PAYLOAD, {each: deploy(workspace, stages, each) for each in _OURS}, theirs
        )
        for connections in (1, 32):
            yield contest.row("A 3×224×224 float32 array between two stages", connections, 2.5)
