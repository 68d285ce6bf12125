"""SIGKILL for the server, the gateway and workers, and redeploys, while a schedule fires every second."""

import itertools
import json
import os
import signal
import time
from collections import Counter

from ppl.runtime.control import Gateway
from ppl.runtime.run_log import Run as ScheduledRun
from ppl.runtime.run_log import RunLog
from soak import processes
from soak.rig import Rig, rigged
from soak.run import Run

_VICTIMS = ("server", "gateway", "worker", "deployment")
# Its cache outlives every worker. It could take several calls at once, and the lock tells if it ever does.
_NOTING = """
import fcntl, os, pathlib, time

def process(value):
    with pathlib.Path(os.environ["HF_HOME"]).with_name("begun").open("a", buffering=1) as notes:
        try:
            fcntl.flock(notes, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            notes.write("overlap\\n")
        notes.write(f"{time.time()}\\n")
        time.sleep(0.6)
    return value
"""


def soak(run: Run) -> None:
    rounds, dice = run.size(short=8, full=100), run.dice("kills")
    with rigged(run) as rig:
        rig.publish(rig.workspace.write_component("noting", _NOTING, concurrency=4))
        graph = {"name": "noting", "vertices": {"v": "noting"}, "edges": ["input -> v -> output"]}
        graph["schedule"] = {"cron": "* * * * * *", "input": "tick"}
        rig.agent.call("backend apply", content=json.dumps(graph).encode(), deploy=True)
        # The file keeps only the latest runs.
        runs: dict[str, ScheduledRun] = {}

        def silence_since(moment: float) -> str:
            for folder in rig.home.endpoints.glob("*"):
                runs.update({each.id: each for each in RunLog(rig.home, folder.name).read()})
            has_run = any(each.status == "succeeded" and each.started_at > moment for each in runs.values())
            return "" if has_run else "the schedule no longer runs"

        run.settles(lambda: silence_since(0))
        for victim in itertools.islice(itertools.cycle(_VICTIMS), rounds):
            time.sleep(dice.uniform(0, 1))
            _end(rig, victim)
            ended_at = time.time()
            run.settles(lambda: silence_since(ended_at))  # noqa: B023 (it is called at once)
            if victim == "server":
                rig.start()
            run.settles(rig.unfinished)
        rig.agent.call("backend undeploy", backend="noting")
        run.settles(
            lambda: (
                silence_since(0)
                or next(("one runs" for each in runs.values() if each.status == "running"), "")
            )
        )
        notes = [line for path in rig.home.node.glob("caches/*/begun") for line in path.read_text().split()]
        _judge(run, list(runs.values()), notes, rounds)


def _end(rig: Rig, victim: str) -> None:
    if victim == "deployment":
        rig.agent.call("backend restart", backend="noting")
        return
    if victim == "worker":
        (report,) = Gateway(rig.home).health().values()
        pid = report.vertices[0].pids[0]
    else:
        pid = rig.server_pid if victim == "server" else rig.gateway_pids[0]
    os.kill(pid, signal.SIGKILL)
    while pid in {process.pid for process in processes.descendants()}:
        time.sleep(0.01)


def _judge(run: Run, runs: list[ScheduledRun], notes: list[str], rounds: int) -> None:
    run.expect("overlap" not in notes, "two runs overlapped")
    begun = [float(note) for note in notes if note != "overlap"]
    runs.sort(key=lambda each: each.started_at)
    run.expect(min(begun) >= runs[0].started_at, "the code ran before any run")
    for one, later in itertools.pairwise([*runs, None]):
        assert one
        count = sum(one.started_at <= at and not (later and later.started_at <= at) for at in begun)
        run.expect(count == 1 if one.status == "succeeded" else count <= 1, f"{one} ran {count}x")
        run.expect(not later or (later.due_at or 0) > one.started_at, f"{later} doubles {one}")
    ends = Counter(each.failure.code if each.failure else each.status for each in runs)
    run.expect(len(runs) - ends["succeeded"] <= rounds // 2, f"more runs failed than were killed: {ends}")
    run.say(
        f"{len(runs):,} runs across {rounds} kills and restarts, none doubled or overlapping: {dict(ends)}"
    )
