"""The memory of every process behind three idle stages, beside BentoML's."""

import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from tests.harness import Workspace

from bench import installing, peers, stages
from bench.report import Row, check


def measure(scratch: Path) -> Iterator[Row]:
    with Workspace(scratch) as workspace, peers.bentoml(installing.bentoml(), scratch) as bentoml:
        workspace.login()
        url = stages.deploy(workspace, "record")
        for _ in range(100):
            stages.SMALL.check("ppl", url)
            stages.SMALL.check("BentoML", f"{bentoml.url}/record")
        time.sleep(5)
        processes, their_processes = workspace.processes(), bentoml.processes()
        check("The count of ppl's processes", len(processes), 8)
        ours, theirs = megabytes(processes), megabytes(their_processes)
    work = "Idle memory (PSS) of the server, the gateway, three workers and their keepers"
    yield Row(work, "MB", [ours], f"BentoML's {len(their_processes)} processes", [theirs], "at most", 0.6)


def megabytes(processes: list[psutil.Process]) -> float:
    """PSS divides a shared page among its users, so a sum of it counts no page twice."""
    return sum(int(process.memory_full_info().pss) for process in processes) / 2**20
