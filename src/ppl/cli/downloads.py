"""Commands that save the server's content here: files, sources, backends and backups."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from ppl.api import component, file, server, volume
from ppl.api.backend import PULL
from ppl.cli.context import Cli, handles
from ppl.cli.requests import send
from ppl.client import Client
from ppl.client.client import destination_of
from ppl.client.transfer import check_vacant
from ppl.command.answers import data_of, mutation
from ppl.command.parser import Invocation
from ppl.errors import PplError


@handles(file.DOWNLOAD)
def download(invocation: Invocation, cli: Cli) -> Any:
    arguments = invocation.arguments
    if arguments.path and arguments.output:
        raise PplError("usage", "Give PATH or --output, not both.", fields={"--output": "not with PATH"})
    return _save(invocation, cli, arguments.path or arguments.output)


@handles(volume.DOWNLOAD)
def download_volume(invocation: Invocation, cli: Cli) -> Any:
    return _save(invocation, cli, invocation.arguments.path)


@handles(component.PULL)
def pull_component(invocation: Invocation, cli: Cli) -> Any:
    return _save(invocation, cli, invocation.arguments.dir)


@handles(server.BACKUP)
def backup(invocation: Invocation, cli: Cli) -> Any:
    arguments = invocation.arguments
    path = Path(arguments.file).absolute()
    check_vacant(path, is_folder=False, replace=arguments.yes)
    record = data_of(send(invocation.operation, invocation.request, cli))
    if not arguments.dry_run:
        with cli.surface.transfer("Saving the backup") as meter:
            cli.client.fetch(invocation.operation, {"yes": True}, record, path, meter)
        import tarfile

        # Only the file knows which volumes could not be read while it was written.
        with tarfile.open(path) as saved:
            header = saved.extractfile(saved.next() or "")
            if left_out := header and json.load(header).get("left_out"):
                record["warnings"] = [*record.get("warnings", []), *left_out]
    return mutation(record | {"path": str(path), "bytes": 0 if arguments.dry_run else path.stat().st_size})


def _save(invocation: Invocation, cli: Cli, destination: str) -> Any:
    operation, arguments = invocation.operation, invocation.arguments
    record = data_of(send(operation, invocation.request, cli))
    name = record["name"]
    if operation is file.DOWNLOAD:
        # So far that is the name on disk, which no other command takes.
        name = cli.client.call("file get", file=record["id"], team=arguments.team)["name"]
    path = destination_of(record, destination)
    check_vacant(path, is_folder=record["is_folder"], replace=arguments.yes)
    if not arguments.dry_run:
        with cli.surface.transfer(f"Downloading {name}") as meter:
            cli.client.fetch(operation, invocation.request, record, path, meter)
    saved = {"id": record["id"], "name": name, "path": str(path)}
    if operation is component.PULL:
        saved["source"] = str(path / record.get("entry", ""))
        if record.get("entry") and not arguments.dry_run:
            from ppl.cli.projects import set_up_copy

            set_up_copy(path, record["entry"], record["marks"])
    return mutation(saved | {"warnings": record.get("warnings", [])}, dry_run=arguments.dry_run)


class _Source(NamedTuple):
    folder: str
    # PATH.py:NAME inside it, if it is a project.
    entry: str

    @property
    def written(self) -> str:
        return f"./{self.folder}/{self.entry}".removesuffix("/")


@handles(PULL)
def pull_backend(invocation: Invocation, cli: Cli) -> Any:
    """Writes the backend as the file and folders that `apply` would make it from."""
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
            _write_backend(client, backend, sources, Path(staging))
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


def _write_backend(client: Client, backend: dict[str, Any], sources: dict[str, _Source], into: Path) -> None:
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
