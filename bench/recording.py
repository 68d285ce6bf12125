"""Requests a second with recording on, beside the same deployment with it off."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tests.harness import Workspace

from bench import stages
from bench.load import load
from bench.report import Row, check, interleaved
from ppl.home import Home
from ppl.runtime.control import Gateway

_ROUNDS = 9
_CALLS = 1000
# The gateway writes a recording out every five seconds, and a round has to pay for that too.
_SECONDS = 6


def measure(scratch: Path) -> Iterator[Row]:
    with Workspace(scratch) as workspace:
        workspace.login()
        urls = {route: stages.deploy(workspace, route) for route in ("record", "raw")}
        for payload in (stages.SMALL, stages.RAW):
            samples = [
                partial(_rate, workspace, payload, urls[payload.route], calls) for calls in (_CALLS, 0)
            ]
            on, off = interleaved(_ROUNDS, *samples)
            work = f"Three stages, {payload.name}, 32 connections, `--record {_CALLS}`"
            yield Row(work, "req/s", on, "not recording", off, "at least", 0.95)


def _rate(workspace: Workspace, payload: stages.Payload, url: str, calls: int) -> float:
    workspace.person(f"runtime update local --record {calls} --yes")
    rate = load(workspace.folder, payload, "ppl", url, 32, _SECONDS).requests_a_second
    home = Home(workspace.home)
    Gateway(home).save_recordings()
    is_kept = any(payload.body in path.read_bytes() for path in home.recordings.glob("*/*/calls"))
    check("Whether the calls were recorded", is_kept, calls > 0)
    return rate
