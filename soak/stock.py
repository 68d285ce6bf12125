"""Real records for fuzzed requests to name. Without them nearly every request would end at `not_found`."""

import json
from typing import Any

from soak.rig import Rig, harness

_KEPT_AS_GENERATED = 0.15
_PROPOSABLE = ["component promote", "backend deploy", "backend undeploy", "component delete", "team create"]


class Stock:
    def __init__(self, rig: Rig) -> None:
        self.rig, self._dice = rig, rig.run.dice("stock")

        def create(noun: str, **request: Any) -> str:
            return str(rig.person.call(f"{noun} create", yes=True, **request)["id"])

        self._component = rig.write_component("echo")
        self._application = rig.workspace.write("site/index.html", "<p>").parent
        rig.workspace.write("site/application.json", json.dumps({"name": "site", "needs": {}}))
        self._file = rig.workspace.write("notes.txt", "notes")
        version = rig.publish(self._component)
        deployed = rig.apply("served", "echo", deploy=True)
        drafted = rig.apply("drafted", "echo", "echo")
        components = [version["component_id"]]
        backends = [deployed["id"], drafted["id"]]
        files = [rig.upload(self._file, "notes")["id"]]
        runtimes = ["local", create("runtime", name="production", protected=True, allow_unconfined=True)]
        team = create("team", name="other")
        promotion: dict[str, Any] = {"operation": "component promote", "request": {"component": "echo"}}
        self._values: dict[str, list[Any]] = {
            "component": [*components, "builtin:pick", "builtin:constant"],
            "version": [version["id"], "", "newest"],
            "backend": backends,
            "deployment": [deployed["deployment_id"], ""],
            "vertex": ["v0", "v1"],
            "source": ["input", "v0", "v1.0"],
            "target": ["output", "v0", "v1", team],
            "key": ["suffix"],
            "file": files,
            "type": ["binary", "Image"],
            "runtime": runtimes,
            "from": ["", *runtimes],
            "team": [""],
            "overwrite": [""],
            "if_revision": [None],
            "revision": [None, 1],
            "yes": [True],
            "dry_run": [False],
            "secret": [create("secret", name="key", value="hush-hush", allow_unconfined=True)],
            "user": [create("user", name="colleague", password=harness.PASSWORD)],
            "token": [rig.person.call("token create", profile="backend", yes=True)["id"]],
            "application": [create("application", name="site")],
            "proposal": [rig.agent.call("proposal create", reason="Soak", **promotion)["id"]],
            "operation": _PROPOSABLE,
            "request": [promotion["request"], {"backend": "served", "runtime": "production"}, {"name": "x"}],
            "item": components + backends + files,
        }

    def mixed_into(self, path: str, body: Any) -> Any:
        """`body`, with a real value in most of the fields that have one."""
        if not isinstance(body, dict):
            return body
        return {key: self._value(path, key, generated) for key, generated in body.items()}

    def _value(self, path: str, key: str, generated: Any) -> Any:
        if self._dice.random() < _KEPT_AS_GENERATED or isinstance(generated, list):
            return generated
        if key in ("package", "upload"):
            _, _, noun, verb = path.split("/")[:4]
            content = {"component": self._component, "application": self._application}.get(noun, self._file)
            if key == "package" or noun in ("file", "backend"):
                return self.rig.agent.upload(f"{noun} {verb}", content)
        return self._dice.choice(self._values.get(key, [generated]))
