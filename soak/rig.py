"""The tests' workspace, with the Python client in place of a process for each command."""

import contextlib
import hashlib
import http.client
import json
import sqlite3
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from ppl.client import Client
from ppl.home import Home
from ppl.runtime.control import Gateway
from soak import processes
from soak.run import Run

# Imported by name because they have no annotations.
harness: Any = import_module("tests.harness")
wheels: Any = import_module("tests.wheels")

_SUFFIX = {"suffix": {"type": "String", "default": ""}}


class Rig:
    def __init__(self, run: Run, workspace: Any) -> None:
        self.run, self.workspace = run, workspace
        self.home = Home(workspace.home)
        self.agent = self._client(workspace.agent())
        self.person = self._client(workspace.person)

    def log_in_again(self) -> None:
        """Reopen the person's commit window."""
        self.workspace.login()
        self.person = self._client(self.workspace.person)

    @property
    def server_pid(self) -> int:
        return int(self.workspace.record["pid"])

    @property
    def gateway_pids(self) -> list[int]:
        return [process.pid for process in Gateway(self.home).processes()]

    def start(self) -> None:
        self.workspace.person("server start")

    def stop(self) -> None:
        self.workspace.person("server stop --yes")

    def write_component(
        self, name: str, code: str = "value + config.suffix", wheel: str = "", **worker: Any
    ) -> Path:
        """With `wheel`, it depends on that version of a package `marker`, so it has its own environment."""
        folder: Path = self.workspace.write_component(name, code, config_schema=_SUFFIX, **worker)
        for earlier in folder.glob("*.whl"):
            earlier.unlink()
        line = f"./{wheels.write_wheel(folder, 'marker', wheel).name}" if wheel else ""
        (folder / "src/requirements.txt").write_text(line)
        return folder

    def publish(self, folder: Path) -> Any:
        return self.agent.call("component publish", package=self.agent.upload("component publish", folder))

    def upload(self, path: Path, name: str) -> Any:
        upload = self.agent.upload("file upload", path)
        return self.agent.call("file upload", upload=upload, name=name, type="binary", readme="Noise")

    def apply(
        self, backend: str, *components: str, suffix: str = "", replicas: Sequence[Any] = (), **request: Any
    ) -> Any:
        """Make `backend` a chain of vertices v0, v1 and so on, which all get `suffix`."""
        vertices = {
            f"v{number}": {"component": component, "parameters": {"suffix": suffix}}
            for number, component in enumerate(components)
        }
        for vertex, own in zip(vertices.values(), replicas, strict=False):
            vertex["replicas"] = own
        edges = [f"{a} -> {b}" for a, b in zip(["input", *vertices], [*vertices, "output"], strict=True)]
        content = json.dumps({"name": backend, "vertices": vertices, "edges": edges}).encode()
        return self.agent.call("backend apply", content=content, **request)

    def rows(self, noun: str, **request: Any) -> list[Any]:
        rows: list[Any] = []
        while page := self.agent.call(f"{noun} list", limit=500, offset=len(rows), **request)["items"]:
            rows += page
        return rows

    def unfinished(self) -> str:
        """Names the deployments that are still starting or stopping."""
        rows = self.rows("deployment", status="deploying") + self.rows("deployment", status="tearing_down")
        return f"deployments are unfinished: {rows}" if rows else ""

    def check_store(self) -> None:
        with contextlib.closing(sqlite3.connect(self.home.database)) as db:
            faults = [*db.execute("PRAGMA integrity_check"), *db.execute("PRAGMA foreign_key_check")]
        self.run.expect(faults == [("ok",)], f"the database is damaged: {faults}")
        for blob in self.home.blobs.iterdir():
            self.run.expect(digest_of(blob) == blob.name, f"the blob {blob.name} is damaged")

    def _client(self, actor: Any) -> Client:
        client = Client(token=actor.token, home=self.home.root)
        client.starts_server = False
        return client


@contextlib.contextmanager
def rigged(run: Run, root: Path | None = None, user: str = "admin", **variables: str) -> Iterator[Rig]:
    """A running server. At the end it must stop cleanly, with a sound store and no bug in its log."""
    with harness.Workspace(root or run.folder, **variables) as workspace:
        workspace.login("--user", user)
        rig = Rig(run, workspace)
        try:
            yield rig
            rig.stop()
            run.settles(lambda: processes.strays(set()), 10)
            rig.check_store()
        finally:
            _report_bugs(run, rig.home)


def _report_bugs(run: Run, home: Home) -> None:
    """An exception of any other class than PplError is one that nobody expected."""
    tracebacks = set()
    for log in home.logs.glob("server.log*"):
        for line in log.read_text(errors="replace").splitlines():
            with contextlib.suppress(ValueError, KeyError, TypeError):
                text = json.loads(line)["traceback"]
                if "PplError" not in text.rpartition("\n")[2] and "[Errno 28]" not in text:
                    tracebacks.add(text)
    for text in tracebacks:
        run.violation(f"the server logged a bug: {text[-1500:]}")


def ask(url: str, value: str) -> tuple[int, Any]:
    """The status and body of a call. The status is 0 if no answer came."""
    try:
        status, body = harness.post(url, value)
    except (OSError, http.client.HTTPException) as error:
        return 0, repr(error)
    return status, body


def digest_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
