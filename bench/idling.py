"""What backends that have scaled to zero cost, and how soon one answers again."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from tests.harness import Workspace, post

from bench.memory import megabytes
from bench.report import Row, check, interleaved, timed

_BACKENDS, _ROUNDS = 40, 30
_GRAPH = """\
name: idle{number}
vertices:
  step: {{component: echo, replicas: {{min: 0, max: 1, idle: 200ms}}}}
edges: [input -> step -> output]
"""


def measure(scratch: Path) -> Iterator[Row]:
    with Workspace(scratch) as workspace:
        workspace.login()
        workspace.agent()("component", "publish", workspace.write_component("echo", "value"))
        # The server and the gateway load some of their code on the first deploy, so both sides have had one.
        _deploy(workspace, 0)
        workspace.agent()("backend undeploy idle0")
        none = _memory_at_rest(workspace)
        urls = [_deploy(workspace, number) for number in range(_BACKENDS)]
        work = f"Memory (PSS) with {_BACKENDS} backends that have scaled to zero"
        yield Row(work, "MB", [_memory_at_rest(workspace)], "with none deployed", [none], "at most", 1.1)

        def wake() -> float:
            _wait_for_rest(workspace)
            return timed(lambda: check("The first answer", post(urls[0], "a"), (200, "a")))()

        def start_python() -> float:
            _wait_for_rest(workspace)
            return timed(lambda: subprocess.run([sys.executable, "-c", "pass"], check=True))()

        ours, theirs = interleaved(_ROUNDS, wake, start_python)
        yield Row("First answer from zero replicas", "ms", ours, "`python -c pass`", theirs, "at most", 5)


def _deploy(workspace: Workspace, number: int) -> str:
    graph = workspace.write("idle.yml", _GRAPH.format(number=number))
    url = str(workspace.agent()("backend", "apply", graph, "--deploy")["url"])
    check("The answer", post(url, "a"), (200, "a"))
    return url


def _wait_for_rest(workspace: Workspace) -> None:
    """Until only the server and the gateway are left."""
    while len(workspace.processes()) > 2:
        time.sleep(0.1)
    time.sleep(0.1)


def _memory_at_rest(workspace: Workspace) -> float:
    _wait_for_rest(workspace)
    return megabytes(workspace.processes())
