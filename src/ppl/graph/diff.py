"""What differs between two graphs, as changes that a person can review."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from msgspec import Struct

from ppl.graph.edits import on_runtime
from ppl.graph.model import Graph, Override, Vertex, layers_of
from ppl.graph.volumes import written

Subject = Literal[
    "vertex", "version", "parameter", "file", "volume", "replicas", "edge", "cors", "trigger", "tests"
]


class Change(Struct, frozen=True, kw_only=True):
    action: Literal["add", "remove", "change"]
    subject: Subject
    # A vertex, "VERTEX.KEY", "SOURCE -> TARGET" or an origin.
    where: str
    # In full, since a reviewer must see all that they approve. Parameters are JSON. Empty where absent.
    old: str = ""
    new: str = ""
    runtime_id: str = ""

    def __str__(self) -> str:
        values = " -> ".join(value for value in (self.old, self.new) if value)
        line = f"{self.action} {self.subject} {self.where}{on_runtime(self.runtime_id)}"
        return f"{line}: {values}" if values else line

    @property
    def brief(self) -> str:
        """For an answer or a message. A review shows the whole."""
        return str(self)[:200]


def diff(old: Graph, new: Graph) -> list[Change]:
    changes = [
        Change(action="remove", subject="vertex", where=name, old=vertex.runs)
        for name, vertex in old.vertices.items()
        if name not in new.vertices
    ]
    for name, vertex in new.vertices.items():
        before = old.vertices.get(name)
        if before is None:
            changes.append(Change(action="add", subject="vertex", where=name, new=vertex.runs))
        else:
            changes += _compare("version", {name: before.runs}, {name: vertex.runs})
        changes += _settings(name, before or Vertex(), vertex)
    changes += _compare("edge", _edges(old), _edges(new))
    for runtime_id in {"": None} | old.schedules | new.schedules:
        changes += _compare("trigger", _triggers(old, runtime_id), _triggers(new, runtime_id), runtime_id)
    before_tests, tests = ({"of the graph": side.tests[:12]} if side.tests else {} for side in (old, new))
    changes += _compare("tests", before_tests, tests)
    return [*changes, *_compare("cors", dict.fromkeys(old.cors, ""), dict.fromkeys(new.cors, ""))]


def _settings(name: str, old: Vertex, new: Vertex) -> Iterator[Change]:
    for runtime_id in layers_of(old) | layers_of(new):
        before, after = (layers_of(side).get(runtime_id, Override()) for side in (old, new))
        yield from _layer(name, before, after, runtime_id)
    files = [{f"{name}.{slot}": file for slot, file in side.files.items()} for side in (old, new)]
    yield from _compare("file", files[0], files[1])
    yield from _compare("volume", _volumes(name, old), _volumes(name, new))


def _volumes(name: str, vertex: Vertex) -> dict[str, str]:
    overlap = ", with overlap" if vertex.overlap else ""
    return {f"{name}.{key}": written(key, path) + overlap for key, path in vertex.volumes.items()}


def _layer(name: str, old: Override, new: Override, runtime_id: str) -> Iterator[Change]:
    before, after = ({f"{name}.{k}": _json(v) for k, v in side.parameters.items()} for side in (old, new))
    yield from _compare("parameter", before, after, runtime_id)
    before, after = ({name: str(side.replicas)} if side.replicas else {} for side in (old, new))
    yield from _compare("replicas", before, after, runtime_id)


def _compare(
    subject: Subject, old: Mapping[str, str], new: Mapping[str, str], runtime_id: str = ""
) -> Iterator[Change]:
    for where in {**old, **new}:
        if old.get(where) != new.get(where):
            yield Change(
                action="add" if where not in old else "remove" if where not in new else "change",
                subject=subject,
                where=where,
                old=old.get(where, ""),
                new=new.get(where, ""),
                runtime_id=runtime_id,
            )


def _edges(graph: Graph) -> dict[str, str]:
    return dict.fromkeys(map(str, graph.edges), "")


def _triggers(graph: Graph, runtime_id: str) -> dict[str, str]:
    found = {"continuous": f"overflow {graph.continuous}"} if graph.continuous and not runtime_id else {}
    if schedule := graph.schedules.get(runtime_id):
        given = "" if schedule.input is None else f" with {_json(schedule.input)}"
        found["schedule"] = f'"{schedule.cron}" ({schedule.timezone}){given}'
    elif runtime_id in graph.schedules:
        found["schedule"] = "off"
    return found


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)
