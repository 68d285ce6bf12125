"""Numbered calls on eight connections while the graph is redeployed under them."""

import contextlib
import http.client
import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil

from ppl.limits import MB
from soak.rig import rigged
from soak.run import Run

_CONNECTIONS, _REDEPLOYS = 8, 10
# Pools and caches fill during the first two deployments.
_WARM_UP = 2
_MOST_GROWTH = 5 * MB


class _Callers:
    def __init__(self, run: Run, url: str) -> None:
        self._run, self._address = run, urlsplit(url)
        self._numbers = itertools.count(1)
        self.sent = self.generation = 0
        self.is_done = False

    def call(self) -> int:
        """Gives the count of right answers. The connection is never opened again."""
        right = 0
        with contextlib.closing(http.client.HTTPConnection(self._address.netloc, timeout=60)) as connection:
            connection.connect()
            connection.auto_open = False
            while not self.is_done:
                self.sent = number = next(self._numbers)
                oldest = self.generation
                headers = {"Content-Type": "application/json"}
                connection.request("POST", self._address.path, b'"%d"' % number, headers)
                answer = json.loads(connection.getresponse().read())
                # Both vertices belong to one deployment, which is no older than the last one acknowledged.
                if answer in [f"{number}/{each}/{each}" for each in range(oldest, self.generation + 2)]:
                    right += 1
                else:
                    self._run.violation(f"call {number} to deployment {oldest} was answered with {answer}")
        return right


def soak(run: Run) -> None:
    total = run.size(short=10_000, full=100_000)
    with rigged(run) as rig, ThreadPoolExecutor(_CONNECTIONS) as pool:
        rig.publish(rig.write_component("echo"))
        callers = _Callers(run, rig.apply("chain", "echo", "echo", suffix="/0", deploy=True)["url"])
        watched = {"gateway": psutil.Process(*rig.gateway_pids), "server": psutil.Process(rig.server_pid)}
        memory: dict[str, list[int]] = {name: [] for name in watched}
        calling = [pool.submit(callers.call) for _ in range(_CONNECTIONS)]
        try:
            for stretch in range(1, _REDEPLOYS + 2):
                while callers.sent < total * stretch / (_REDEPLOYS + 1) and not calling[0].done():
                    time.sleep(0.01)
                for name, process in watched.items():
                    memory[name].append(process.memory_info().rss)
                if stretch <= _REDEPLOYS:
                    rig.apply("chain", "echo", "echo", suffix=f"/{stretch}", deploy=True)
                    callers.generation = stretch
        finally:
            callers.is_done = True
        right = sum(each.result() for each in calling)
        run.say(f"{right:,} calls across {_REDEPLOYS} redeploys got their own result")
        for name, sizes in memory.items():
            before, after = sizes[_WARM_UP], sizes[-1]
            run.say(
                f"{name}: {before / MB:.1f} MB after {_WARM_UP} redeploys, {after / MB:.1f} MB at the end"
            )
            run.expect(after - before < _MOST_GROWTH, f"the {name}'s memory grows: {sizes}")
