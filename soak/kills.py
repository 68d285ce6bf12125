"""SIGKILL for the server, the gateway or a worker, while five kinds of change and calls are under way."""

import contextlib
import itertools
import os
import signal
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

import psutil

from ppl.errors import PplError
from ppl.runtime.control import Gateway
from soak import processes
from soak.rig import Rig, ask, rigged
from soak.run import Run
from soak.workloads import Approvals, Deploys, Edits, Publishes, Uploads, Workload

_VICTIMS = ("server", "gateway", "worker")
_LONGEST_WAIT = 1.0
# The commit window is 15 minutes.
_LOGIN_EVERY = 25
# What a change may be told when its server, gateway or starting worker has just been killed.
_EXCUSED = {"server": {"unavailable"}, "gateway": {"unavailable"}, "worker": {"deploy_failed"}}


def soak(run: Run) -> None:
    with rigged(run) as rig:
        rig.publish(rig.write_component("echo"))
        steady = rig.apply("steady", "echo", suffix="/", deploy=True)["url"]
        deploys, approvals = Deploys(rig), Approvals(rig)
        workloads = [Publishes(rig), Uploads(rig), Edits(rig), deploys, approvals]
        for workload in workloads:
            workload.step()
        siege = _Siege(rig, workloads, [steady, deploys.url, approvals.url])
        for number in range(1, run.size(short=9, full=200) + 1):
            siege.round(_VICTIMS[number % 3], run.dice(f"kill {number}"))
            if run.violations:
                return run.say(f"stopped at kill {number}, of a {_VICTIMS[number % 3]}")
            if number % _LOGIN_EVERY == 0:
                rig.log_in_again()
        for workload in workloads:
            workload.check(everything=True)
        siege.report()
    return None


class _Siege:
    def __init__(self, rig: Rig, workloads: list[Workload], urls: list[str]) -> None:
        self._rig, self._run, self._workloads, self._urls = rig, rig.run, workloads, urls
        self._killed, self._recovered = threading.Event(), threading.Event()
        self._interrupted: Counter[str] = Counter()
        self._calls: Counter[str] = Counter()
        self._recoveries: dict[str, list[float]] = {victim: [] for victim in _VICTIMS}

    def round(self, victim: str, dice: Random) -> None:
        self._killed.clear()
        self._recovered.clear()
        with ThreadPoolExecutor(len(self._workloads) + 1) as pool:
            calling = pool.submit(self._call, victim)
            changing = [pool.submit(self._change, workload, victim) for workload in self._workloads]
            try:
                time.sleep(dice.uniform(0, _LONGEST_WAIT))
                self._kill(victim, dice)
                began = time.monotonic()
                if victim == "server":
                    self._rig.start()
                self._run.settles(self._silent_url)
                self._recoveries[victim].append(time.monotonic() - began)
                for change in changing:
                    change.result()
                self._run.settles(self._rig.unfinished)
            finally:
                self._killed.set()
                self._recovered.set()
            calling.result()
        for workload in self._workloads:
            workload.check(everything=False)
        self._run.settles(self._strays)

    def report(self) -> None:
        for victim, seconds in self._recoveries.items():
            self._run.say(
                f"{len(seconds)} kills of a {victim}: all well again after {statistics.median(seconds):.1f} s"
                f" (median), {max(seconds):.1f} s at most"
            )
        for each in self._workloads:
            self._run.say(
                f"{each.name}: {each.acknowledged:,} acknowledged and found again;"
                f" one was under way at {self._interrupted[each.name]} kills"
            )
        self._run.say(f"{self._calls['server']:,} calls around kills of the server, all answered")

    def _kill(self, victim: str, dice: Random) -> None:
        while True:
            if victim == "worker":
                pid = dice.choice(self._worker_pids())
            else:
                pid = self._rig.server_pid if victim == "server" else dice.choice(self._rig.gateway_pids)
            # A worker that was draining may be gone by now, and then another is chosen.
            if pid in {process.pid for process in processes.descendants()}:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                    break
        self._interrupted.update(each.name for each in self._workloads if each.is_under_way)
        self._killed.set()
        while victim != "worker" and psutil.pid_exists(pid):
            processes.descendants()

    def _change(self, workload: Workload, victim: str) -> None:
        while not self._killed.is_set():
            try:
                workload.step()
            except PplError as error:
                said = f"{workload.name} failed around a kill of a {victim}: {error.envelope()}"
                # A server that starts again drops the uploads that no record refers to.
                is_dropped = victim == "server" and error.message.startswith("The upload is unknown")
                return self._run.expect(error.code in _EXCUSED[victim] or is_dropped, said)
            self._killed.wait(workload.dice.uniform(0, 0.1))
        return None

    def _call(self, victim: str) -> None:
        for number, url in enumerate(itertools.cycle(self._urls)):
            if self._recovered.wait(0.01):
                return
            status, body = ask(url, str(number))
            self._calls[victim] += 1
            if status == 200:
                self._run.expect(body.startswith(f"{number}/"), f"call {number} was answered with {body}")
            elif victim == "server":
                self._run.violation(f"a call failed around a kill of the server: {status} {body}")
            elif status:
                self._run.expect(body["error"]["code"] != "internal", f"a call was answered with {body}")

    def _silent_url(self) -> str:
        answers = (ask(url, "x") for url in self._urls)
        return next((f"a URL still answers {answer}" for answer in answers if answer[0] != 200), "")

    def _worker_pids(self, only: set[str] | None = None) -> list[int]:
        health = Gateway(self._rig.home).health()
        vertices = [each for key in health.keys() & (only or health) for each in health[key].vertices]
        return sorted(pid for vertex in vertices for pid in vertex.pids)

    def _strays(self) -> str:
        expected = {self._rig.server_pid, *self._rig.gateway_pids}
        # The evictor is expected only as the child of a gateway that lives.
        for pid in self._rig.gateway_pids:
            with contextlib.suppress(psutil.NoSuchProcess):
                children = psutil.Process(pid).children()
                expected |= {each.pid for each in children if "ppl.runtime.eviction" in each.cmdline()}
        for pid in self._worker_pids({row["id"] for row in self._rig.rows("deployment", status="running")}):
            with contextlib.suppress(psutil.NoSuchProcess):
                worker = psutil.Process(pid)
                expected |= {pid, *(each.pid for each in worker.parents() + worker.children(recursive=True))}
        return processes.strays(expected)
