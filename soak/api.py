"""Requests that schemathesis makes from /v1/openapi.json, valid and not, as an agent and as a person."""

import contextlib
import http.client
import json
import os
import sys
import time
from collections import Counter
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

import hypothesis

from soak import tools
from soak.rig import harness, rigged
from soak.run import Run
from soak.stock import Stock

# These would stop the server, replace the workspace, or end the login or its commit window.
_LEFT_OUT = ("server/stop", "server/restart", "server/restore", "session/logout", "session/mode", "agent/run")
# These come last, so that the others have something to work on.
_REMOVING = ("delete-vertex", "remove-member", "undo", "undeploy", "delete", "restore", "empty")
_HANG_SECONDS = 30


def soak(run: Run) -> None:
    sys.path.append(str(tools.installed()))
    os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = str(run.folder / "hypothesis")
    schemathesis = import_module("schemathesis")
    for who in ("agent", "person"):
        # No generated name is this user's, so the fuzzer cannot disable the account that it uses.
        with rigged(run, run.folder / who, "soak_operator", PPL_MAX_WORKERS="4") as rig:
            schema = schemathesis.openapi.from_dict(_description(rig.workspace.url))
            actor = rig.workspace.person if who == "person" else rig.workspace.agent()
            fuzzer = _Fuzzer(run, Stock(rig), actor)
            paths = [path for path in schema if not path.removeprefix("/v1/").startswith(_LEFT_OUT)]
            for path in sorted(paths, key=_turn):
                for mode in schemathesis.GenerationMode:
                    fuzzer.fuzz(schema[path]["POST"], mode)
            outcomes = ", ".join(f"{code} {count:,}" for code, count in fuzzer.outcomes.most_common())
            run.say(f"{who}: {fuzzer.outcomes.total():,} requests to {len(paths)} routes ({outcomes})")
            run.expect(actor("whoami"), "the login has ended")


class _Fuzzer:
    def __init__(self, run: Run, stock: Stock, actor: Any) -> None:
        self._run, self._stock, self._actor = run, stock, actor
        self.outcomes: Counter[str] = Counter()

    def fuzz(self, operation: Any, mode: Any) -> None:
        is_valid = mode.value == "positive"
        count = self._run.size(short=3, full=30) if is_valid else self._run.size(short=2, full=10)
        bodies: list[Any] = []

        @hypothesis.seed(
            f"{self._run.seed} {operation.path} {self._actor is self._stock.rig.workspace.person}"
        )
        @hypothesis.settings(
            max_examples=count,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(operation.as_strategy(generation_mode=mode))
        def gather(case: Any) -> None:
            bodies.append(case.body)

        # Any bytes are a valid upload, so such a route has no invalid request.
        if is_valid or not operation.path.endswith("/upload") or operation.path.count("/") == 3:
            gather()
        for body in bodies:
            self._send(
                operation.path, _harmless(operation.path, self._stock.mixed_into(operation.path, body))
            )

    def _send(self, path: str, body: Any) -> None:
        began = time.monotonic()
        status, answer = self._actor.post(path, body)
        said = f"{path} {body!r:.1500} was answered with {status} {answer!r:.1000}"
        self._run.expect(time.monotonic() - began < _HANG_SECONDS, f"{said}, too late")
        error = answer.get("error", {}) if status != 200 and isinstance(answer, dict) else {}
        is_well_formed = set(error) == harness.ERROR_KEYS and error["status_code"] == status
        self._run.expect(status == 200 or (is_well_formed and error["code"] != "internal"), said)
        self.outcomes[error.get("code", "ok")] += 1


def _harmless(path: str, body: Any) -> Any:
    """Never an address for the server to connect to, nor a wait that was asked for."""
    if isinstance(body, dict):
        kept = {key: _harmless(path, value) for key, value in body.items() if key != "ray"}
        return kept | ({"timeout": 0} if path == "/v1/proposal/wait" else {})
    if isinstance(body, str | int | float | list | None):
        return body
    # Schemathesis has classes of its own for binary content, and for none.
    content = getattr(body, "data", body)
    return content.replace(b"ray", b"") if isinstance(content, bytes) else b""


def _turn(path: str) -> int:
    verb = path.split("/")[3]
    return _REMOVING.index(verb) if verb in _REMOVING else -1


def _description(url: str) -> Any:
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request("GET", "/v1/openapi.json")
        description = json.load(connection.getresponse())
    # Only bodies are sent, so no example is spent on headers. A profile would end the commit window.
    del description["security"]
    for route in description["paths"].values():
        route["post"].pop("security", None)
        route["post"]["parameters"] = []
    return description
