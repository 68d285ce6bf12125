"""Commands that save the server's content here."""

from pathlib import Path
from typing import Any

from ppl.api import component, file, server
from ppl.cli.handling import Cli, handles
from ppl.cli.sending import send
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


@handles(component.PULL)
def pull(invocation: Invocation, cli: Cli) -> Any:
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
