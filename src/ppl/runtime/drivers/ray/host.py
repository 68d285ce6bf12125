"""Inside an actor: the local driver runs one worker, from a state folder that belongs to the node."""

import asyncio
import contextlib
import hashlib
import os
import queue
import threading
from collections.abc import Sequence
from pathlib import Path

import uvloop
from msgspec import msgpack

from ppl import limits, sandbox
from ppl.build.node import NodeState
from ppl.errors import PplError
from ppl.home import Home
from ppl.progress import Channel
from ppl.runtime import eviction
from ppl.runtime.drivers import Worker
from ppl.runtime.drivers.local import LocalDriver
from ppl.runtime.drivers.ray import messages
from ppl.runtime.plan import WorkerPlan
from ppl.runtime.priority import yield_cpu
from ppl.worker.frames import Frame

_MEASURING_SECONDS = 1
_TENDING_SECONDS = 3600
_UNUSED_SECONDS = 7 * 24 * 3600
_OUTBOX_BYTES = 16 * limits.MB
# So that many small events fill the outbox too.
_EVENT_BYTES = 256


class Outbox:
    """Events that wait for the client. When it is full the worker is no longer read, which holds it back."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._events: list[messages.Event] = []
        self._size = 0

    def put(self, event: messages.Event, size: int = 0) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._size < _OUTBOX_BYTES)
            self._events.append(event)
            self._size += size + _EVENT_BYTES
            self._changed.notify_all()

    def take(self) -> bytes:
        with self._changed:
            self._changed.wait_for(lambda: self._events)
            events, self._events, self._size = self._events, [], 0
            self._changed.notify_all()
        return msgpack.encode(events)


class Host:
    """Ray calls it on threads of its own. The worker is watched on an event loop in another."""

    def __init__(self, node_id: str, address: str) -> None:
        self.outbox = Outbox()
        self.chunks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._node_id, self._address = node_id, address
        self._home = Home.from_environment()
        self._node = NodeState(self._home.ray_node, self._fetch)
        self._driver = LocalDriver(self._node, self._home.root, node_id)
        self._downloads = contextlib.ExitStack()
        self._number = 0
        self._worker: Worker | None = None
        self._loop = uvloop.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def obey(self, orders: bytes) -> None:
        self._loop.call_soon_threadsafe(self._obey, messages.ORDERS.decode(orders))

    def on_frames(self, frames: Sequence[Frame]) -> None:
        if frames and self._worker:
            viewed = [(kind, call, messages.views(parts)) for kind, call, parts in frames]
            size = sum(len(part) for _, _, parts in frames for part in parts)
            self.outbox.put(messages.FromWorker(self._number, self._worker.pid, viewed), size)

    def on_output(self, data: bytes) -> None:
        self.outbox.put(messages.Printed(self._number, data), len(data))

    def on_exit(self, cause: str) -> None:
        self._ending = self._loop.create_task(self._end(messages.Exited(self._number, cause)))

    def _obey(self, orders: list[messages.Order]) -> None:
        for order in orders:
            match order:
                case messages.Start(number, plan, setup, terms):
                    self._number = number
                    self._accept(terms)
                    self._running = self._loop.create_task(self._run(plan, setup))
                case messages.Amend(_, terms):
                    self._accept(terms)
                case messages.ToWorker(_, kind, call, parts) if self._worker:
                    self._worker.send(kind, call, parts)
                case messages.Stop() if self._worker:
                    self._worker.stop()

    def _accept(self, terms: messages.Terms) -> None:
        self._driver.set_quota(terms.quota)
        if terms.yields:
            yield_cpu()
        if terms.is_protected:
            eviction.protect(self._home)

    async def _end(self, last: messages.Event) -> None:
        await self._driver.close()
        self.outbox.put(last)

    async def _run(self, plan: WorkerPlan, setup: bytes) -> None:
        if not plan.resources.gpu:
            # Ray narrows this only for an actor that was assigned some.
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        try:
            with self._downloads:
                self._worker = await self._driver.start(plan, setup, self, self._say)
        except Exception as error:
            cause = error if isinstance(error, PplError) else PplError("unavailable", repr(error))
            refusal = PplError(cause.code, f"On node {self._address}: {cause.message}", detail=cause.detail)
            await self._end(messages.Refused(self._number, refusal.envelope()))
            return
        warnings = sandbox.warnings(f"node {self._address}")
        self.outbox.put(messages.Started(self._number, self._node_id, warnings))
        self._measuring = self._loop.create_task(self._report_memory(self._worker))
        while True:
            with contextlib.suppress(OSError, PplError):
                await asyncio.to_thread(self._tend, plan)
            await asyncio.sleep(_TENDING_SECONDS)

    async def _report_memory(self, worker: Worker) -> None:
        reported = 0
        while True:
            if abs((memory := worker.memory) - reported) >= limits.MB:
                self.outbox.put(messages.Measured(self._number, reported := memory))
            await asyncio.sleep(_MEASURING_SECONDS)

    def _tend(self, plan: WorkerPlan) -> None:
        """No actor knows what the others use, so each marks its own and removes what nobody marks."""
        node = self._node
        node.source(plan.digest)
        node.environment(plan.digest, plan.lock)
        if not plan.throwaway:
            node.cache(plan.cache)
        for file in filter(None, plan.files.values()):
            node.file(file.digest, file.name, file.is_folder)
        node.collect((), (), (), _UNUSED_SECONDS)

    def _say(self, channel: Channel, text: str) -> None:
        self.outbox.put(messages.Said(self._number, channel, text), len(text))

    def _fetch(self, digest: str) -> Path:
        path, content = self._downloads.enter_context(self._node.temporary()) / "blob", hashlib.sha256()
        with path.open("wb") as blob:
            while True:
                self.outbox.put(messages.Wanted(self._number, digest, blob.tell()))
                if not (chunk := self.chunks.get()):
                    break
                content.update(chunk)
                blob.write(chunk)
        if content.hexdigest() != digest:
            raise PplError("unavailable", f"What arrived as {digest} does not have that hash.")
        return path
