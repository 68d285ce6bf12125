"""The real engine, with workers that a test plays by hand and a clock that it moves."""

import asyncio
import contextlib
import json
from collections import Counter
from unittest import mock

from ppl.errors import PplError
from ppl.runtime.engine import deployment, pool, replica, walker
from ppl.runtime.gateway.call import Call
from ppl.runtime.plan import DeploymentPlan, OutputPlan, VertexPlan, WorkerPlan
from ppl.runtime.policy import Policy
from ppl.typelang.shapes import to_shape
from ppl.typelang.types import STRING
from ppl.worker.codec import decode, encode
from ppl.worker.frames import CALL, ERROR, GROUP, READY, RESULT, SPLIT


def vertex(name, *sources, **options):
    """Its function gives "NAME(INPUTS)"."""
    plan = WorkerPlan(digest=name, lock="", cache="", **options)
    types = ["String"] * len(sources)
    return VertexPlan(
        name=name, worker=plan, sources=list(sources), input_types=types, output_types=["String"]
    )


class Worker:
    """Keeps the promises of a driver's worker. It takes one frame at a time."""

    node_id, pid, memory = "", 0, 0

    def __init__(self, simulation, plan, width, listener):
        self.name, self.is_batched = plan.digest, bool(plan.batch)
        self._simulation, self._width, self.listener = simulation, width, listener
        # The calls that it has not answered, as numbers and inputs, and the answers that it has not sent.
        self._open, self._journal, self.is_in_group = [], [], False

    @property
    def running(self):
        """The ids of the calls that have begun. A call's id is also its body."""
        begun = self._open if self.is_batched else self._open[:1]
        return [inputs[0].rpartition("(")[2].rstrip(")") for _, inputs in begun]

    def send(self, kind, first, parts=()):
        if kind in (CALL, GROUP):
            assert not self._open
            values = list(map(decode, parts))
            rows = [values[start : start + self._width] for start in range(0, len(values), self._width)]
            assert (kind == GROUP) == (len(rows) > 1 and not self.is_batched)
            self._open, self.is_in_group = list(enumerate(rows, first)), kind == GROUP
            self._simulation.frames.append((self.name, len(rows)))
            self._begin()

    def answer(self, fails=False):
        """Ends the running call, or the batch."""
        ended = len(self.running)
        for number, inputs in self._open[:ended]:
            result, error = f"{self.name}({','.join(inputs)})", ["component_error", "raised KeyError", "", {}]
            self._journal.append(
                (ERROR, number, [encode(error)]) if fails else (RESULT, number, [encode(result)])
            )
        del self._open[:ended]
        self._begin()
        if not self._open:
            self.is_in_group = False
            self._report()

    def split(self):
        if self.is_in_group:
            self.is_in_group = False
            del self._open[1:]
            self._report((SPLIT, self._open[0][0], ()))

    def stop(self):
        if self in self._simulation.workers:
            self._simulation.workers.remove(self)
            self._simulation.loop.call_soon(self._exit)

    def _exit(self):
        self.split()
        self.listener.on_exit("exited with status 1")

    def _begin(self):
        self._simulation.runs.update((self.name, call) for call in self.running)

    def _report(self, *more):
        frames, self._journal = [*self._journal, *more], []
        if {kind for kind, _, _ in frames} == {RESULT}:
            frames = [(RESULT, frames[0][1], [part for _, _, (part,) in frames])]
        self.listener.on_frames(frames)


class Simulation(contextlib.ExitStack):
    """It is also the deployment's driver. The last vertex feeds the output."""

    warnings = ()

    def __init__(self, home, *vertices, replicas=None):
        super().__init__()
        self.now, self.workers, self.calls = 1000.0, [], {}
        # The vertex and the count of calls of each frame that was sent, and how often each call began where.
        self.frames, self.runs = [], Counter()
        self._widths = {each.name: len(each.sources) for each in vertices}
        self._faults = []
        self.loop = self.enter_context(contextlib.closing(asyncio.new_event_loop()))
        self.loop.time = lambda: self.now
        self.loop.set_exception_handler(lambda _, context: self._faults.append(context))
        self.enter_context(mock.patch.object(deployment, "driver_for", lambda *_: self))
        for module in (pool, replica, walker):
            self.enter_context(mock.patch.object(module, "perf_counter", self.loop.time))
        output = OutputPlan(source=f"{vertices[-1].name}.0", type="String")
        plan = DeploymentPlan(
            id="dep", vertices=list(vertices), inputs={"input": "String"}, outputs={"output": output}
        )

        async def start():
            policy = Policy(replicas=replicas or {})
            self.deployment = deployment.Deployment(home, plan, {"String": to_shape(STRING)}, 60, policy)
            await self.deployment.start()

        self.loop.run_until_complete(start())
        self.callback(self.settle)
        self.callback(lambda: self.loop.run_until_complete(self.deployment.stop(drain=0)))

    def set_quota(self, quota):
        pass

    async def start(self, plan, setup, listener, progress):
        self.workers.append(worker := Worker(self, plan, self._widths[plan.digest], listener))
        self.loop.call_soon(listener.on_frames, [(READY, 0, [encode(False), encode(not plan.batch)])])
        return worker

    async def close(self):
        pass

    def arrive(self, count=1, bypasses_queue_limit=False, padding=""):
        """Starts calls in one turn of the loop, and gives their ids."""

        async def outcome(call_id):
            call = Call(self.deployment, id=call_id, bypasses_queue_limit=bypasses_queue_limit)
            try:
                return json.loads(await call.answer(json.dumps(call_id).encode(), raw_in=False))
            except PplError as error:
                return error

        ids = [f"{len(self.calls) + index}{padding}" for index in range(count)]
        self.calls |= {each: self.loop.create_task(outcome(each)) for each in ids}
        self.settle()
        return ids

    def settle(self):
        """Runs what is due. No time passes."""
        for _ in range(12):
            self.loop.call_soon(self.loop.stop)
            self.loop.run_forever()
        assert not self._faults

    def wait(self, seconds):
        # A group that is split may go to another worker, and be split there in its turn.
        while groups := [worker for worker in self.workers if worker.is_in_group]:
            self.act(groups[0].split)
        self.now += seconds
        self.settle()

    def act(self, action, *arguments, **options):
        """Does something inside the loop, as a driver would."""
        self.loop.call_soon(lambda: action(*arguments, **options))
        self.settle()

    def answer_all(self):
        while busy := [worker for worker in self.workers if worker.running]:
            self.act(busy[0].answer)

    def outcomes(self):
        """By id, the answer or the error's code of each call that has ended."""
        ended = {
            key: call.result() for key, call in self.calls.items() if call.done() and not call.cancelled()
        }
        return {key: getattr(outcome, "code", outcome) for key, outcome in ended.items()}

    def health(self, name):
        return next(each for each in self.deployment.health().vertices if each.name == name)
