"""Work on a large graph and on a long log, beside the same at a tenth of the size.

It goes through the Python client, since the start of a process would hide how the work grows.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
from tests.harness import Workspace

from bench import seeding
from bench.report import Row, check, interleaved, timed
from ppl.client import Client, PplError

_VERTICES, _EDITS = 1000, 10_000


def measure(scratch: Path) -> Iterator[Row]:
    with Workspace(scratch) as workspace:
        workspace.login()
        schema = {"step": {"type": "Int64", "default": 1}}
        folder = workspace.write_component(
            "add", "value + config.step", "Int64", "Int64", config_schema=schema
        )
        workspace.agent()("component", "publish", folder)
        ppl = Client(workspace.url, workspace.agent().token, home=workspace.home)

        ours, theirs = interleaved(
            20, *(timed(_rewiring(ppl, size)) for size in (_VERTICES, _VERTICES // 10))
        )
        work = f"Disconnect, connect and validate, {_VERTICES:,} vertices"
        yield Row(work, "ms", ours, f"{_VERTICES // 10} vertices", theirs, "at most", 10)

        undoings = [_undoing(ppl, workspace.home, size) for size in (_EDITS, _EDITS // 10)]
        ours, theirs = interleaved(20, *map(timed, undoings))
        work = f"Edit, undo and show the log, after {_EDITS:,} edits"
        yield Row(work, "ms", ours, f"{_EDITS // 10:,} edits", theirs, "at most", 10)


def _chain(ppl: Client, backend: str, length: int) -> None:
    names = [f"v{number}" for number in range(length)]
    edges = [f"{source} -> {target}" for source, target in itertools.pairwise(["input", *names, "output"])]
    graph = {"name": backend, "vertices": dict.fromkeys(names, "add"), "edges": edges}
    ppl.call("backend apply", content=msgspec.json.encode(graph))


def _rewiring(ppl: Client, vertices: int) -> Callable[[], None]:
    backend = f"chain_{vertices}"
    middle = vertices // 2

    def edit(verb: str) -> None:
        ppl.call(f"backend {verb}", backend=backend, source=f"v{middle}", target=f"v{middle + 1}")

    def is_valid() -> bool:
        with contextlib.suppress(PplError):
            return bool(ppl.call("backend validate", backend=backend)["valid"])
        return False

    def rewire() -> None:
        edit("disconnect")
        edit("connect")
        check("The mended graph's validity", is_valid(), True)

    _chain(ppl, backend, vertices)
    edit("disconnect")
    check("The broken graph's validity", is_valid(), False)
    edit("connect")
    return rewire


def _undoing(ppl: Client, home: Path, edits: int) -> Callable[[], None]:
    backend = f"log_{edits}"

    def undo() -> None:
        ppl.call("backend change-parameter", backend=backend, vertex="v0", key="step", value="-1")
        ppl.call("backend undo", backend=backend)
        ppl.call("backend operations", backend=backend)

    _chain(ppl, backend, 10)
    seeding.add_edits(home, backend, "v0", "step", range(2, edits + 1))
    before = ppl.call("backend export", backend=backend)["content"]
    check("Whether the last edit is in the graph", f"step: {edits}" in before, True)
    undo()
    check("The graph after an undo", ppl.call("backend export", backend=backend)["content"], before)
    return undo
