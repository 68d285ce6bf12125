"""SIGKILL for either gateway process, and redeploys, while jobs are being accepted and run in both."""

import contextlib
import http.client
import itertools
import json
import os
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

from soak import processes
from soak.rig import Rig, ask, rigged
from soak.run import Run

_AT_ONCE, _SENDERS = 2, 2
_ENDS = ("succeeded", "failed", "cancelled")
# Its cache outlives every worker, so the file tells how often each value was begun.
_NOTING = """
import os, pathlib, time

def process(value):
    with pathlib.Path(os.environ["HF_HOME"]).with_name("begun").open("a") as notes:
        notes.write(value + "\\n")
    time.sleep(0.03)
    return value + "!"
"""


def soak(run: Run) -> None:
    kills, dice, is_over = run.size(short=4, full=50), run.dice("kills"), threading.Event()
    with rigged(run) as rig, ThreadPoolExecutor(2 * _SENDERS) as pool:
        urls = _deploy(rig)
        senders = [
            pool.submit(_send_until, run, url, f"{runtime}-{number}", is_over)
            for runtime, url in urls.items()
            for number in range(_SENDERS)
        ]
        try:
            for number in range(kills):
                time.sleep(dice.uniform(0, 1))
                if number % 4 == 3:
                    runtime = dice.choice(list(urls))
                    rig.person.call("backend restart", backend="noting", runtime=runtime, yes=True)
                _kill(rig.gateway_pids[number % 2])
                run.settles(lambda: next((f"{url} is down" for url in urls.values() if not _is_up(url)), ""))
        finally:
            is_over.set()
        accepted = {value: location for sender in senders for value, location in sender.result().items()}
        ends = {value: _ended(run, location) for value, location in accepted.items()}
        notes = rig.home.node.glob("caches/*/begun")
        begun = Counter(line for path in notes for line in path.read_text().split() if line != "direct")
        _judge(run, ends, begun, kills)


def _deploy(rig: Rig) -> dict[str, str]:
    rig.publish(rig.workspace.write_component("noting", _NOTING, concurrency=_AT_ONCE))
    rig.person.call("component promote", component="noting", yes=True)
    rig.person.call("runtime create", name="production", protected=True, yes=True)
    graph = {"name": "noting", "vertices": {"v": "noting"}, "edges": ["input -> v -> output"]}
    rig.agent.call("backend apply", content=json.dumps(graph).encode())
    return {
        runtime: rig.person.call("backend deploy", backend="noting", runtime=runtime, yes=True)["url"]
        for runtime in ("local", "production")
    }


def _kill(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    while pid in {process.pid for process in processes.descendants()}:
        time.sleep(0.01)


def _is_up(url: str) -> bool:
    return ask(url, "direct")[0] == 200


def _send_until(run: Run, url: str, sender: str, is_over: threading.Event) -> dict[str, str]:
    """Gives the location of each value's job. A value is sent again, with its key, until it is accepted."""
    accepted: dict[str, str] = {}
    for value in (f"{sender}-{number}" for number in itertools.count()):
        headers = {"prefer": "respond-async", "idempotency-key": value}
        while (answer := _request("POST", url, json.dumps(value), headers))[0] != 202:
            run.expect(answer[0] in (0, 503), f"a job was refused with {answer}")
            if is_over.wait(0.05) and run.violations:
                return accepted
        accepted[value] = f"{url}/jobs/{answer[1]['id']}"
        if is_over.wait(0.05):
            break
    return accepted


def _ended(run: Run, location: str) -> Any:
    job: Any = None

    def is_unfinished() -> str:
        nonlocal job
        status, job = _request("GET", location)
        return f"a job is still {job}" if status != 404 and job.get("status") not in _ENDS else ""

    run.settles(is_unfinished, 0 if run.violations else 60)
    return job


def _judge(run: Run, ends: dict[str, Any], begun: Counter[str], kills: int) -> None:
    interrupted = 0
    for value, job in ends.items():
        if job.get("status") == "succeeded":
            run.expect(
                (job["output"], begun[value]) == (f"{value}!", 1), f"{value} ran {begun[value]}x: {job}"
            )
        else:
            interrupted += 1
            run.expect(job.get("error", {}).get("code") == "interrupted", f"{value} was lost: {job}")
            run.expect(begun[value] <= 1, f"{value} ran {begun[value]}x")
    run.expect(
        begun.keys() <= ends.keys(), f"these ran but were never accepted: {begun.keys() - ends.keys()}"
    )
    run.expect(0 < interrupted <= _AT_ONCE * kills, f"{kills} kills interrupted {interrupted} jobs")
    run.say(
        f"{len(ends):,} jobs across {kills} kills: {interrupted} were interrupted, and the rest succeeded"
    )


def _request(
    method: str, url: str, body: str | None = None, headers: dict[str, str] | None = None
) -> tuple[int, Any]:
    """The status is 0 if no answer came."""
    address = urlsplit(url)
    try:
        with contextlib.closing(http.client.HTTPConnection(address.netloc, timeout=60)) as connection:
            connection.request(method, address.path, body, headers or {})
            reply = connection.getresponse()
            return reply.status, json.load(reply)
    except (OSError, http.client.HTTPException) as error:
        return 0, {"no answer": repr(error)}
