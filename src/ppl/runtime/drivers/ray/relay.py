"""One worker as the client sees it: an actor that Ray places, and the messages to and from it."""

import asyncio
import math
import os
from pathlib import Path
from typing import Any

from msgspec import msgpack
from ray.exceptions import RayError

import ray
from ppl import __version__
from ppl.errors import PplError
from ppl.formats.model import Resources
from ppl.runtime.capacity import describe
from ppl.runtime.drivers.ray import actor, messages, subprocesses

_CHUNK = 8 * 2**20
_PLACEMENT_SECONDS = 30
_STOP_SECONDS = 5
# Ray counts in ten-thousandths.
_LEAST_SHARE = 0.0001

ray.cloudpickle.register_pickle_by_value(actor)  # type: ignore[no-untyped-call]
_ACTOR: Any = ray.remote(actor.Supervisor)


class Relay:
    """One call of each kind is open at a time. That keeps the order, and batches messages under load."""

    _placed = 0

    def __init__(self, start: messages.Start, blobs: Path, gateway: asyncio.StreamWriter) -> None:
        self._number, self._plan = start.worker, start.plan
        self._blobs, self._gateway = blobs, gateway
        self._orders: list[messages.Order] = [start]
        self._has_orders = asyncio.Event()
        self._has_orders.set()
        self._is_stopping = asyncio.Event()
        self._has_started = False
        self._actor: Any = None
        self._node = "its node"

    def forward(self, order: messages.Order) -> None:
        self._orders.append(order)
        self._has_orders.set()
        if isinstance(order, messages.Stop):
            self._is_stopping.set()

    async def run(self) -> None:
        """Whatever happens, the gateway hears of the worker's end, once."""
        placed = asyncio.create_task(self._place())
        tasks = [
            asyncio.create_task(each) for each in (self._receive(placed), self._send(placed), self._cut_off())
        ]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        last: messages.Event
        try:
            last = next(task for task in tasks if task in done).result()
        except PplError as error:
            last = messages.Refused(self._number, error.envelope())
        except RayError as error:
            print(f"An actor on {self._node} was lost: {error}", flush=True)
            last = messages.Exited(self._number, f"was lost on {self._node} ({type(error).__name__})")
        for task in (placed, *tasks):
            task.cancel()
        await asyncio.gather(placed, *tasks, return_exceptions=True)
        messages.write(self._gateway, [last])
        if self._actor:
            await asyncio.to_thread(ray.kill, self._actor)

    async def _place(self) -> None:
        need = self._plan.resources
        options = await asyncio.to_thread(_options, need)
        try:
            self._actor = _ACTOR.options(**options).remote()
        except ValueError as error:
            raise PplError("invalid", "Ray does not take its resources.", detail=str(error)) from None
        opened = asyncio.ensure_future(self._actor.open.remote(__version__))
        try:
            address, fault = await (opened if need == Resources() else self._unless_stuck(opened))
        finally:
            opened.cancel()
        Relay._placed += 1
        self._node = f"node {address}"
        if fault:
            raise PplError(
                "unavailable",
                f"Node {address} {fault}.",
                detail=f"Install ppl {__version__} with its `ray` extra where Ray runs there.",
                suggestion=subprocesses.MANUAL,
            )

    async def _unless_stuck(self, opened: asyncio.Future[tuple[str, str]]) -> tuple[str, str]:
        """Ray waits for ever for resources. While other actors still start, the nodes may only be slow."""
        placed = None
        while placed != Relay._placed:
            placed = Relay._placed
            if (await asyncio.wait([opened], timeout=_PLACEMENT_SECONDS))[0]:
                return opened.result()
        raise PplError(
            "unavailable",
            f"No node has had {describe(self._plan.resources)} free for {_PLACEMENT_SECONDS} s.",
            detail="A deployment keeps its resources until the one that replaces it is ready.",
        )

    async def _send(self, placed: asyncio.Task[None]) -> messages.Event:
        await placed
        while True:
            await self._has_orders.wait()
            self._has_orders.clear()
            obeyed = self._actor.obey.remote(msgpack.encode(self._orders))
            self._orders.clear()
            await obeyed

    async def _receive(self, placed: asyncio.Task[None]) -> messages.Event:
        await placed
        while not (last := await self._pass_on(await self._actor.take.remote())):
            await self._gateway.drain()
        return last

    async def _pass_on(self, batch: bytes) -> messages.Event | None:
        """Gives the worker's last event, if it is among these."""
        relayed: list[messages.Event] = []
        last = None
        for event in messages.EVENTS.decode(batch):
            if isinstance(event, messages.Wanted):
                await self._actor.supply.remote(await asyncio.to_thread(self._chunk, event))
            elif isinstance(event, messages.Exited | messages.Refused):
                last = event
            else:
                self._has_started |= isinstance(event, messages.Started)
                relayed.append(event)
        messages.write(self._gateway, relayed)
        return last

    async def _cut_off(self) -> messages.Event:
        await self._is_stopping.wait()
        if self._has_started:
            await asyncio.sleep(_STOP_SECONDS)
        return messages.Exited(self._number, "was stopped")

    def _chunk(self, wanted: messages.Wanted) -> bytes:
        """Empty at the end. A node gets only what its worker's plan names."""
        if wanted.digest not in {
            self._plan.digest,
            *(file.digest for file in self._plan.files.values() if file),
        }:
            return b""
        try:
            with (self._blobs / wanted.digest).open("rb") as blob:
                blob.seek(wanted.offset)
                return blob.read(_CHUNK)
        except OSError as error:
            raise PplError(
                "unavailable", "The server cannot read a package or file.", detail=str(error)
            ) from None


def _options(need: Resources) -> dict[str, Any]:
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    idle = [node["NodeID"] for node in nodes if node["Alive"] and not node["Resources"].get("CPU")]
    limits = {name: value for name, value in os.environ.items() if name.startswith("PPL_MAX_")}
    return {
        "num_cpus": need.cpu and max(need.cpu, _LEAST_SHARE),
        # A worker can share one GPU, but not parts of several.
        "num_gpus": math.ceil(need.gpu) if need.gpu > 1 else need.gpu and max(need.gpu, _LEAST_SHARE),
        # Ray places an actor that asks for nothing at random, whatever the strategy.
        "memory": need.memory or 1,
        "scheduling_strategy": "SPREAD",
        "label_selector": {"ray.io/node-id": f"!in({','.join(idle)})"} if idle else None,
        "max_concurrency": 3,
        "enable_task_events": False,
        # Ray would kill the keeper with its actor, before it had ended the worker's descendants.
        "runtime_env": {"env_vars": limits | {"RAY_kill_child_processes_on_worker_exit": "0"}},
    }
