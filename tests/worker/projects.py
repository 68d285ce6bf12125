"""Reads a project's hints as a build does, and serves it on a real gateway."""

import sysconfig
import textwrap

from ppl.build.environment import site_packages
from ppl.build.hints import read_hints
from ppl.build.node import NodeState
from ppl.runtime.plan import VertexPlan, WorkerPlan
from runtime.rig import Rig, store


class Projects:
    def __init__(self, home):
        self.rig = Rig(home)
        self._node = NodeState(home.node, home.blobs.joinpath)
        environment = self._node.environment(self._store(""), "")
        (site_packages(environment) / "tests.pth").write_text(sysconfig.get_path("purelib"))

    def read(self, files, entry="app.py:f", lock="", **options):
        """`files` maps paths to their text, or is the text of app.py."""
        digest = self._store(files)
        source, environment = self._node.source(digest), self._node.environment(digest, lock)
        return read_hints(source, environment, entry, self._node, **options)

    def serve(self, files, entry="app.py:f", config=None, lock="", port="input", **options):
        """`config` maps keys to their JSON values. Other options go to the worker's plan."""
        interface = self.read(files, entry, lock, takes_batches="batch" in options)
        parameters = interface.parameters
        worker = WorkerPlan(
            digest=self._store(files),
            lock=lock,
            cache="tests",
            entry=entry,
            streaming=interface.streaming,
            validates=interface.validates,
            hints_digest=interface.hints_digest,
            input_notes=interface.input_notes,
            output_notes=interface.output_notes,
            **options,
        )
        vertex = VertexPlan(
            name="v",
            worker=worker,
            sources=[port],
            input_types=interface.input_types,
            output_types=interface.output_types,
            config={name: each.default for name, each in parameters.items() if not each.required}
            | (config or {}),
            config_types={name: each.type for name, each in parameters.items()},
        )
        deployed = self.rig.deploy(vertex)
        deployed.interface = interface
        return deployed

    def _store(self, files):
        files = {"app.py": files} if isinstance(files, str) else files
        return store(
            self.rig.home, {path: textwrap.dedent(text).lstrip("\n") for path, text in files.items()}
        )
