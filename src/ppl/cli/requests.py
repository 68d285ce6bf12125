"""Sends a request, and asks a person for whatever the server wants first."""

from typing import Any

from ppl.access.seals import fingerprint
from ppl.cli.context import Cli
from ppl.cli.login import log_in_again
from ppl.cli.steps import prepare
from ppl.command.arguments import AnyOperation
from ppl.command.parser import Invocation
from ppl.errors import PplError


def send(operation: AnyOperation, request: dict[str, Any], cli: Cli, question: PplError | None = None) -> Any:
    """Lets a person on a terminal confirm the request, or type the password again.

    `question` replaces the server's own, for a request whose effects cannot change while it is read.
    """
    has_logged_in = False
    while True:
        try:
            return cli.client.send(operation, request, cli.surface.progress)
        except PplError as error:
            cli.surface.settle()
            if not cli.may_ask:
                raise
            if error.code == "login_required" and not has_logged_in:
                log_in_again(cli, error.message)
                has_logged_in = True
            elif error.code == "confirmation_required" and not request.get("yes"):
                if "confirming" in request:
                    cli.surface.say("Something changed while you were reading, so nothing was done.")
                if not cli.surface.confirm(question or error):
                    raise PplError(
                        "confirmation_required",
                        "Not confirmed, so nothing was changed.",
                        suggestion="To go ahead, run it again and answer y.",
                    ) from None
                request = request | ({"yes": True} if question else {"confirming": fingerprint(error)})
            else:
                raise


def submit(invocation: Invocation, cli: Cli) -> Any:
    return send(invocation.operation, prepare(invocation, cli), cli)
