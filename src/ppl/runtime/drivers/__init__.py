"""A driver starts, watches and stops workers. The engine knows nothing more of where they run.

Every method is called on the gateway's event loop, and must call back on it.
"""

from collections.abc import Collection, Sequence
from typing import Protocol

from ppl.home import Home
from ppl.progress import Progress
from ppl.runtime.plan import WorkerPlan
from ppl.runtime.policy import Quota
from ppl.worker.codec import Buffer
from ppl.worker.frames import Frame


class Listener(Protocol):
    def on_frames(self, frames: Sequence[Frame]) -> None:
        """The worker sent these. Their size is bounded, and nothing else about them has been checked."""

    def on_output(self, data: bytes) -> None:
        """The worker printed. A piece may end in the middle of a line or of a character."""

    def on_exit(self, cause: str) -> None:
        """Called once and last, when the worker and its descendants are gone: 'exited with status 3'."""


class Worker(Protocol):
    node_id: str
    pid: int

    @property
    def memory(self) -> int:
        """The bytes that the worker and its descendants use. Reading it may take a few milliseconds."""

    def send(self, kind: int, call: int, parts: Sequence[Buffer] = ()) -> None:
        """Queue a frame. It never blocks or raises: a worker that is gone shows as `on_exit`.

        A GROUP that takes long, or whose worker ends, is split: see `ppl.worker.groups`.
        """

    def stop(self) -> None:
        """End the worker in bounded time, whatever it is doing. May be called more than once."""


class Driver(Protocol):
    @property
    def warnings(self) -> Collection[str]:
        """What whoever deploys should know about the machines on which workers have started."""

    def set_quota(self, quota: Quota) -> None:
        """It holds for live workers too. One that passes it is ended, and its `on_exit` has both figures."""

    async def start(self, plan: WorkerPlan, setup: bytes, listener: Listener, progress: Progress) -> Worker:
        """Build what `plan` needs, start one worker, and send it SETUP with `setup` as the first part.

        The listener hears nothing before this returns. If it raises or is cancelled, no process is left.
        """

    async def close(self) -> None:
        """Called when the deployment has ended, after each of its workers has exited."""


def driver_for(home: Home, ray_address: str) -> Driver:
    """A driver for one deployment."""
    from ppl.build.node import NodeState
    from ppl.runtime.drivers.local import LocalDriver

    if ray_address:
        from ppl.runtime.drivers.ray.driver import RayDriver

        return RayDriver(home, ray_address)
    return LocalDriver(NodeState(home.node, home.blobs.joinpath), hidden=home.root)
