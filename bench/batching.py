"""all-MiniLM-L6-v2 in batches: beside Mosec, beside a bare loop, and beside batching off."""

import json
import math
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tests.harness import Workspace

from bench import installing
from bench.contest import Contest, Settings, Stage, deploy, mosecs
from bench.installing import SERVED
from bench.report import Row, interleaved
from bench.stages import Payload

_WORK = "all-MiniLM-L6-v2"
_TEXT, _OTHER_TEXT = "A dog runs across the park.", "The invoice for the new roof is due on Friday."
_OFF, _BATCHED = Settings(), Settings(batch=32)
_OURS = [_BATCHED, Settings(2, 8), Settings(2, 16), Settings(2, 16, 10)]
_THEIRS = [Settings(1, 16, 1), Settings(1, 32, 10), Settings(2, 8, 1), Settings(2, 16, 10)]
_ROUNDS, _SECONDS = 5, 2


class _Text(Payload):
    def is_answered_by(self, answer: Any) -> bool:
        """A quantized model rounds by the batch. The vectors of our two texts lie about 1.4 apart."""
        is_vector = isinstance(answer, list) and len(answer) == len(self.answer)
        return is_vector and math.dist(answer, self.answer) < 0.25


def measure(scratch: Path) -> Iterator[Row]:
    python, model = installing.mosec(), installing.minilm()

    def bare_loop(text: str, seconds: float) -> tuple[float, list[float]]:
        command = [str(python), "minilm.py", str(model), text, str(_BATCHED.batch), str(seconds)]
        rate, vector = json.loads(subprocess.check_output(command, cwd=SERVED))
        return rate, vector

    payload, other = (
        _Text(repr(text), "record", "application/json", json.dumps(text).encode(), bare_loop(text, 0)[1])
        for text in (_TEXT, _OTHER_TEXT)
    )
    with Workspace(scratch) as workspace, mosecs(scratch, payload, "batching", _THEIRS, str(model)) as theirs:
        workspace.login()
        stages = [_stage(model)]
        ours = {each: deploy(workspace, stages, each) for each in _OURS}
        unbatched = deploy(workspace, stages, _OFF)
        for who, entries in (("ppl", ours), ("Mosec", theirs)):
            for url in entries.values():
                _check_mixed(who, url, [payload, other] * 16)
        contest = Contest(scratch, payload, ours, theirs, _SECONDS)
        yield contest.row(f"{_WORK}, batched", 32, 1)

        served = contest.rate("ppl", ours[_BATCHED], 32)
        rates, bare = interleaved(_ROUNDS, served, lambda: bare_loop(_TEXT, _SECONDS)[0])
        work = f"{_WORK}, {_BATCHED}, 32 connections"
        yield Row(work, "req/s", rates, "a bare loop over such batches", bare, "at least", 0.85)

        lone = (contest.rate("ppl", url, 1, seconds=1) for url in (ours[_BATCHED], unbatched))
        on, off = ([1e6 / rate for rate in own] for own in interleaved(2 * _ROUNDS, *lone))
        yield Row(
            f"{_WORK}, batched, mean latency at 1 connection", "µs", on, "batching off", off, "at most", 1
        )


def _stage(model: Path) -> Stage:
    files = {f"src/model/{name}": (model / name).read_bytes() for name in installing.MINILM_FILES}
    files["src/minilm.py"] = (SERVED / "minilm.py").read_bytes()
    files["src/requirements.txt"] = (SERVED / "model.txt").read_bytes()
    function = "minilm.load(pathlib.Path(__file__).with_name('model'))"
    return Stage("String", "Embedding", function, "import minilm, pathlib", files, takes_lists=True)


def _check_mixed(who: str, url: str, payloads: list[_Text]) -> None:
    """wrk sends one text, which could not show that a caller got its neighbour's vector."""
    with ThreadPoolExecutor(len(payloads)) as callers:
        list(callers.map(lambda each: each.check(who, url), payloads))
