"""Numbered calls on eight connections, in batches, while the graph scales and is redeployed under them."""

import contextlib
import http.client
import itertools
import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil

from ppl.limits import MB
from ppl.runtime.control import Gateway
from soak.rig import Rig, rigged
from soak.run import Run

_CONNECTIONS, _REDEPLOYS = 8, 10
# Pools and caches fill during the first two deployments.
_WARM_UP = 2
_MOST_GROWTH = 5 * MB
_BATCH = {"size": 3}
# Only the first goes to zero. On a busy machine a set-up outlasts `idle`, so two such would sleep by turns.
_REPLICAS = [{"min": fewest, "max": 3, "idle": "200ms"} for fewest in (0, 1)]
# Counts of callers, and of all replicas, which grow, shrink while calls still come, go to zero, and wake.
_BUSY = (_CONNECTIONS, range(3, 7))
_TIDE = [_BUSY, (1, range(2, 3)), (0, range(1, 2)), _BUSY]
# It adds the suffix and the size of the batch. It is slow enough for a queue to form, and it refuses
# every hundredth call in that call's place.
_COMPONENT = """
import time
from ppl.worker import Invalid, config, run

def process(values):
    time.sleep(0.002)
    return [
        Invalid(value) if int(value.partition("/")[0]) % 100 == 0 else f"{value}{config.suffix}/{len(values)}"
        for value in values
    ]
"""


class _Callers:
    def __init__(self, run: Run, url: str) -> None:
        self._run, self._address = run, urlsplit(url)
        self._numbers = itertools.count(1)
        self.sent = self.generation = 0
        # The other connections stay open and silent.
        self.active = _CONNECTIONS
        self.is_done = False

    def call(self, index: int) -> Counter[int]:
        """Counts the right answers by their larger batch, which is 0 if refused. It never connects again."""
        right = Counter[int]()
        with contextlib.closing(http.client.HTTPConnection(self._address.netloc, timeout=60)) as connection:
            connection.connect()
            connection.auto_open = False
            while not self.is_done:
                if index >= self.active:
                    time.sleep(0.01)
                    continue
                self.sent = number = next(self._numbers)
                oldest = self.generation
                headers = {"Content-Type": "application/json"}
                connection.request("POST", self._address.path, b'"%d"' % number, headers)
                answer = json.loads(connection.getresponse().read())
                text = answer["error"]["error"] if isinstance(answer, dict) else answer
                if (size := self._answers(number, oldest).get(text)) is None:
                    self._run.violation(f"call {number} to deployment {oldest} was answered with {answer}")
                else:
                    right[size] += 1
        return right

    def _answers(self, number: int, oldest: int) -> dict[str, int]:
        """Both vertices belong to one deployment, which is no older than the last one acknowledged."""
        if number % 100 == 0:
            return {str(number): 0}
        sizes = range(1, _BATCH["size"] + 1)
        return {
            f"{number}/{each}/{first}/{each}/{second}": max(first, second)
            for each, first, second in itertools.product(range(oldest, self.generation + 2), sizes, sizes)
        }


def soak(run: Run) -> None:
    total = run.size(short=10_000, full=100_000)
    with rigged(run) as rig, ThreadPoolExecutor(_CONNECTIONS) as pool:
        rig.publish(rig.write_component("echo", _COMPONENT, batch=_BATCH))
        deployed = rig.apply("chain", "echo", "echo", suffix="/0", replicas=_REPLICAS, deploy=True)
        callers = _Callers(run, deployed["url"])
        watched = {"gateway": psutil.Process(*rig.gateway_pids), "server": psutil.Process(rig.server_pid)}
        memory: dict[str, list[int]] = {name: [] for name in watched}
        calling = [pool.submit(callers.call, index) for index in range(_CONNECTIONS)]
        try:
            for stretch in range(1, _REDEPLOYS + 2):
                for active, wanted in _TIDE:
                    callers.active = active
                    _await_replicas(rig, deployed["deployment_id"], wanted)
                while callers.sent < total * stretch / (_REDEPLOYS + 1) and not calling[0].done():
                    time.sleep(0.01)
                for name, process in watched.items():
                    memory[name].append(process.memory_info().rss)
                if stretch <= _REDEPLOYS:
                    suffix = f"/{stretch}"
                    deployed = rig.apply(
                        "chain", "echo", "echo", suffix=suffix, replicas=_REPLICAS, deploy=True
                    )
                    callers.generation = stretch
        finally:
            callers.is_done = True
        right = sum((each.result() for each in calling), Counter[int]())
        batched = right.total() - right[0] - right[1]
        run.say(f"{right.total():,} calls across {_REDEPLOYS} redeploys got their own result")
        run.say(f"{batched:,} were answered in a batch with others, and {right[0]:,} got their own refusal")
        run.expect(batched, "no batch held more than one call")
        for name, sizes in memory.items():
            before, after = sizes[_WARM_UP], sizes[-1]
            run.say(
                f"{name}: {before / MB:.1f} MB after {_WARM_UP} redeploys, {after / MB:.1f} MB at the end"
            )
            run.expect(after - before < _MOST_GROWTH, f"the {name}'s memory grows: {sizes}")


def _await_replicas(rig: Rig, deployment_id: str, wanted: range) -> None:
    def fault() -> str:
        counts = [len(each.pids) for each in Gateway(rig.home).health()[deployment_id].vertices]
        return "" if sum(counts) in wanted else f"the replicas are {counts}, and not {[*wanted]} in all"

    rig.run.settles(fault)
