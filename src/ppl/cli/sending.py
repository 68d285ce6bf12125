"""Sends a request, and lets a person on a terminal confirm it or type the password again."""

from typing import Any

from ppl.access.seals import fingerprint
from ppl.cli import signin
from ppl.cli.handling import Cli
from ppl.command.arguments import AnyOperation
from ppl.errors import PplError


def send(operation: AnyOperation, request: dict[str, Any], cli: Cli, question: PplError | None = None) -> Any:
    """`question` is asked in place of the server's own, for a request that cannot come to mean more."""
    has_logged_in = False
    while True:
        try:
            return cli.client.send(operation, request, cli.surface.progress)
        except PplError as error:
            cli.surface.settle()
            if not cli.may_ask:
                raise
            if error.code == "login_required" and not has_logged_in:
                signin.again(cli, error.message)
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
