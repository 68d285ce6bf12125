"""Commands that save the server's content here."""

from pathlib import Path
from typing import Any

from ppl.api import file
from ppl.cli.context import Context
from ppl.cli.sending import send
from ppl.client.client import destination_of
from ppl.client.transfer import check_vacant
from ppl.command.answers import data_of, mutation
from ppl.command.parser import Invocation
from ppl.errors import PplError


def download(invocation: Invocation, context: Context) -> Any:
    arguments = invocation.arguments
    if arguments.path and arguments.output:
        raise PplError("usage", "Give PATH or --output, not both.", fields={"--output": "not with PATH"})
    return _save(invocation, context, arguments.path or arguments.output)


def pull(invocation: Invocation, context: Context) -> Any:
    return _save(invocation, context, invocation.arguments.dir)


def backup(invocation: Invocation, context: Context) -> Any:
    arguments = invocation.arguments
    path = Path(arguments.file).absolute()
    check_vacant(path, is_folder=False, replace=arguments.yes)
    record = data_of(send(invocation.operation, invocation.request, context))
    if not arguments.dry_run:
        with context.surface.transfer("Saving the backup") as meter:
            context.client.fetch(invocation.operation, {"yes": True}, record, path, meter)
    return mutation(record | {"path": str(path), "bytes": 0 if arguments.dry_run else path.stat().st_size})


def _save(invocation: Invocation, context: Context, destination: str) -> Any:
    operation, arguments = invocation.operation, invocation.arguments
    record = data_of(send(operation, invocation.request, context))
    name = record["name"]
    if operation is file.DOWNLOAD:
        # So far that is the name on disk, which no other command takes.
        name = context.client.call("file get", file=record["id"], team=arguments.team)["name"]
    path = destination_of(record, destination)
    check_vacant(path, is_folder=record["is_folder"], replace=arguments.yes)
    if not arguments.dry_run:
        with context.surface.transfer(f"Downloading {name}") as meter:
            context.client.fetch(operation, invocation.request, record, path, meter)
    saved = {"id": record["id"], "name": name, "path": str(path)}
    return mutation(saved | {"warnings": record.get("warnings", [])}, dry_run=arguments.dry_run)
