"""What nothing needs is removed from the disk, and what a deployment or a rollback needs is not."""

import os
import time
from pathlib import Path

from ppl.services.collection import KEPT_DEPLOYMENTS
from ppl.services.records.views import DAY
from soak.rig import Rig, ask, rigged
from soak.run import Run

_VERSIONS = KEPT_DEPLOYMENTS + 3
_CODE = "import marker\n\ndef process(value):\n    return marker.VERSION"


def soak(run: Run) -> None:
    with rigged(run, PPL_MAX_PACKAGE_CACHE_BYTES="0", PPL_PACKAGE_CACHE="") as rig:
        needed = set()
        for number in range(_VERSIONS):
            version = rig.publish(rig.write_component("kept", _CODE, f"1.{number}"))
            url = rig.apply("served", version["id"], deploy=True)["url"]
            needed.add(version["digest"])
        needed.add(rig.upload(rig.workspace.write("kept.bin", b"kept"), "kept")["digest"])
        rig.publish(rig.write_component("dropped", _CODE, "2.0"))
        rig.upload(rig.workspace.write("dropped.bin", b"dropped"), "dropped")
        rig.agent.upload("file upload", rig.workspace.write("unclaimed.bin", b"unclaimed"))
        rig.agent.call("component delete", component="dropped", yes=True)
        rig.agent.call("file delete", file="dropped", yes=True)
        before = _counts(rig)
        rig.person.call("trash empty", yes=True)

        # A server collects when it starts, and every hour.
        rig.stop()
        for path in rig.home.node.glob("*/*"):
            _age(path)
        rig.start()
        built = KEPT_DEPLOYMENTS + 1
        wanted = {"blobs": len(needed), "uploads": 0, "environments": built, "sources": built, "packages": 0}
        run.settles(lambda: "" if _counts(rig) == wanted else f"{_counts(rig)} are left, not {wanted}", 30)
        run.say(", ".join(f"{name} {before[name]} -> {count}" for name, count in _counts(rig).items()))

        run.expect({path.name for path in rig.home.blobs.iterdir()} == needed, "a needed blob is gone")
        for number in reversed(range(_VERSIONS - run.size(short=2, full=_VERSIONS), _VERSIONS - 1)):
            rig.agent.call("backend rollback", backend="served")
            run.expect(ask(url, "x") == (200, f"1.{number}"), f"the rollback to 1.{number} answers wrongly")


def _age(path: Path) -> None:
    long_ago = time.time() - 30 * DAY
    os.utime(path, (long_ago, long_ago))


def _counts(rig: Rig) -> dict[str, int]:
    node = rig.home.node
    folders = (rig.home.blobs, rig.home.uploads, node / "environments", node / "sources")
    counts = {folder.name: len(os.listdir(folder)) for folder in folders}
    return counts | {"packages": sum("marker.py" in names for _, _, names in os.walk(node / "packages"))}
