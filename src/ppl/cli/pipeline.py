"""Carries out one parsed command, for the terminal and for MCP alike."""

import contextlib
import hashlib
from pathlib import Path
from typing import Any

import msgspec

from ppl.access.seals import sealed
from ppl.api.server import STATUS

# Importing these registers their handlers.
from ppl.cli import deployments, downloads, guides, handover, proposals, scaffold, server  # noqa: F401
from ppl.cli.context import HANDLERS, Cli, Handler
from ppl.cli.output import spilled
from ppl.cli.requests import submit
from ppl.cli.steps import prepare
from ppl.client.transport import lost, silence
from ppl.command.answers import is_mutation, json_line, made_runnable, selected
from ppl.command.parser import Invocation, is_sealed_for
from ppl.command.plain import is_plain, names_a_folder
from ppl.errors import PplError
from ppl.home import write_private
from ppl.launcher import SILENT


def execute(invocation: Invocation, cli: Cli) -> Any:
    # A command can send several requests, and each must be in its lease.
    cli.client.lease = invocation.values.get("lease", cli.client.lease)
    try:
        body = _carry_out(invocation, cli)
    except PplError as error:
        for explain in cli.explainers:
            explain(error)
        error.detail = "\n".join(filter(None, [error.detail, *cli.warnings]))
        raise made_runnable(error, invocation.words) from None
    finally:
        cli.surface.settle()
    if cli.warnings and is_mutation(body):
        body["data"]["warnings"][:0] = cli.warnings
    return body if body is None else selected(invocation, spilled(invocation, cli, body))


def resume(invocation: Invocation, cli: Cli, answer: bytes) -> Any:
    """Finish a command that the launcher sent. An empty `answer` means that the connection broke."""
    if answer not in (b"", SILENT):
        return selected(invocation, spilled(invocation, cli, msgspec.json.decode(answer)))
    if answer and (is_plain(invocation) or invocation.operation is STATUS):
        raise silence("the server", "Its health check failed too.")
    # Safe to send again: a read changes nothing, and the server's shortcut runs only plain commands.
    if invocation.operation.is_read(invocation.values) or not is_plain(invocation):
        return execute(invocation, cli)
    raise lost("the server", "It closed the connection.")


def _carry_out(invocation: Invocation, cli: Cli) -> Any:
    operation = invocation.operation
    if is_sealed_for(operation, cli.profile):
        return _refused(invocation, cli)
    if not operation.served:
        cli.require_capability(operation)
    handler = HANDLERS.get(operation)
    if handler is None:
        return submit(invocation, cli)
    if "idempotency_key" in invocation.values and (operation.download or not operation.served):
        return _once_per_key(handler, invocation, cli)
    return handler(invocation, cli)


def _refused(invocation: Invocation, cli: Cli) -> Any:
    """The server does the refusing, so that its audit log has it."""
    operation, subject = invocation.operation, invocation.request
    if names_a_folder(invocation):
        with contextlib.suppress(PplError):
            subject = prepare(invocation, cli)
    try:
        return cli.client.send(operation, subject)
    except PplError as error:
        if error.code == "not_logged_in" and not cli.client.login.token:
            raise sealed(f"run {operation.command}", proposable=operation.proposable) from None
        raise


def _once_per_key(handler: Handler, invocation: Invocation, cli: Cli) -> Any:
    """What changes only this machine has no server to remember its first result."""
    request = [invocation.operation.name, str(Path.cwd()), sorted(invocation.values.items())]
    path = cli.client.home.results / f"key-{hashlib.sha256(json_line(request)).hexdigest()[:32]}.json"
    if path.exists():
        return msgspec.json.decode(path.read_bytes())
    body = handler(invocation, cli)
    write_private(path, json_line(body))
    return body
