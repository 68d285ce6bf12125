"""Three trivial stages: the bodies that they are sent, and the graph that runs them on ppl."""

import random
import string
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from tests.harness import Workspace, post

from bench.report import check

# `record` stages add one to `hops`, and `raw` stages pass bytes on.
Route = Literal["record", "raw"]

_NAMES = ("first", "second", "third")
RECORD = "{text: String, hops: Int64}"
_TYPES: dict[Route, str] = {"record": RECORD, "raw": "Bytes"}


@dataclass(frozen=True)
class Payload:
    name: str
    route: Route
    media_type: str
    body: bytes
    answer: Any

    @property
    def headers(self) -> dict[str, str]:
        return {"Content-Type": self.media_type, "Accept": self.media_type}

    def send(self, url: str) -> tuple[int, Any]:
        status, answer = post(url, self.body, headers=self.headers)
        is_unparsed = status == 200 and self.route == "record" and isinstance(answer, bytes)
        return status, msgspec.json.decode(answer) if is_unparsed else answer

    def is_answered_by(self, answer: Any) -> bool:
        return bool(answer == self.answer)

    def check(self, who: str, url: str) -> None:
        status, answer = self.send(url)
        if status != 200 or not self.is_answered_by(answer):
            check(f"{who}'s answer to {self.name}", (status, answer), (200, self.answer))


def _record(name: str, text: str) -> Payload:
    body = msgspec.json.encode({"text": text, "hops": 0})
    return Payload(name, "record", "application/json", body, {"text": text, "hops": 3})


_MEGABYTE = "".join(random.Random(0).choices(string.ascii_letters + " " * 10, k=2**20))
_BYTES = random.Random(0).randbytes(2**20)

SMALL = _record("small JSON", "hello, world")
LARGE = _record("1 MB of JSON", _MEGABYTE)
RAW = Payload("1 MB of raw bytes", "raw", "application/octet-stream", _BYTES, _BYTES)


def deploy(workspace: Workspace, route: Route) -> str:
    """The URL of the three stages."""
    for name in _NAMES:
        write_stage(workspace, route, name)
    graph = {
        "name": route,
        "vertices": {name: f"./{route}_{name}" for name in _NAMES},
        "edges": [" -> ".join(["input", *_NAMES, "output"])],
    }
    workspace.write(f"{route}.yml", msgspec.json.encode(graph))
    return apply(workspace, route)


def write_stage(workspace: Workspace, route: Route, name: str, hops: int = 1) -> None:
    code = f'{{"text": value["text"], "hops": value["hops"] + {hops}}}' if route == "record" else "value"
    workspace.write_component(f"{route}_{name}", code, _TYPES[route], _TYPES[route])


def apply(workspace: Workspace, route: Route) -> str:
    return str(workspace.agent()(f"backend apply {route}.yml --deploy")["url"])
