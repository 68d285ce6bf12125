"""One `component list` of 20 rows, as a whole process, beside `kubectl get`."""

import json
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from tests.harness import PPL, Workspace

from bench import kubernetes, seeding
from bench.report import Row, check, interleaved, timed


def measure(scratch: Path) -> Iterator[Row]:
    names = seeding.names(20)
    with Workspace(scratch) as workspace, kubernetes.mocked(scratch, names) as variables:
        workspace.login()
        seeding.add_components(workspace.home, names)
        ppl = component_list(workspace)
        kubectl = partial(
            subprocess.check_output, ["kubectl", "get", "configmaps", "-o", "json"], env=variables
        )
        check("ppl's list", [item["name"] for item in json.loads(ppl())["items"]], names[::-1])
        # This also fills kubectl's cache of what the server offers.
        check("kubectl's list", [item["metadata"]["name"] for item in json.loads(kubectl())["items"]], names)
        ours, theirs = interleaved(60, timed(ppl), timed(kubectl))
    yield Row("`component list`, 20 rows", "ms", ours, "`kubectl get -o json`", theirs, "at most", 0.5)


def component_list(workspace: Workspace, *flags: str) -> Callable[[], bytes]:
    """Runs it in an agent profile, and gives what it prints."""
    variables: dict[str, str] = workspace.agent().environment()
    return lambda: subprocess.check_output([PPL, "component", "list", *flags], env=variables)
