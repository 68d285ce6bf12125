"""A person's commands on proposals: approving one, and opening the review page."""

from typing import Any

from ppl.api import proposal
from ppl.cli.handling import Cli, handles
from ppl.cli.naming import with_names
from ppl.cli.sending import send
from ppl.command.parser import Invocation
from ppl.errors import PplError


@handles(proposal.APPROVE)
def approve(invocation: Invocation, cli: Cli) -> Any:
    if not cli.may_ask or invocation.arguments.yes:
        return send(proposal.APPROVE, invocation.request, cli)
    request = {key: value for key, value in invocation.request.items() if key in ("proposal", "team")}
    getting, shown = Invocation(proposal.GET, invocation.words), send(proposal.GET, request, cli)
    cli.surface.show(getting, with_names(getting, cli, shown))
    # The diff may have pushed the actions off the screen.
    actions = "\n".join(f"{number}. {action}" for number, action in enumerate(shown["actions"], 1))
    question = PplError("confirmation_required", f"Approving {shown['id']} will:", detail=actions)
    return send(proposal.APPROVE, invocation.request, cli, question)


@handles(proposal.REVIEW)
def review(invocation: Invocation, cli: Cli) -> Any:
    link = send(proposal.REVIEW, invocation.request, cli)
    if cli.may_ask and not invocation.arguments.no_browser and link["url"].startswith("http"):
        import webbrowser

        webbrowser.open(link["url"])
    return link
