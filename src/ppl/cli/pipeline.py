"""Carries out one parsed command, for the terminal and for MCP alike."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from ppl.access.seals import sealed
from ppl.api import backend, component, deployment, file, manual, proposal, server, session, token
from ppl.cli import checkout, downloads, guides, handover, hosting, scaffold, signin, watching
from ppl.cli.context import Context
from ppl.cli.preparing import prepare
from ppl.cli.sending import send
from ppl.cli.spilling import spilled
from ppl.client.client import is_read
from ppl.client.transport import lost
from ppl.command.answers import json_line, made_runnable, selected
from ppl.command.arguments import AnyOperation
from ppl.command.parser import Invocation, is_sealed_for
from ppl.command.plain import is_plain
from ppl.errors import PplError
from ppl.home import write_private

# Gives the body to show, or None when the command has had the terminal to itself.
Handler = Callable[[Invocation, Context], Any]

# The commands that are more than a request with its local steps.
HANDLERS: dict[AnyOperation, Handler] = {
    session.LOGIN: signin.login,
    session.LOGOUT: signin.logout,
    session.MODE: handover.mode,
    token.RUN_AGENT: handover.run_agent,
    component.INIT: scaffold.init,
    component.PULL: downloads.pull,
    backend.PULL: checkout.pull,
    file.DOWNLOAD: downloads.download,
    deployment.LOGS: watching.logs,
    proposal.APPROVE: watching.approve,
    proposal.REVIEW: watching.review,
    server.START: hosting.start,
    server.STATUS: hosting.status,
    server.STOP: hosting.stop,
    server.RUN: hosting.run,
    server.BACKUP: downloads.backup,
    server.RESTORE: hosting.restore,
    manual.DOCS_TREE: guides.docs,
    manual.DOCS_SEARCH: guides.docs,
    manual.DOCS_GET: guides.docs,
    manual.SCHEMA: guides.schema,
    manual.SKILL: guides.skill,
    manual.INSTALL_SKILL: guides.install_skill,
    manual.MCP: guides.mcp,
    manual.COMPLETION: guides.completion,
    manual.DEMO: guides.demo,
}


def execute(invocation: Invocation, context: Context) -> Any:
    try:
        body = _carry_out(invocation, context)
    except PplError as error:
        raise made_runnable(error, invocation.words) from None
    finally:
        context.surface.settle()
    return body if body is None else selected(invocation, spilled(invocation, context, body))


def resume(invocation: Invocation, context: Context, answer: bytes) -> Any:
    """Finish a command that the launcher sent. An empty `answer` means that the connection broke."""
    if answer:
        return selected(invocation, spilled(invocation, context, msgspec.json.decode(answer)))
    # The server's shortcut declines what has a handler or an upload, so that cannot have run.
    if is_read(invocation.operation, invocation.values) or not is_plain(invocation):
        return execute(invocation, context)
    raise lost("the server", "It closed the connection.")


def _carry_out(invocation: Invocation, context: Context) -> Any:
    operation = invocation.operation
    if is_sealed_for(operation, context.profile):
        return _refused(operation, context)
    if not operation.served:
        context.require_capability(operation)
    handler = HANDLERS.get(operation)
    if handler is None:
        return send(operation, prepare(invocation, context), context)
    if "idempotency_key" in invocation.values and (operation.download or not operation.served):
        return _once_per_key(handler, invocation, context)
    return handler(invocation, context)


def _refused(operation: AnyOperation, context: Context) -> Any:
    """The server does the refusing, so that its audit log has it."""
    try:
        return context.client.send(operation, {})
    except PplError as error:
        if error.code == "not_logged_in" and not context.client.login.token:
            raise sealed(f"run {operation.command}", proposable=operation.proposable) from None
        raise


def _once_per_key(handler: Handler, invocation: Invocation, context: Context) -> Any:
    """What changes only this machine has no server to remember its first result."""
    request = [invocation.operation.name, str(Path.cwd()), sorted(invocation.values.items())]
    path = context.client.home.results / f"key-{hashlib.sha256(json_line(request)).hexdigest()[:32]}.json"
    if path.exists():
        return msgspec.json.decode(path.read_bytes())
    body = handler(invocation, context)
    write_private(path, json_line(body))
    return body
