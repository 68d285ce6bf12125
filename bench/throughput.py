"""Requests a second through three stages, beside BentoML and one bare uvicorn."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tests.harness import Workspace

from bench import installing, peers, stages
from bench.load import load
from bench.report import Row, Wrong, figure, interleaved
from bench.stages import Payload

_TARGETS = [(stages.SMALL, 10), (stages.LARGE, 4), (stages.RAW, 4)]
_ROUNDS = 5


def measure(scratch: Path) -> Iterator[Row]:
    with (
        Workspace(scratch) as workspace,
        peers.bentoml(installing.bentoml(), scratch) as bentoml,
        peers.uvicorn(scratch) as uvicorn,
    ):
        workspace.login()
        deployed = {route: stages.deploy(workspace, route) for route in ("record", "raw")}
        for payload, target in _TARGETS:
            urls = {
                "ppl": deployed[payload.route],
                "BentoML": f"{bentoml.url}/{payload.route}",
                "uvicorn": f"{uvicorn.url}/{payload.route}",
            }
            for who, url in urls.items():
                _rate(scratch, payload, who, url, 32)
            for connections in (1, 32):
                samples = [partial(_rate, scratch, payload, *each, connections) for each in urls.items()]
                ours, theirs, limit = interleaved(_ROUNDS, *samples)
                work = f"Three stages, {payload.name}, {connections} connection{'s' * (connections > 1)}"
                note = f"bare uvicorn: {figure(limit, 'req/s')}"
                yield Row(work, "req/s", ours, "BentoML", theirs, "at least", target, note)


def _rate(scratch: Path, payload: Payload, who: str, url: str, connections: int) -> float:
    """A peer's round that has a failed request is taken again. ppl gets no second try.

    BentoML's inner services close a connection after 5 idle seconds, about the pause between its turns,
    and a request that meets such a close fails.
    """
    for _ in range(0 if who == "ppl" else 2):
        try:
            return load(scratch, payload, who, url, connections).requests_a_second
        except Wrong:
            print(
                f"{who} failed a request with {payload.name}, so its round is taken again.", file=sys.stderr
            )
    return load(scratch, payload, who, url, connections).requests_a_second
