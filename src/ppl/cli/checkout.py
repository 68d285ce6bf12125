"""`backend pull`: a backend as the file and folders that `apply` would make it from."""

import shutil
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from ppl.api.backend import PULL
from ppl.cli.handling import Cli, handles
from ppl.client import Client
from ppl.client.client import destination_of
from ppl.client.transfer import check_vacant
from ppl.command.answers import mutation
from ppl.command.parser import Invocation


class _Source(NamedTuple):
    folder: str
    # PATH.py:NAME inside it, if it is a project.
    entry: str

    @property
    def written(self) -> str:
        return f"./{self.folder}/{self.entry}".removesuffix("/")


@handles(PULL)
def pull(invocation: Invocation, cli: Cli) -> Any:
    arguments, client = invocation.arguments, cli.client
    backend = client.call(
        "backend get", backend=arguments.backend, revision=arguments.revision, team=arguments.team
    )
    path = destination_of(backend, arguments.dir)
    check_vacant(path, is_folder=True, replace=False)
    sources = _sources(client, backend)
    if not arguments.dry_run:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as staging:
            _write(client, backend, sources, Path(staging))
            path.mkdir(exist_ok=True)
            for entry in Path(staging).iterdir():
                shutil.move(entry, path)
    by_vertex = {
        vertex["name"]: sources[vertex["version_id"]].folder
        for vertex in backend["vertices"]
        if vertex["version_id"] in sources
    }
    pulled = {"id": backend["id"], "name": backend["name"], "path": str(path), "folders": by_vertex}
    return mutation(pulled, dry_run=arguments.dry_run)


def _sources(client: Client, backend: dict[str, Any]) -> dict[str, _Source]:
    """By version id. Another team's component stays an id, since applying its folder would publish a copy."""
    from ppl.formats.model import slug

    sources: dict[str, _Source] = {}
    # By digest, so that the functions of one project share a folder.
    folders: dict[str, str] = {}
    for version_id in dict.fromkeys(filter(None, (vertex["version_id"] for vertex in backend["vertices"]))):
        version = client.call("component get", component=version_id)
        if version["team_id"] == backend["team_id"]:
            name = slug(version["name"])
            free = name if name and name not in folders.values() else f"{name}-{version_id}"
            folder = folders.setdefault(version["digest"], free)
            sources[version_id] = _Source(folder, version["manifest"].get("entry", ""))
    return sources


def _write(client: Client, backend: dict[str, Any], sources: dict[str, _Source], into: Path) -> None:
    from ppl.cli.projects import set_up_copy
    from ppl.formats.backend_file import dump_backend_file, parse_backend_file

    for version_id, (folder, entry) in sources.items():
        if not (into / folder).exists():
            client.download("component pull", into / folder, component=version_id)
        if entry:
            set_up_copy(into / folder, entry, client.call("component pull", component=version_id)["marks"])
    exported = client.call("backend export", backend=backend["id"], revision=backend["revision"])
    file = parse_backend_file(exported["content"].encode())
    vertices = {
        name: replace(vertex, component=sources[vertex.component].written)
        if vertex.component in sources
        else vertex
        for name, vertex in file.vertices.items()
    }
    (into / "backend.yml").write_text(dump_backend_file(replace(file, vertices=vertices)), encoding="utf-8")
