"""Throwaway copies of production's volumes, for the runs of one replay or eval."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from ppl.build.node import NodeState
from ppl.runtime.plan import DeploymentPlan, VertexPlan
from ppl.services.rollouts.snapshots import Snapshots, explained
from ppl.store.snapshots import Tree


class VolumeCopies(contextlib.ExitStack):
    """Each volume is read once, so every run starts from the same content, whatever production writes."""

    def __init__(
        self, snapshots: Snapshots, node: NodeState, production: DeploymentPlan, vet: Callable[[str], None]
    ) -> None:
        """`vet` gets a volume's id once that has been read, and raises if no run may have it."""
        super().__init__()
        self._snapshots, self._node, self._vet = snapshots, node, vet
        # Only the running revision's, since another may hold a secret or others' data.
        self._ids = {mount.name: mount.volume_id for mount in production.mounts}
        self._trees: dict[str, Tree] = {}

    def given_to(self, vertices: list[VertexPlan], run: contextlib.ExitStack) -> list[VertexPlan]:
        """The vertices, with new copies that are removed when `run` closes."""
        names = {mount.name for vertex in vertices if vertex.worker for mount in vertex.worker.volumes}
        folders = {name: str(self._copy(name, run)) for name in names & self._ids.keys()}

        def with_copies(vertex: VertexPlan) -> VertexPlan:
            if not (worker := vertex.worker):
                return vertex
            mounts = [replace(mount, prepared=folders.get(mount.name, "")) for mount in worker.volumes]
            return replace(vertex, worker=replace(worker, volumes=mounts))

        return list(map(with_copies, vertices))

    def _copy(self, name: str, run: contextlib.ExitStack) -> Path:
        if name not in self._trees:
            self._trees[name] = self.enter_context(self._snapshots.content(self._ids[name], name))
            self._vet(self._ids[name])
        folder = run.enter_context(self._node.temporary())
        with explained(f"The volume {name} could not be copied"):
            self._trees[name].write_to(folder, is_durable=False)
        return folder
