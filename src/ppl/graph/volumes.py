"""A vertex's volumes: how they are written, and which names and paths they may have."""

import posixpath
import re
from collections.abc import Iterator
from itertools import permutations

from ppl.graph.model import Graph, Vertex
from ppl.graph.problem import Problem

VARIABLE_PREFIX = "PPL_VOLUME_"
MANUAL = "ppl docs get concepts/volumes"
_NAME = re.compile("[a-z0-9][a-z0-9_-]{0,63}")


def parse(text: str) -> tuple[str, str]:
    """NAME[:PATH] as a name and a tidy path, which is empty if there is none. `problems` checks both."""
    name, _, path = (part.strip() for part in text.partition(":"))
    return name, path and posixpath.normpath(path.replace("\\", "/"))


def written(name: str, path: str) -> str:
    return f"{name}:{path}" if path else name


def variable(name: str) -> str:
    return VARIABLE_PREFIX + name.upper().replace("-", "_")


def names_in(graph: Graph) -> set[str]:
    return {name for vertex in graph.vertices.values() for name in vertex.volumes}


def contested(old: Graph, new: Graph) -> set[str]:
    """The names of the volumes that both have, unless both allow an overlap."""
    vertices = (*old.vertices.values(), *new.vertices.values())
    exclusive = {name for vertex in vertices if not vertex.overlap for name in vertex.volumes}
    return names_in(old) & names_in(new) & exclusive


def problems(vertex_name: str, vertex: Vertex) -> Iterator[Problem]:
    for name, path in vertex.volumes.items():
        if fault := fault_of(name, path):
            yield Problem(where=f"{vertex_name}.volumes", message=fault, suggestion=MANUAL)
    for fault in _clashes(vertex):
        yield Problem(where=f"{vertex_name}.volumes", message=fault, suggestion=MANUAL)


def fault_of(name: str, path: str = "") -> str:
    if not _NAME.fullmatch(name):
        return f"{name[:80]!r} cannot name a volume: use up to 64 of a-z, 0-9, _ and -."
    is_inside = {"", ".", ".."}.isdisjoint(path.split("/")) and not path.startswith("~")
    if path and not (is_inside and path.isprintable() and len(path.encode()) < 256):
        return f"The volume {name} needs a folder inside the project, such as data, and not {path[:80]!r}."
    return ""


def _clashes(vertex: Vertex) -> Iterator[str]:
    if vertex.builtin and vertex.volumes:
        yield "A built-in has no process of its own, so it cannot have a volume."
    for (name, path), (other, other_path) in permutations(vertex.volumes.items(), 2):
        if name < other and variable(name) == variable(other):
            yield f"The volumes {name} and {other} would both be in {variable(name)}."
        if path and (other_path.startswith(f"{path}/") or (path == other_path and name < other)):
            yield f"The volumes {name} and {other} cannot both be at {path}."
