"""Production's throughput and longest call while a draft misbehaves, beside a draft that only spins."""

import contextlib
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tests.harness import Workspace

from bench import stages
from bench.load import load
from bench.report import Row, check, interleaved

_ROUNDS, _CONNECTIONS = 3, 32
_LONGEST_STALL_MS = 250.0
# Each call does its deed over and over for a second.
_DRAFT = """
import subprocess, time

def for_a_second(command, copies=1):
    children = [subprocess.Popen(command, start_new_session=True) for _ in range(copies)]
    time.sleep(1)
    for child in children:
        child.kill()
        child.wait()

def process(value):
    end, result = time.monotonic() + 1, []
    while time.monotonic() < end and not result:
        {deed}
    return result
"""


class Draft(NamedTuple):
    name: str
    does: str
    deed: str


_SPINS = Draft("spins", "spins", "pass")
_DRAFTS = [
    Draft("prints", "prints in a loop", "print('x' * 80)"),
    Draft("yes", "runs `yes`", "for_a_second(['yes'])"),
    Draft("returns", "returns 500,000 records", "result = [{'id': n, 'tag': 'a'} for n in range(500_000)]"),
    Draft("allocates", "allocates 1 GB over and over", "b'x' * 2**30"),
    Draft("starts", "starts 64 spinning sessions", "for_a_second(['sh', '-c', 'while :; do :; done'], 64)"),
]


def measure(scratch: Path) -> Iterator[Row]:
    with Workspace(scratch) as workspace:
        workspace.login()
        production = _protected_stages(workspace)
        longest: dict[Draft, list[float]] = {}

        def rate(draft: Draft, url: str) -> float:
            with _called_steadily(url):
                found = load(scratch, stages.SMALL, "ppl", production, _CONNECTIONS)
            longest.setdefault(draft, []).append(found.longest_ms)
            return found.requests_a_second

        samples = [partial(rate, draft, _deploy(workspace, draft)) for draft in [_SPINS, *_DRAFTS]]
        spinning, *others = interleaved(_ROUNDS, *samples)
        for draft, ours in zip(_DRAFTS, others, strict=True):
            work = f"Production beside a draft that {draft.does}"
            yield Row(work, "req/s", ours, "one that spins", spinning, "at least", 0.5)
        worst = max(map(max, longest.values()))
        work = "Production's longest call in all those rounds"
        yield Row(work, "ms", [worst], "the bound", [_LONGEST_STALL_MS], "at most", 1)


def _protected_stages(workspace: Workspace) -> str:
    person = workspace.person
    stages.deploy(workspace, "record")
    person("backend undeploy record")
    person("runtime create production --protected --yes")
    for component in person("component list")["items"]:
        person(f"component promote {component['id']} --yes")
    return str(person("backend deploy record --runtime production --yes")["url"])


def _deploy(workspace: Workspace, draft: Draft) -> str:
    workspace.write_component(
        draft.name, _DRAFT.format(deed=draft.deed), "Int64", "[{id: Int64, tag: String}]"
    )
    graph = f"name: {draft.name}\nvertices: {{step: ./{draft.name}}}\nedges: [input -> step -> output]\n"
    return str(workspace.agent()("backend", "apply", workspace.write("draft.yml", graph), "--deploy")["url"])


@contextlib.contextmanager
def _called_steadily(url: str) -> Iterator[None]:
    is_over = threading.Event()

    def call() -> None:
        curl = ["curl", "-s", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code}", "-d", "0", url]
        while not is_over.is_set():
            check("The draft's status", subprocess.check_output(curl), b"200")

    with ThreadPoolExecutor() as threads:
        # With two callers the draft always has its next call waiting.
        callers = [threads.submit(call) for _ in range(2)]
        time.sleep(0.5)
        try:
            yield
        finally:
            is_over.set()
    for caller in callers:
        caller.result()
