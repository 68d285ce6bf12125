"""The gateway's side: a driver for each deployment, and one client process for each cluster in use."""

import asyncio
import itertools
import socket
import subprocess
from collections.abc import Sequence
from typing import ClassVar

from ppl.build.drafts import is_production
from ppl.errors import PplError
from ppl.home import Home
from ppl.progress import Progress
from ppl.runtime.commands import read_framed
from ppl.runtime.drivers import Listener, Worker
from ppl.runtime.drivers.ray import messages, subprocesses
from ppl.runtime.plan import WorkerPlan
from ppl.runtime.policy import Quota
from ppl.runtime.priority import is_yielding
from ppl.worker.codec import Buffer

# A sound client writes every second, but first it has to load Ray and join.
_LONGEST_SILENCE = 45


class RayDriver:
    def __init__(self, home: Home, address: str) -> None:
        self.warnings: set[str] = set()
        self._home, self._address = home, address
        self._client: _Client | None = None
        self._quota = Quota()

    @property
    def terms(self) -> messages.Terms:
        return messages.Terms(self._quota, is_yielding(), is_production.is_set())

    def set_quota(self, quota: Quota) -> None:
        self._quota = quota
        if self._client:
            self._client.renew_terms()

    async def start(self, plan: WorkerPlan, setup: bytes, listener: Listener, progress: Progress) -> Worker:
        client = self._client = _Client.to(self._home, self._address)
        client.users.add(self)
        worker = _RemoteWorker(self, client, listener, progress)
        client.send(messages.Start(worker.number, plan, setup, self.terms))
        try:
            started = await worker.started
        except asyncio.CancelledError:
            worker.stop()
            await worker.gone.wait()
            raise
        self.warnings.update(started.warnings)
        asyncio.get_running_loop().call_soon(worker.release)
        return worker

    async def close(self) -> None:
        if self._client:
            await self._client.leave(self)


class _RemoteWorker:
    node_id = ""
    pid = 0
    memory = 0

    def __init__(self, driver: RayDriver, client: "_Client", listener: Listener, progress: Progress) -> None:
        self._driver, self._terms = driver, driver.terms
        self._client, self._listener, self._progress = client, listener, progress
        self.number = client.enrol(self)
        self.started: asyncio.Future[messages.Started] = asyncio.get_running_loop().create_future()
        self.gone = asyncio.Event()
        # What came before `start` returned, which the listener must not hear yet.
        self._held: list[messages.Event] | None = []

    def send(self, kind: int, call: int, parts: Sequence[Buffer] = ()) -> None:
        self._client.send(messages.ToWorker(self.number, kind, call, messages.views(parts)))

    def stop(self) -> None:
        self._client.send(messages.Stop(self.number))

    def renew_terms(self) -> None:
        if self._terms != (terms := self._driver.terms):
            self._terms = terms
            self._client.send(messages.Amend(self.number, terms))

    def release(self) -> None:
        held, self._held = self._held or [], None
        for event in held:
            self.hear(event)

    def hear(self, event: messages.Event) -> None:
        if self._held is not None:
            self._hear_early(event, self._held)
        elif isinstance(event, messages.FromWorker):
            self.pid = event.pid
            self._listener.on_frames(event.frames)
        elif isinstance(event, messages.Printed):
            self._listener.on_output(event.data)
        elif isinstance(event, messages.Measured):
            self.memory = event.memory
        elif isinstance(event, messages.Exited):
            self._listener.on_exit(event.cause)

    def _hear_early(self, event: messages.Event, held: list[messages.Event]) -> None:
        if self.started.done():
            held.append(event)
            return
        match event:
            case messages.Said(_, channel, text):
                self._progress(channel, text)
            case messages.Started():
                self.node_id = event.node_id
                self.started.set_result(event)
            case messages.Refused(_, envelope):
                self.started.set_exception(PplError.from_envelope(envelope))
            case messages.Exited(_, cause):
                self.started.set_exception(PplError("unavailable", f"It {cause}."))


class _Client:
    _open: ClassVar[dict[tuple[Home, str], "_Client"]] = {}

    @classmethod
    def to(cls, home: Home, address: str) -> "_Client":
        if (home, address) not in cls._open:
            cls._open[home, address] = cls(home, address)
        return cls._open[home, address]

    def __init__(self, home: Home, address: str) -> None:
        self.users: set[RayDriver] = set()
        self._key = (home, address)
        self._workers: dict[int, _RemoteWorker] = {}
        self._numbers = itertools.count(1)
        self._unsent: list[messages.Order] = []
        self._writer: asyncio.StreamWriter | None = None
        self._has_spoken = False
        command = [*subprocesses.command("client", address), str(home.blobs)]
        home.logs.mkdir(mode=0o700, parents=True, exist_ok=True)
        ours, theirs = socket.socketpair()
        with theirs, (home.logs / "ray.log").open("ab") as log:
            # Ray puts the working folder on the import path of every node.
            self._process = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                cwd="/",
                env=subprocesses.variables(home, address),
            )
        self._relaying = asyncio.create_task(self._run(ours))

    def enrol(self, worker: _RemoteWorker) -> int:
        number = next(self._numbers)
        self._workers[number] = worker
        return number

    def send(self, order: messages.Order) -> None:
        if order.worker not in self._workers:
            return
        if self._writer:
            messages.write(self._writer, [order])
        else:
            self._unsent.append(order)

    def renew_terms(self) -> None:
        for worker in self._workers.values():
            worker.renew_terms()

    async def leave(self, user: RayDriver) -> None:
        self.users.discard(user)
        if not self.users:
            self._end()
            await self._relaying

    def _end(self) -> None:
        if self._open.get(self._key) is self:
            del self._open[self._key]
        self._process.kill()

    async def _run(self, channel: socket.socket) -> None:
        reader, self._writer = await asyncio.open_connection(sock=channel, limit=messages.BUFFER)
        messages.write(self._writer, self._unsent)
        self._unsent.clear()
        watching = asyncio.create_task(self._watch())
        try:
            while True:
                events = messages.EVENTS.decode(await read_framed(reader))
                self._has_spoken = True
                for event in events:
                    self._deliver(event)
        except (EOFError, OSError):
            pass
        finally:
            watching.cancel()
            self._end()
            self._writer.transport.abort()
            for number in list(self._workers):
                self._deliver(messages.Exited(number, "was lost with the link to Ray (see logs/ray.log)"))
            await asyncio.to_thread(self._process.wait)

    async def _watch(self) -> None:
        # Counted in ticks, so that a pause of the gateway itself is not blamed on the client.
        silence = 0
        while silence < _LONGEST_SILENCE:
            await asyncio.sleep(1)
            # This process may have begun to yield.
            self.renew_terms()
            silence, self._has_spoken = 0 if self._has_spoken else silence + 1, False
        self._end()

    def _deliver(self, event: messages.Event) -> None:
        if isinstance(event, messages.Broken):
            self._end()
            for number in list(self._workers):
                self._deliver(messages.Refused(number, event.envelope))
        elif worker := self._workers.get(event.worker):
            if isinstance(event, messages.Exited | messages.Refused):
                del self._workers[event.worker]
                worker.gone.set()
            worker.hear(event)
