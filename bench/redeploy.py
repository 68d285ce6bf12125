"""From a changed line to its first right answer, beside BentoML's start and beside a component folder."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from tests.harness import Workspace, post

from bench import installing, peers, stages
from bench.report import Row, check, interleaved, timed

_PLAIN = "def hop(hops: int) -> int:\n    return hops + {step}\n"
_PYDANTIC = f"from pydantic import BaseModel\n\nclass Hop(BaseModel):\n    hops: int\n\n{_PLAIN}"


def measure(scratch: Path) -> Iterator[Row]:
    yield from functions(scratch / "functions")
    yield from _graph(scratch)


def functions(scratch: Path) -> Iterator[Row]:
    with Workspace(scratch) as workspace:
        workspace.login()
        yield _beside_a_folder(workspace, "plain", _PLAIN, "", "no dependencies")
        yield _beside_a_folder(workspace, "models", _PYDANTIC, "pydantic", "pydantic imported")


def _beside_a_folder(workspace: Workspace, name: str, code: str, requirements: str, label: str) -> Row:
    """The same code and requirements, as a project's function and as a folder with a component.yml."""
    agent, steps = workspace.agent(), itertools.count(1)
    workspace.write(f"{name}/requirements.txt", requirements)
    graph = f"name: {name}_folder\nvertices: {{hop: ./{name}_folder}}\nedges: input -> hop -> output"
    workspace.write(f"{name}.yml", graph)

    def function() -> None:
        step = next(steps)
        workspace.write(f"{name}/app.py", code.format(step=step))
        url = agent(f"deploy {name}/app.py:hop --name {name}")["url"]
        check("The function's answer after a change", post(url, 0), (200, step))

    def folder() -> None:
        step = next(steps)
        main, files = f"{code.format(step=step)}\nrun(hop)", {"src/requirements.txt": requirements}
        workspace.write_component(f"{name}_folder", main, "Int64", "Int64", files=files)
        url = agent(f"backend apply {name}.yml --deploy")["url"]
        check("The folder's answer after a change", post(url, 0), (200, step))

    function()
    folder()
    ours, theirs = interleaved(9, timed(function), timed(folder))
    work = f"Change a line, `ppl deploy`, first right answer; {label}"
    return Row(work, "ms", ours, "`backend apply --deploy` of a folder", theirs, "at most", 1.0)


def _graph(scratch: Path) -> Iterator[Row]:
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
