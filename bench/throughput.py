"""Requests a second through three stages, beside BentoML and one bare uvicorn."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tests.harness import Workspace

from bench import installing, peers, stages
from bench.report import Row, Wrong, check, figure, interleaved
from bench.stages import Payload

_TARGETS = [(stages.SMALL, 10), (stages.LARGE, 3), (stages.RAW, 3)]
_ROUNDS, _SECONDS = 5, 2

_SCRIPT = """
wrk.method = "POST"
wrk.body = io.open("body", "rb"):read("*a")
function done(summary)
  local e = summary.errors
  local failures = e.connect + e.read + e.write + e.status + e.timeout
  print(string.format("[%d, %d, %d]", summary.requests, summary.duration, failures))
end
"""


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
            return _load(scratch, payload, who, url, connections)
        except Wrong:
            print(
                f"{who} failed a request with {payload.name}, so its round is taken again.", file=sys.stderr
            )
    return _load(scratch, payload, who, url, connections)


def _load(scratch: Path, payload: Payload, who: str, url: str, connections: int) -> float:
    payload.check(who, url)
    (scratch / "body").write_bytes(payload.body)
    (scratch / "post.lua").write_text(_SCRIPT)
    headers = [f"-H{name}: {value}" for name, value in payload.headers.items()]
    command = ["wrk", "-t1", f"-c{connections}", f"-d{_SECONDS}s", "--timeout=30s", "-spost.lua", *headers]
    output = subprocess.check_output([*command, url], cwd=scratch)
    requests, microseconds, failures = json.loads(output.splitlines()[-1])
    check(f"The count of {who}'s failed requests", failures, 0)
    # wrk leaves requests in flight, and their work must not fall into the next server's turn.
    time.sleep(0.1)
    payload.check(who, url)
    return float(requests / microseconds * 1e6)
