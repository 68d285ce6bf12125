"""Restarts of the server under calls, streams and jobs. Every second one is an upgrade, with a migration."""

import contextlib
import http.client
import itertools
import json
import statistics
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

import psutil

from soak import processes
from soak.rig import Rig, harness, rigged
from soak.run import Run

# Imported by name because they have no annotations.
databases: Any = import_module("tests.databases")
later_builds: Any = import_module("tests.later_builds")

_VALUES = 20
_APP = f"""
import asyncio, fcntl, os
from collections.abc import AsyncIterator
from pathlib import Path

async def echo(value: str) -> str:
    await asyncio.sleep(0.3 if value.startswith("job") else 0.01)
    return value + "!"

async def drip(value: str) -> AsyncIterator[str]:
    for number in range({_VALUES}):
        await asyncio.sleep(0.1)
        yield f"{{value}} {{number}}"

class count:
    def __init__(self):
        self.folder = Path(os.environ["PPL_VOLUME_COUNT"])
        fcntl.flock(os.open(self.folder, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)

    def __call__(self, value: str) -> int:
        with (self.folder / "marks").open("a") as marks:
            marks.write("x")
        return (self.folder / "marks").stat().st_size
"""


def soak(run: Run) -> None:
    # A short run has time for one database, and the tests restart on SQLite.
    kinds = ["sqlite", "postgresql"] if databases.CLUSTER else ["sqlite"]
    for kind in kinds[-run.size(short=1, full=2) :]:
        with databases.new_database(kind) as url, rigged(run, run.folder / kind, PPL_DATABASE_URL=url) as rig:
            run.say(f"on {kind}: {_restart_under_load(rig)}")
    if not databases.CLUSTER:
        run.say("not run on PostgreSQL, which takes .ci/postgres")


def _restart_under_load(rig: Rig) -> str:
    run, restarts, seconds = rig.run, rig.run.size(short=2, full=20), []
    load, command = _Load(run), [harness.PPL]
    with load.on(_deploy(rig)):
        for number in range(1, restarts + 1):
            if number % 2 == 0:
                command = later_builds.later_build(rig.home.root.with_name(f"build-{number}"), number // 2)
            rig.log_in_again()
            time.sleep(run.dice(f"restart {number}").uniform(0, 1))
            old, began = rig.gateway_pids, time.monotonic()
            words = [*command, "server", "restart", "--yes", "--json"]
            done = subprocess.run(words, env=rig.workspace.person.environment(), capture_output=True)
            seconds.append(time.monotonic() - began)
            run.expect(done.returncode == 0, f"restart {number} failed: {done.stderr!r}")
            run.expect(not set(old) & set(rig.gateway_pids), f"restart {number} kept a gateway")
            if run.violations:
                break
    copies = list(rig.home.database_copies.glob("*"))
    run.expect(len(copies) == restarts // 2, f"{restarts // 2} migrations left the copies {copies}")
    run.settles(partial(_old_gateways, rig))
    return (
        f"{restarts} restarts of {statistics.median(seconds):.1f} s (median), {len(copies)} with a migration;"
        f" {dict(load.done)}; the slowest call took {load.slowest['call']:.1f} s,"
        f" or {load.slowest['write']:.1f} s with a volume"
    )


def _deploy(rig: Rig) -> list[tuple[str, str]]:
    """Gives each function's name with its URL."""
    rig.workspace.write("app.py", _APP)
    rig.person.call("runtime create", name="production", protected=True, yes=True)
    for name in ("echo", "drip", "count"):
        rig.workspace.person(f"component publish app.py:{name}")
        rig.person.call("component promote", component=name, yes=True)
    places = [*itertools.product(("echo", "drip"), ("local", "production")), ("count", "production")]
    flags = {"count": "--volume count"}
    line = "deploy app.py:{0} --name {0}-{1} --runtime {1} --yes {2}"
    return [
        (name, rig.workspace.person(line.format(name, runtime, flags.get(name, "")))["url"])
        for name, runtime in places
    ]


def _old_gateways(rig: Rig) -> str:
    found = set()
    for process in processes.descendants():
        with contextlib.suppress(psutil.NoSuchProcess):
            found |= {process.pid} if "ppl.runtime.gateway" in process.cmdline() else set()
    return f"old gateways stay: {left}" if (left := found - set(rig.gateway_pids)) else ""


class _Load:
    """Callers that never try again, so any request that is dropped is a violation."""

    def __init__(self, run: Run) -> None:
        self._run, self._is_over = run, threading.Event()
        self.done: Counter[str] = Counter()
        self.slowest = dict.fromkeys(("call", "write", "stream", "job"), 0.0)

    @contextlib.contextmanager
    def on(self, urls: list[tuple[str, str]]) -> Iterator[None]:
        kinds = {"echo": [self._call, self._job], "drip": [self._stream], "count": [self._write]}
        with ThreadPoolExecutor(32) as pool:
            callers = [
                pool.submit(self._repeat, ask, url, keeps_alive)
                for name, url in urls
                for ask in kinds[name]
                for keeps_alive in ((True,) if name == "count" else (True, False))
            ]
            try:
                yield
            finally:
                self._is_over.set()
        for caller in callers:
            caller.result()

    def _repeat(self, ask: Callable[[Callable[..., bytes], int], None], url: str, keeps_alive: bool) -> None:
        address, kind = urlsplit(url), ask.__name__.lstrip("_")
        connection = http.client.HTTPConnection(address.netloc, timeout=120)

        def send(value: str | None, below: str = "", **headers: str) -> bytes:
            body = value and json.dumps(value)
            connection.request("POST" if value else "GET", address.path + below, body, headers)
            reply = connection.getresponse()
            answer = reply.read()
            if not keeps_alive:
                connection.close()
            if reply.status >= 300:
                raise http.client.HTTPException(reply.status, answer)
            return answer

        with contextlib.closing(connection):
            for number in itertools.count(1):
                if self._is_over.wait(0.03):
                    break
                began = time.monotonic()
                try:
                    ask(send, number)
                except (OSError, http.client.HTTPException) as error:
                    self._run.violation(f"a {kind} was dropped: {error!r}")
                    break
                self.done[kind] += 1
                self.slowest[kind] = max(self.slowest[kind], time.monotonic() - began)

    def _call(self, send: Callable[..., bytes], number: int) -> None:
        answer = json.loads(send(str(number)))
        self._run.expect(answer == f"{number}!", f"call {number} was answered with {answer}")

    def _write(self, send: Callable[..., bytes], number: int) -> None:
        marks = json.loads(send("x"))
        self._run.expect(marks == number, f"the volume has {marks} marks after {number} writes")

    def _stream(self, send: Callable[..., bytes], number: int) -> None:
        lines = list(map(json.loads, send(str(number)).splitlines()))
        whole = [*({"data": f"{number} {each}"} for each in range(_VALUES)), {"done": True}]
        self._run.expect(lines == whole, f"a stream ended with {lines[-2:]}")

    def _job(self, send: Callable[..., bytes], number: int) -> None:
        job = json.loads(send(f"job {number}", Prefer="respond-async"))
        deadline = time.monotonic() + 50
        while job["status"] in ("queued", "running") and time.monotonic() < deadline:
            time.sleep(0.1)
            job = json.loads(send(None, f"/jobs/{job['id']}"))
        self._run.expect(job.get("output") == f"job {number}!", f"job {number} ended as {job}")
