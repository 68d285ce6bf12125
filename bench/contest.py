"""ppl beside Mosec. Each side tries a few settings, and the best of each are then compared."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from tests.harness import Workspace

from bench import installing, peers
from bench.load import load
from bench.report import Row, Sample, figure, interleaved
from bench.stages import Payload

_TRIALS, _ROUNDS = 2, 7


@dataclass(frozen=True)
class Settings:
    """Those of every stage."""

    workers: int = 1
    batch: int = 1
    # Mosec cannot wait less than 1 ms for a batch to fill.
    wait_ms: int = 0

    def __str__(self) -> str:
        workers = f"{self.workers} worker{'s' * (self.workers > 1)}"
        batches = f"batches of {self.batch}" if self.batch > 1 else "no batches"
        return f"{workers}, {batches}" + (f", {self.wait_ms} ms wait" if self.wait_ms else "")


# The URL that serves the work with each of the settings.
Entries = dict[Settings, str]


@dataclass(frozen=True)
class Stage:
    """`function` is an expression for what the component runs, and `imports` is the code before it."""

    input: str
    output: str
    function: str
    imports: str = ""
    files: dict[str, bytes] | None = None
    takes_lists: bool = False


def deploy(workspace: Workspace, stages: list[Stage], settings: Settings) -> str:
    """The URL of the stages in a chain."""
    name = f"w{settings.workers}b{settings.batch}t{settings.wait_ms}"
    is_batched = settings.batch > 1
    worker = {"batch": {"size": settings.batch, "wait": f"{settings.wait_ms}ms"}} if is_batched else {}
    vertices: dict[str, Any] = {}
    for number, stage in enumerate(stages):
        process = "work"
        if is_batched != stage.takes_lists:
            process = "lambda values: [*map(work, values)]" if is_batched else "lambda one: work([one])[0]"
        code = f"{stage.imports}\nwork = {stage.function}\nrun({process})"
        folder = f"{name}_{number}"
        workspace.write_component(folder, code, stage.input, stage.output, files=stage.files, **worker)
        vertices[f"stage{number}"] = {"component": f"./{folder}", "replicas": settings.workers}
    graph = {"name": name, "vertices": vertices, "edges": [" -> ".join(["input", *vertices, "output"])]}
    workspace.write(f"{name}.yml", msgspec.json.encode(graph))
    return str(workspace.agent()(f"backend apply {name}.yml --deploy")["url"])


@contextlib.contextmanager
def mosecs(
    scratch: Path, payload: Payload, work: str, choices: list[Settings], *more: str
) -> Iterator[Entries]:
    """One Mosec for each choice. `work` and `more` are arguments of served/mosec_stages.py."""
    python, entries = installing.mosec(), {}
    with contextlib.ExitStack() as running:
        for each in choices:
            arguments = [work, str(each.workers), str(each.batch), str(each.wait_ms), *more]
            entries[each] = running.enter_context(peers.mosec(python, arguments, payload, scratch)).url
        yield {each: f"{url}/inference" for each, url in entries.items()}


@dataclass(frozen=True)
class Contest:
    scratch: Path
    payload: Payload
    ours: Entries
    theirs: Entries
    seconds: int = 1

    def row(self, work: str, connections: int, target: float) -> Row:
        work = f"{work}, {connections} connection{'s' * (connections > 1)}"
        our_best = self._best(work, "ppl", self.ours, connections)
        their_best = self._best(work, "Mosec", self.theirs, connections)
        ours, theirs = interleaved(
            _ROUNDS,
            self.rate("ppl", self.ours[our_best], connections),
            self.rate("Mosec", self.theirs[their_best], connections),
        )
        beside = f"Mosec ({their_best})"
        return Row(work, "req/s", ours, beside, theirs, "at least", target, f"ppl had {our_best}")

    def rate(self, who: str, url: str, connections: int, seconds: int | None = None) -> Sample:
        run = partial(load, self.scratch, self.payload, who, url, connections, seconds or self.seconds)
        return lambda: run().requests_a_second

    def _best(self, work: str, who: str, entries: Entries, connections: int) -> Settings:
        """The trials also warm each side up, so the best trial counts and not their mean."""
        # A batch that can never fill only adds its wait.
        tried = [each for each in entries if each.batch <= connections]
        rates = interleaved(_TRIALS, *(self.rate(who, entries[each], connections, 1) for each in tried))
        best = {each: max(own) for each, own in zip(tried, rates, strict=True)}
        for each, rate in best.items():
            print(f"{work}: {who} with {each} reached {figure([rate], 'req/s')}.", file=sys.stderr)
        return max(best, key=best.__getitem__)
