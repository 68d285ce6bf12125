"""One deployment: its start, its calls, and its drain."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any

from ppl import limits
from ppl.errors import PplError
from ppl.graph.evaluate import evaluator
from ppl.home import Home
from ppl.progress import Channel, Progress
from ppl.runtime.drivers import driver_for
from ppl.runtime.engine.boundary import UNCHECKED, Boundary, relied_on
from ppl.runtime.engine.builtins import STREAM_BUILTINS, Evaluated
from ppl.runtime.engine.failures import SharedFailure
from ppl.runtime.engine.masker import Masker
from ppl.runtime.engine.outcomes import OutcomeCounter
from ppl.runtime.engine.pause import Pause
from ppl.runtime.engine.pool import Pool, Shared
from ppl.runtime.engine.stage import Row, Stage, Watcher, Wiring
from ppl.runtime.engine.streams import StreamingCall
from ppl.runtime.engine.walker import Walker
from ppl.runtime.history import History
from ppl.runtime.logs import LogWriter
from ppl.runtime.plan import DeploymentPlan, VertexPlan
from ppl.runtime.policy import Policy
from ppl.runtime.reports import DeploymentHealth, DeploymentState, Failure, Measures, SourceHealth
from ppl.suggestions import SeeDeployment
from ppl.typelang.shapes import from_shape
from ppl.typelang.values import ValueMismatch, from_json

_ADVICE = "Mend the component and publish it again. `ppl component run` tries a folder first."


class Deployment:
    def __init__(
        self, home: Home, plan: DeploymentPlan, shapes: Mapping[str, Any], timeout: float, policy: Policy
    ) -> None:
        self.id = plan.id
        self.state: DeploymentState = "deploying"
        self.mask = Masker(plan.masked)
        # Those who wait for the start, and want to hear how it goes.
        self.watchers: set[Progress] = set()
        self._shapes = shapes
        self._types = {text: from_shape(shape) for text, shape in shapes.items()}
        self._log = LogWriter(home, plan.id)
        self._keeps_log = not any(vertex.worker and vertex.worker.throwaway for vertex in plan.vertices)
        self._shared = Shared(
            driver=driver_for(home, plan.ray_address),
            mask=self.mask,
            log=self._print,
            progress=self._tell,
            setup_limit=timeout,
            suggestion=SeeDeployment(plan.id),
        )
        self._relied_on = relied_on(plan, self._types, by_callers=False)
        stages = [self._stage(vertex) for vertex in plan.vertices]
        self.pools = [stage for stage in stages if isinstance(stage, Pool)]
        self._wiring = Wiring(stages, list(plan.inputs), [output.source for output in plan.outputs.values()])
        # In a larger graph a web app is a vertex like any other, whose input is a request.
        self.is_web_app = len(stages) == len(self.pools) == 1 and self.pools[0].plan.is_web_app
        is_walked = self._wiring.is_single_valued and not self.is_web_app
        self.walker = Walker(self._wiring) if is_walked else None
        self.boundary = Boundary(plan, self._types, self.mask)
        self.replies_with_stream = self._wiring.replies_with_stream
        history = History(home, policy.endpoint_id) if policy.endpoint_id else None
        self.outcomes = OutcomeCounter(plan.id, history)
        self.open_calls = 0
        # HTTP requests. Unlike `open_calls`, it counts those whose bodies are still arriving.
        self.open_requests = 0
        # A web app's replies that have begun and not ended, with its WebSockets.
        self.open_replies = 0
        self.source = SourceHealth(drops_oldest=plan.continuous == "drop_oldest") if plan.continuous else None
        self.is_stopping, self._drained = asyncio.Event(), asyncio.Event()
        self._starting: list[asyncio.Task[None]] = []
        # While it is paused, calls wait here and then go to the deployment that has taken its place.
        self.pause = Pause(self)
        self.follow(policy)

    @property
    def capacities(self) -> list[int]:
        """How many calls each component can work on at once. A graph of built-ins alone counts as one."""
        return [max(pool.capacity, 1) for pool in self.pools] or [1]

    @property
    def web_app(self) -> Pool:
        return self.pools[0]

    @property
    def has_waiting_calls(self) -> bool:
        return any(pool.waiting for pool in self.pools)

    @property
    def open_streams(self) -> int:
        """Those of the open calls that need never end."""
        return self.open_calls if self.replies_with_stream and not self.is_web_app else self.open_replies

    @property
    def is_down(self) -> bool:
        return any(pool.replica_set.status == "restarting" for pool in self.pools)

    async def start(self) -> None:
        """Raises `deploy_failed`, after which the caller must `stop` it."""
        timeout = self._shared.setup_limit
        self._starting = [asyncio.create_task(self._start_pool(pool)) for pool in self.pools]
        try:
            async with asyncio.timeout(timeout):
                await asyncio.gather(*self._starting)
        except PplError as error:
            raise PplError("deploy_failed", error.message, detail=error.detail, suggestion=_ADVICE) from None
        except TimeoutError:
            late = [pool for pool in self.pools if not pool.replica_set.has_started]
            names = ("Vertex " if len(late) == 1 else "Vertices ") + ", ".join(pool.name for pool in late)
            raise PplError(
                "deploy_failed",
                f"{names} did not get ready within {timeout:g} s.",
                detail=next(filter(None, (pool.last_output for pool in late)), "It printed nothing."),
                suggestion="Check that the set-up ends with run(process), or allow it longer with --timeout.",
            ) from None
        self.state = "running"
        self.follow(self.policy)

    async def stop(self, drain: float | None) -> None:
        """Lets open calls finish, for at most `drain` seconds if that is given.

        Each vertex's timeout and queue bound a single call. Only a stream can go on for ever.
        """
        self.state = "tearing_down"
        self.is_stopping.set()
        if drain is None and not self.walker:
            drain = max([limits.DRAIN.value, *(pool.plan.timeout for pool in self.pools)])
        if self.open_calls:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._drained.wait(), drain)
        for task in self._starting:
            task.cancel()
        await asyncio.gather(*(pool.stop() for pool in self.pools))
        await self._shared.driver.close()
        await self.outcomes.save()

    def cut_drain_short(self) -> None:
        self._drained.set()

    def follow(self, policy: Policy) -> None:
        self.policy = policy
        self._shared.driver.set_quota(policy.quota)
        for pool in self.pools:
            pool.bound_network(policy.quota.network)
            if self.state == "running" and not self.pause.is_on:
                pool.follow(policy)

    def health(self) -> DeploymentHealth:
        vertices = [stage.health() for stage in self._wiring.stages]
        warnings = sorted(self._shared.driver.warnings)
        return DeploymentHealth(
            state=self.state,
            vertices=vertices,
            warnings=warnings,
            outcomes=self.outcomes.report(self.open_calls),
            recent=self.outcomes.recent(),
            source=self.source,
        )

    def measures(self) -> Measures:
        vertices = {stage.name: stage.measures() for stage in self._wiring.stages}
        return Measures(calls=self.outcomes.totals(), durations=self.outcomes.durations(), vertices=vertices)

    def begin_call(self) -> None:
        """A stop waits from now until `end_call`."""
        self.open_calls += 1

    def end_call(self, status: int, seconds: float, failure: Failure | None) -> None:
        self.outcomes.count(status, seconds, failure)
        self.release_call()

    def release_call(self) -> None:
        self.open_calls -= 1
        if not self.open_calls and self.state == "tearing_down":
            self._drained.set()

    def is_working_on(self, call_id: str) -> bool:
        return any(replica.holds(call_id) for pool in self.pools for replica in pool.replica_set.replicas)

    def given_up(self, call_id: str) -> Failure:
        """For a caller that left with no answer. The vertex that has been busy for longest is blamed."""
        busy = [(each.busy_since, pool.name) for pool in self.pools for each in pool.replica_set.replicas]
        vertex = min((each for each in busy if each[0]), default=(0, ""))[1]
        text = f"The caller gave up waiting{f' for vertex {vertex}' if vertex else ''}."
        return Failure(time=time.time(), code="timeout", text=text, vertex=vertex, call_id=call_id)

    def stream(
        self, inputs: Row, call_id: str, watchers: Sequence[Watcher], bypasses_queue_limit: bool
    ) -> contextlib.aclosing[AsyncGenerator[Row]]:
        """For a graph with no `walker`. There is exactly one value, unless it `replies_with_stream`."""
        call = StreamingCall(self._wiring, call_id, watchers, bypasses_queue_limit, self.source)
        return contextlib.aclosing(call.run(inputs))

    def log_failure(self, error: PplError, call_id: str) -> None:
        """Leaves a line for a call that ran and failed with no traceback of its own, as in a crash."""
        if error.code in ("component_error", "timeout") and error.trace_id != call_id:
            self._print(error.vertex or "output", error.message.splitlines(), call_id)

    def shown_to_callers(self, error: PplError, trace_id: str) -> PplError:
        """A traceback, and even an exception's text, can hold code and data that callers should not see."""
        quotes_code = error.code == "component_error" or (error.code == "unavailable" and error.detail)
        if not (self.policy.hides_tracebacks and quotes_code):
            return error.for_callers() if isinstance(error, SharedFailure) else error
        # Each line has the id, so that one search finds them all among those of other calls.
        lines = [*error.detail.splitlines(), *error.message.splitlines()]
        self._print("output", [f"trace_id={trace_id} {line}" for line in lines], trace_id)
        return PplError(
            error.code,
            "The backend failed to answer this call.",
            suggestion="Give the trace_id to whoever runs the backend, who can find it in its logs.",
            trace_id=trace_id,
        )

    async def _start_pool(self, pool: Pool) -> None:
        self._tell("step", f"Starting {pool.name}")
        await pool.replica_set.start(self.policy.replicas.get(pool.name, 1))
        self._tell("step", f"{pool.name} is ready")

    def _stage(self, vertex: VertexPlan) -> Stage:
        if vertex.worker:
            is_last = self._relied_on.get(f"{vertex.name}.0") == UNCHECKED
            return Pool(vertex, self._config(vertex), self._shapes, self._shared, is_last)
        if vertex.builtin in STREAM_BUILTINS:
            return STREAM_BUILTINS[vertex.builtin](vertex)
        inputs, output = (
            [self._types[text] for text in vertex.input_types],
            self._types[vertex.output_types[0]],
        )
        return Evaluated(vertex, evaluator(vertex.builtin, vertex.config, inputs, output), self.mask)

    def _config(self, vertex: VertexPlan) -> dict[str, Any]:
        config = dict(vertex.config)
        for key in config.keys() & vertex.config_types.keys():
            try:
                config[key] = from_json(self._types[vertex.config_types[key]], packed=True)(config[key])
            except ValueMismatch as mismatch:
                message = f"Vertex {vertex.name} cannot take the value of its parameter {key}."
                raise PplError("deploy_failed", message, detail=self.mask.shortened(str(mismatch))) from None
        return config

    def _print(self, vertex: str, lines: list[str], call_id: str) -> None:
        if not self._keeps_log:
            return
        self._log.write(vertex, lines, call_id)
        for line in lines if self.watchers else ():
            self._tell("log", f"{vertex}: {line}")

    def _tell(self, channel: Channel, text: str) -> None:
        for watcher in self.watchers:
            watcher(channel, text)
