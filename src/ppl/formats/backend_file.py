"""Reads and writes a backend's graph as a file."""

import io
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.tag import Tag

from ppl import limits
from ppl.formats import quantities, schemas, triggers
from ppl.formats.document import Node
from ppl.formats.model import BackendFile, FileVertex, Override
from ppl.formats.yaml_reader import read_yaml
from ppl.graph import volumes
from ppl.graph.model import Replicas, Scaling, duration_text
from ppl.typelang.literals import Quoted

_LINE_BREAKS = frozenset("\n\r\x85\u2028\u2029")
_ORIGIN = re.compile(r"([a-z][a-z0-9+.-]*)://([a-z0-9_.-]+|\[[0-9a-f:]+\])(?::([1-9][0-9]{0,4}))?/?")
_DEFAULT_PORTS = {"http": "80", "https": "443"}


def parse_backend_file(content: bytes, file: str = "backend.yml") -> BackendFile:
    """Checks the file's form. Whether its ports and components exist is for the graph to say."""
    root = read_yaml(content, file, "reference/backend-file")
    if isinstance(root.value, dict) and list(root.value) == ["content"]:
        # An agent's `backend export`, saved as it was printed.
        root = read_yaml(root["content"].text().encode(), file, "reference/backend-file")
    root.check_keys(schemas.BACKEND)
    vertices = root["vertices"].entries()
    limits.VERTICES.check(len(vertices), f"The graph in {file}")
    found = BackendFile(
        name=root["name"].text(),
        display_name=root["display_name"].text(),
        description=root["description"].text(),
        vertices={name: _vertex(node) for name, node in vertices.items()},
        edges=list(dict.fromkeys(edge for node in root["edges"].items() for edge in _edges(node))),
        cors=list(dict.fromkeys(map(_origin, root["cors"].items()))),
        schedules=triggers.read_schedules(root),
        continuous=triggers.read_continuous(root["continuous"]),
        tests=_path_or_name(root["tests"]),
    )
    root.problems.check()
    return found


def dump_backend_file(backend: BackendFile) -> str:
    tree = _set_only(
        name=_name(backend.name),
        display_name=backend.display_name,
        description=backend.description,
        vertices={name: _vertex_tree(vertex) for name, vertex in backend.vertices.items()},
        edges=[f"{source} -> {target}" for source, target in backend.edges],
        cors=backend.cors,
        **triggers.as_tree(backend),
    )
    writer = YAML(typ="base", pure=True)
    writer.width = 2**31
    writer.indent(mapping=2, sequence=4, offset=2)
    text = io.StringIO()
    start = [events.StreamStartEvent(), events.DocumentStartEvent()]
    writer.emit([*start, *_events(tree), events.DocumentEndEvent(), events.StreamEndEvent()], text)
    return text.getvalue()


def to_scalars(value: Any) -> Any:
    """The inverse of `from_scalars`: a value's JSON form as a text tree. Only its strings are quoted."""
    if isinstance(value, dict):
        return {key: to_scalars(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_scalars(item) for item in value]
    return Quoted(value) if isinstance(value, str) else json.dumps(value)


def _vertex(node: Node) -> FileVertex:
    if isinstance(node.value, str) and node.is_set:
        return FileVertex(component=_path_or_name(node))
    node.check_keys(schemas.VERTEX)
    files = node["files"].entries()
    for file in files.values():
        if not file.is_set:
            file.fail("expected a file's name, id or ./path")
    return FileVertex(
        component=_path_or_name(node["component"]),
        parameters=_parameters(node),
        files={slot: _path_or_name(file) for slot, file in files.items()},
        volumes=_volumes(node["volumes"]),
        overlap=node["overlap"].flag(),
        replicas=_replicas(node["replicas"]) or 1,
        runtimes={name: _override(entry) for name, entry in node["runtimes"].entries().items()},
    )


def _volumes(node: Node) -> dict[str, str]:
    found: dict[str, str] = {}
    for item in node.items():
        # With a space after its colon, NAME: PATH is a mapping.
        paths = item.entries() if isinstance(item.value, dict) else {}
        for text in [f"{name}:{path.text()}" for name, path in paths.items()] if paths else [item.text()]:
            name, path = volumes.parse(text)
            if found.setdefault(name, path) != path:
                item.fail(f"the volume {name} has two paths")
    return found


def _path_or_name(node: Node) -> str:
    # A file written on Windows writes its paths with backslashes.
    return node.text().replace("\\", "/")


def _override(node: Node) -> Override:
    node.check_keys(schemas.OVERRIDE)
    return Override(parameters=_parameters(node), replicas=_replicas(node["replicas"]))


def _replicas(node: Node) -> Replicas | None:
    if not isinstance(node.value, dict):
        return node.count(None)
    node.check_keys(schemas.SCALING)
    fewest = 0 if node["min"].text() == "0" else node["min"].count(1)
    idle = quantities.seconds(node["idle"], 0)
    scaling = Scaling(min=fewest, max=node["max"].count(fewest), idle=idle or None)
    if scaling.min > scaling.max:
        node["min"].fail(f"expected no more than max, which is {scaling.max}")
    return scaling


def _parameters(node: Node) -> dict[str, Any]:
    return {name: value.tree() for name, value in node["parameters"].entries().items()}


def _edges(node: Node) -> list[tuple[str, str]]:
    ports = [port.strip() for port in node.value.split("->")] if isinstance(node.value, str) else []
    if len(ports) < 2 or any(len(port.split()) != 1 for port in ports):
        node.fail("expected SOURCE -> TARGET, such as input -> loud")
        return []
    return list(itertools.pairwise(ports))


def _origin(node: Node) -> str:
    """As a browser spells it in the Origin header, which the gateway compares exactly."""
    text = node.text().lower()
    if found := _ORIGIN.fullmatch(text):
        scheme, host, port = found.groups()
        return (
            f"{scheme}://{host}"
            if port in (None, _DEFAULT_PORTS.get(scheme))
            else f"{scheme}://{host}:{port}"
        )
    if text != "*":
        node.fail(
            'expected "*", or an origin in ASCII with no path or wildcard, such as https://app.example.com'
        )
    return text


def _vertex_tree(vertex: FileVertex) -> dict[str, Any]:
    return _set_only(
        component=_name(vertex.component),
        parameters=vertex.parameters,
        files={slot: _name(file) for slot, file in vertex.files.items()},
        volumes=[_name(volumes.written(*each)) for each in vertex.volumes.items()],
        overlap=vertex.overlap and "true",
        replicas=vertex.replicas != 1 and _replicas_tree(vertex.replicas),
        runtimes={
            name: _set_only(
                parameters=each.parameters, replicas=each.replicas and _replicas_tree(each.replicas)
            )
            for name, each in vertex.runtimes.items()
        },
    )


def _replicas_tree(replicas: Replicas) -> Any:
    if not isinstance(replicas, Scaling):
        return str(replicas)
    idle = replicas.idle and duration_text(replicas.idle)
    return _set_only(min=str(replicas.min), max=str(replicas.max), idle=idle)


def _name(text: str) -> str:
    return Quoted(text) if text.lower() in ("null", "~", "<<") else text


def _set_only(**entries: Any) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if value}


def _events(tree: Any) -> Iterator[events.Event]:
    if isinstance(tree, dict):
        yield events.MappingStartEvent(None, None, True, flow_style=False)
        for key, value in tree.items():
            yield from _events(_name(key))
            yield from _events(value)
        yield events.MappingEndEvent()
    elif isinstance(tree, list):
        is_flat = all(
            isinstance(item, str) and item and (isinstance(item, Quoted) or _is_word(item)) for item in tree
        )
        yield events.SequenceStartEvent(None, None, True, flow_style=is_flat)
        for item in tree:
            yield from _events(item)
        yield events.SequenceEndEvent()
    else:
        is_quoted = isinstance(tree, Quoted) or not _LINE_BREAKS.isdisjoint(tree)
        yield events.ScalarEvent(None, Tag(), (True, True, True), tree, style='"' if is_quoted else None)


def _is_word(text: str) -> bool:
    """Whether a plain scalar can stay plain between brackets."""
    return text.replace(".", "").replace("-", "").isalnum()
