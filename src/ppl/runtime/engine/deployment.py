"""One deployment: its start, its calls, and its drain."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Mapping
from typing import Any

from ppl.errors import PplError
from ppl.graph.evaluate import evaluator
from ppl.home import Home
from ppl.progress import Channel, Progress
from ppl.runtime.drivers import driver_for
from ppl.runtime.engine.builtins import STREAM_BUILTINS, Evaluated
from ppl.runtime.engine.edge import Edge
from ppl.runtime.engine.masking import Masker
from ppl.runtime.engine.pool import Context, Pool
from ppl.runtime.engine.single import SingleCall
from ppl.runtime.engine.stage import Row, Stage
from ppl.runtime.engine.streaming import StreamingCall
from ppl.runtime.engine.trace import Trace
from ppl.runtime.engine.wiring import Wiring
from ppl.runtime.logs import LogWriter
from ppl.runtime.plan import DeploymentPlan, VertexPlan
from ppl.runtime.reports import DeploymentHealth, DeploymentState
from ppl.typelang.shapes import from_shape
from ppl.typelang.values import ValueMismatch, from_json

_ADVICE = "Mend the component and publish it again. `ppl component run` tries a folder first."


class Deployment:
    def __init__(self, home: Home, plan: DeploymentPlan, shapes: Mapping[str, Any], timeout: float) -> None:
        self.state: DeploymentState = "deploying"
        self.mask = Masker(plan.masked)
        # Those who wait for the start, and want to hear how it goes.
        self.watchers: set[Progress] = set()
        self._shapes = shapes
        self._types = {text: from_shape(shape) for text, shape in shapes.items()}
        self._log = LogWriter(home, plan.id)
        self._context = Context(
            driver=driver_for(home, plan.ray_address),
            mask=self.mask,
            log=self._print,
            progress=self._tell,
            setup_limit=timeout,
            suggestion=f"ppl deployment get {plan.id}",
        )
        stages = [self._stage(vertex) for vertex in plan.vertices]
        self._pools = [stage for stage in stages if isinstance(stage, Pool)]
        self._wiring = Wiring(stages, list(plan.inputs), [output.source for output in plan.outputs.values()])
        self.edge = Edge(plan, self._types, self.mask)
        self.replies_with_stream = self._wiring.replies_with_stream
        self._open_calls = 0
        self._drained = asyncio.Event()
        self._starting: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        """Raises `deploy_failed`, after which the caller must `stop` it."""
        timeout = self._context.setup_limit
        self._starting = [asyncio.create_task(self._start_pool(pool)) for pool in self._pools]
        try:
            async with asyncio.timeout(timeout):
                await asyncio.gather(*self._starting)
        except PplError as error:
            raise PplError("deploy_failed", error.message, detail=error.detail, suggestion=_ADVICE) from None
        except TimeoutError:
            late = [pool for pool in self._pools if not pool.is_ready]
            names = ("Vertex " if len(late) == 1 else "Vertices ") + ", ".join(pool.name for pool in late)
            raise PplError(
                "deploy_failed",
                f"{names} did not get ready within {timeout:g} s.",
                detail=next(filter(None, (pool.last_output for pool in late)), "It printed nothing."),
                suggestion="Check that the set-up ends with run(process), or allow it longer with --timeout.",
            ) from None
        self.state = "running"

    async def stop(self, drain: float | None) -> None:
        self.state = "tearing_down"
        if drain is None:
            drain = max((pool.plan.timeout for pool in self._pools), default=5)
        if self._open_calls:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._drained.wait(), drain)
        for task in self._starting:
            task.cancel()
        await asyncio.gather(*(pool.stop() for pool in self._pools))
        await self._context.driver.close()

    def cut_drain_short(self) -> None:
        self._drained.set()

    def health(self) -> DeploymentHealth:
        vertices = [stage.health() for stage in self._wiring.stages]
        return DeploymentHealth(
            state=self.state, vertices=vertices, warnings=sorted(self._context.driver.warnings)
        )

    async def call(self, inputs: Row, trace: Trace | None = None) -> Row:
        """The reply of a graph that does not reply with a stream."""
        if not self._wiring.is_single_valued:
            (row,) = [row async for row in self.stream(inputs, trace)]
            return row
        self._open_calls += 1
        try:
            return await SingleCall(self._wiring, trace).run(inputs)
        finally:
            self._close_call()

    async def stream(self, inputs: Row, trace: Trace | None = None) -> AsyncGenerator[Row]:
        self._open_calls += 1
        try:
            async with contextlib.aclosing(StreamingCall(self._wiring, trace).run(inputs)) as rows:
                async for row in rows:
                    yield row
        finally:
            self._close_call()

    def _close_call(self) -> None:
        self._open_calls -= 1
        if not self._open_calls and self.state == "tearing_down":
            self._drained.set()

    async def _start_pool(self, pool: Pool) -> None:
        self._tell("step", f"Starting {pool.name}")
        await pool.start()
        self._tell("step", f"{pool.name} is ready")

    def _stage(self, vertex: VertexPlan) -> Stage:
        if vertex.worker:
            outputs = [self._shapes[text] for text in vertex.output_types]
            return Pool(vertex, self._config(vertex), outputs, self._context)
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
                config[key] = from_json(self._types[vertex.config_types[key]])(config[key])
            except ValueMismatch as mismatch:
                message = f"Vertex {vertex.name} cannot take the value of its parameter {key}."
                raise PplError("deploy_failed", message, detail=self.mask.shortened(str(mismatch))) from None
        return config

    def _print(self, vertex: str, lines: list[str]) -> None:
        self._log.write(vertex, lines)
        for line in lines if self.watchers else ():
            self._tell("log", f"{vertex}: {line}")

    def _tell(self, channel: Channel, text: str) -> None:
        for watcher in self.watchers:
            watcher(channel, text)
