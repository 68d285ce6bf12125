"""The deployments that this process runs, by id."""

import asyncio
from collections.abc import Mapping

from ppl.errors import PplError
from ppl.home import Home
from ppl.progress import Progress
from ppl.runtime import commands
from ppl.runtime.engine.deployment import Deployment
from ppl.runtime.policy import Policy
from ppl.runtime.reports import DeploymentHealth, Measures
from ppl.runtime.volumes import VolumeFolder

_SHUTDOWN_DRAIN = 3.0
# How long the replacing of a volume's content waits for open calls.
_PAUSE_PATIENCE = 60.0


class _Entry:
    """Runs a deployment from start to end in a task of its own, so that it outlasts whoever asked for it."""

    def __init__(
        self, deployment: Deployment, command: commands.Start, others: Mapping[str, "_Entry"]
    ) -> None:
        self.deployment = deployment
        self.replaces = command.replaces
        # The ids of those that it has paused.
        self._paused: list[str] = []
        self._others = others
        self._successors = [each.task for each in others.values() if deployment.id in each.replaces]
        self.is_settled = asyncio.Event()
        self.failure: PplError | None = None
        self._drain: asyncio.Future[float | None] = asyncio.get_running_loop().create_future()
        self._starting = asyncio.create_task(self._start(command.timeout))
        self.task: asyncio.Task[None] = asyncio.create_task(self._run())

    def end(self, drain: float | None) -> None:
        if not self._drain.done():
            self._starting.cancel()
            self._drain.set_result(drain)
        elif drain is not None:
            asyncio.get_running_loop().call_later(drain, self.deployment.cut_drain_short)

    def _living(self, ids: list[str]) -> list["_Entry"]:
        return [self._others[each] for each in ids if each in self._others]

    async def _start(self, timeout: float) -> None:
        # After a crash, an old revision may be revived while its successor starts. It must wait for that one
        # to end, or it would take the volumes.
        while self._successors:
            await asyncio.wait([self._successors.pop()])
        for old in self._living(self.replaces):
            for watcher in self.deployment.watchers:
                watcher("step", "Stopping the old revision, which has the volumes. Calls wait.")
            await old.is_settled.wait()
            self._paused.append(old.deployment.id)
            await old.deployment.pause.begin(timeout)
        await self.deployment.start()
        for old in self._living(self._paused):
            old.deployment.pause.hand_over(self.deployment)

    async def _run(self) -> None:
        drain: float | None = 0
        try:
            await self._starting
            self.is_settled.set()
            drain = await self._drain
        except asyncio.CancelledError:
            self.failure = PplError("deploy_failed", "The deployment was stopped before it was ready.")
        except PplError as error:
            self.failure = error
        finally:
            await self.deployment.stop(drain)
            self.deployment.pause.release()
            for old in self._living(self._paused):
                await old.deployment.pause.end()
            self.is_settled.set()


class Registry:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._entries: dict[str, _Entry] = {}
        self._is_closing = False
        self._pauses: set[asyncio.Task[None]] = set()

    async def start(self, command: commands.Start, progress: Progress) -> None:
        """Starts the deployment, or joins a start that is under way."""
        plan = command.plan
        while (entry := self._entries.get(plan.id)) and entry.deployment.state == "tearing_down":
            await asyncio.wait([entry.task])
        if self._is_closing:
            raise PplError("unavailable", "The gateway is stopping.")
        if not entry:
            deployment = Deployment(self._home, plan, command.shapes, command.timeout, command.policy)
            entry = self._entries[plan.id] = _Entry(deployment, command, self._entries)
            entry.task.add_done_callback(lambda _: self._entries.pop(plan.id))
        entry.deployment.watchers.add(progress)
        try:
            await entry.is_settled.wait()
        finally:
            entry.deployment.watchers.discard(progress)
        if entry.failure:
            raise entry.failure
        if entry.task.done():
            entry.task.result()

    async def stop(self, deployment_id: str, drain: float | None) -> None:
        if entry := self._entries.get(deployment_id):
            entry.end(drain)
            await asyncio.wait([entry.task])

    async def pause(self, deployment_id: str, volume_id: str) -> None:
        """It goes on by itself afterwards, so a server that dies meanwhile leaves nothing paused."""
        if not self.is_running(deployment_id):
            return
        pause = self.running(deployment_id).pause
        stopping = asyncio.create_task(pause.begin(_PAUSE_PATIENCE))

        async def go_on() -> None:
            await VolumeFolder(self._home, volume_id).wait_until_replaced()
            stopping.cancel()
            await pause.end()

        self._pauses.add(task := asyncio.create_task(go_on()))
        task.add_done_callback(self._pauses.discard)
        await stopping

    async def close(self) -> None:
        self._is_closing = True
        await asyncio.gather(*(self.stop(each, _SHUTDOWN_DRAIN) for each in self._entries))

    def ids(self) -> list[str]:
        return list(self._entries)

    def health(self) -> dict[str, DeploymentHealth]:
        return {name: entry.deployment.health() for name, entry in self._entries.items()}

    def measures(self) -> dict[str, Measures]:
        return {
            key: entry.deployment.measures() for key, entry in self._entries.items() if self.is_running(key)
        }

    def follow(self, policies: Mapping[str, Policy]) -> None:
        for deployment_id in policies.keys() & self._entries.keys():
            self._entries[deployment_id].deployment.follow(policies[deployment_id])

    def is_running(self, deployment_id: str) -> bool:
        entry = self._entries.get(deployment_id)
        return entry is not None and entry.deployment.state == "running"

    def running(self, deployment_id: str) -> Deployment:
        if self.is_running(deployment_id):
            return self._entries[deployment_id].deployment
        raise PplError("unavailable", "The deployment is not running.", suggestion="Try again in a moment.")
