"""The changes that kills interrupt. Each remembers what was acknowledged, and checks it afterwards."""

import hashlib
import shutil
from abc import ABC, abstractmethod
from typing import Any

from ppl.limits import MB
from soak.rig import Rig, ask, digest_of

_ALL = 100_000
# Its child leaves the process group, which makes it the likeliest orphan.
_PARENT = """
import subprocess
subprocess.Popen(["sleep", "3600"], start_new_session=True)

def process(value):
    return value + config.suffix
"""
# The marker comes from the environment, so a right answer shows that the environment is whole.
_MARKED = """
import marker

def process(value):
    return value + "/" + marker.VERSION
"""


class Workload(ABC):
    def __init__(self, rig: Rig) -> None:
        self.rig, self.expect = rig, rig.run.expect
        self.name = type(self).__name__.lower()
        self.dice = rig.run.dice(self.name)
        self.attempts = self.acknowledged = 0
        self.is_under_way = False

    def step(self) -> None:
        self.attempts += 1
        self.is_under_way = True
        try:
            self.change(self.attempts)
        finally:
            self.is_under_way = False
        self.acknowledged += 1

    @abstractmethod
    def change(self, number: int) -> None: ...

    @abstractmethod
    def check(self, *, everything: bool) -> None:
        """Content that was read back once is read again only with `everything`."""


class Publishes(Workload):
    def __init__(self, rig: Rig) -> None:
        super().__init__(rig)
        self._digests: dict[str, str] = {}
        self._pulled: set[str] = set()

    def change(self, number: int) -> None:
        wheel = f"1.{number}" if self.dice.random() < 0.3 else ""
        version = self.rig.publish(self.rig.write_component("piece", f"value + '{number}'", wheel))
        self._digests[version["id"]] = version["digest"]

    def check(self, *, everything: bool) -> None:
        versions = self.rig.agent.call("component versions", component="piece", limit=_ALL)
        numbers = [version["number"] for version in versions]
        self.expect(numbers == list(range(1, len(numbers) + 1)), f"versions have gaps: {numbers}")
        self.expect(len(numbers) <= self.attempts, "there are more versions than publishes")
        stored = {version["id"] for version in versions}
        self.expect(self._digests.keys() <= stored, f"versions are lost: {self._digests.keys() - stored}")
        for version in stored if everything else stored - self._pulled:
            folder = self.rig.run.folder / "pulled"
            # The client checks what arrives against the record's digest.
            record = self.rig.agent.download("component pull", folder, component="piece", version=version)
            is_same = record["digest"] == self._digests.get(version, record["digest"])
            self.expect(is_same and (folder / "src/main.py").exists(), f"{version} has other content")
            shutil.rmtree(folder)
        self._pulled = stored


class Uploads(Workload):
    def __init__(self, rig: Rig) -> None:
        super().__init__(rig)
        self._sent: dict[str, str] = {}
        self._promised: set[str] = set()
        self._downloaded: set[str] = set()

    def change(self, number: int) -> None:
        name, content = f"file{number}", self.dice.randbytes(int((8 * MB) ** self.dice.random()))
        self._sent[name] = hashlib.sha256(content).hexdigest()
        self.rig.upload(self.rig.workspace.write("upload.bin", content), name)
        self._promised.add(name)

    def check(self, *, everything: bool) -> None:
        stored = {row["name"] for row in self.rig.rows("file")}
        self.expect(self._promised <= stored, f"files are lost: {self._promised - stored}")
        path = self.rig.run.folder / "downloaded"
        for name in stored if everything else stored - self._downloaded:
            self.rig.agent.download("file download", path, replace=True, file=name)
            self.expect(digest_of(path) == self._sent[name], f"{name} has other content")
        self._downloaded = stored


class Edits(Workload):
    """An edit that got no answer is sent again under its idempotency key, so each must land exactly once."""

    def change(self, number: int) -> None:
        self.attempts = number = self.acknowledged + 1
        key = f"edit-{number}"
        edit = self.rig.apply("edited", "echo", "echo", suffix=str(number), idempotency_key=key)
        self.expect(edit["revision"] == number, f"edit {number} became revision {edit['revision']}")

    def check(self, *, everything: bool) -> None:
        backend = self.rig.agent.call("backend get", backend="edited")
        revision = backend["revision"]
        self.expect(self.acknowledged <= revision <= self.attempts, f"edit {self.acknowledged} is lost")
        suffixes = [vertex["parameters"]["suffix"] for vertex in backend["vertices"]]
        self.expect(suffixes == [str(revision)] * 2, f"revision {revision} is half made: {suffixes}")
        most = _ALL if everything else 100
        log = self.rig.agent.call("backend operations", backend="edited", limit=most)
        numbers = [entry["number"] for entry in log]
        self.expect(numbers == list(range(1, revision + 1))[-most:], f"the log has gaps: {numbers}")


class Deploys(Workload):
    def __init__(self, rig: Rig) -> None:
        super().__init__(rig)
        rig.publish(rig.write_component("parent", _PARENT))
        self.url = ""
        self._revision = 0

    def change(self, number: int) -> None:
        deployed = self.rig.apply("rolling", "parent", suffix=f"/{number}", deploy=True)
        self.url = self.url or deployed["url"]
        self.expect(deployed["url"] == self.url, "the URL changed")
        self._revision = deployed["revision"]

    def check(self, *, everything: bool) -> None:
        running = _the_running_one(self.rig, "rolling")
        self.expect(running["revision"] >= self._revision, f"the deploy of {self._revision} is lost")
        graph = self.rig.agent.call("backend get", backend="rolling", revision=running["revision"])
        _expect_answer(self.rig, self.url, graph["vertices"][0]["parameters"]["suffix"])


class Approvals(Workload):
    """Each proposal promotes a version and deploys it to a protected runtime."""

    def __init__(self, rig: Rig) -> None:
        super().__init__(rig)
        rig.person.call("runtime create", name="production", protected=True, allow_unconfined=True, yes=True)
        self.url = ""
        self._markers: dict[str, str] = {}
        self._versions: dict[str, str] = {}
        self._approved: set[str] = set()
        self._waiting = ""

    def step(self) -> None:
        # One whose approval was cut short is approved again, as a person would.
        if not self._waiting or self._status(self._waiting) != "pending":
            self._waiting = self._propose()
        super().step()
        # Filed ahead, or most kills would come before the approval had begun.
        self._waiting = self._propose()

    def change(self, number: int) -> None:
        self.rig.person.call("proposal approve", proposal=self._waiting, yes=True)
        self._approved.add(self._waiting)
        self._waiting = ""
        self.url = self.url or self.rig.person.call("backend forward", backend="gated")["url"]

    def check(self, *, everything: bool) -> None:
        statuses = {row["id"]: row["status"] for row in self.rig.rows("proposal")}
        versions = self.rig.agent.call("component versions", component="marked", limit=_ALL)
        released = {version["id"] for version in versions if version["status"] == "released"}
        ran = [key for key in self._versions if statuses.get(key) in ("approved", "failed")]
        approved = [key for key in ran if statuses[key] == "approved"]
        self.expect(self._versions.keys() <= statuses.keys(), "a proposal is lost")
        self.expect(self._approved <= set(approved), "an approval is lost")
        self.expect("running" not in statuses.values(), "a proposal is stuck at running")
        self.expect(released == {self._versions[key] for key in approved}, "releases and approvals disagree")
        deployments = self.rig.rows("deployment", backend="gated")
        self.expect(len(deployments) == len(ran), f"{len(ran)} approvals made {len(deployments)} deployments")
        _the_running_one(self.rig, "gated")
        _expect_answer(self.rig, self.url, f"/{self._markers[approved[-1]]}")

    def _status(self, proposal: str) -> str:
        return str(self.rig.agent.call("proposal get", proposal=proposal)["status"])

    def _propose(self) -> str:
        marker = f"2.{len(self._versions)}"
        version = self.rig.publish(self.rig.write_component("marked", _MARKED, marker))["id"]
        self.rig.apply("gated", version)
        request = {"backend": "gated", "runtime": "production"}
        filed = self.rig.agent.call(
            "proposal create", reason="Soak", operation="backend deploy", request=request
        )
        self._versions[filed["id"]], self._markers[filed["id"]] = version, marker
        return str(filed["id"])


def _the_running_one(rig: Rig, backend: str) -> Any:
    running = rig.rows("deployment", backend=backend, status="running")
    rig.run.expect(len(running) == 1, f"{backend} has {len(running)} running deployments")
    return running[0]


def _expect_answer(rig: Rig, url: str, suffix: str) -> None:
    def fault() -> str:
        answer = ask(url, "x")
        return "" if answer == (200, f"x{suffix}") else f"a URL answers {answer} in place of x{suffix}"

    rig.run.settles(fault)
