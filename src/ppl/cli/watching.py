"""Commands that show a person more than one answer: followed logs, and proposals to decide."""

import contextlib
import sys
import time
from typing import Any

from ppl.api import deployment, proposal
from ppl.cli.context import Context
from ppl.cli.naming import with_names
from ppl.cli.sending import send
from ppl.command.parser import Invocation
from ppl.errors import PplError

_POLL_SECONDS = 0.3
_MOST_LINES = 10_000


def logs(invocation: Invocation, context: Context) -> Any:
    lines = send(deployment.LOGS, invocation.request, context)
    if not invocation.arguments.follow:
        return lines
    # Following must not bring back a server that someone has stopped.
    context.client.starts_server = False
    after = 0
    if not lines:
        newest = send(deployment.LOGS, invocation.request | {"tail": 1}, context)
        after = newest[-1]["number"] if newest and invocation.arguments.tail == 0 else 0
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            if lines:
                context.surface.show(invocation, lines)
                sys.stdout.flush()
                after = lines[-1]["number"]
            else:
                time.sleep(_POLL_SECONDS)
            lines = send(deployment.LOGS, invocation.request | {"after": after, "tail": _MOST_LINES}, context)
    return None


def approve(invocation: Invocation, context: Context) -> Any:
    if not context.may_ask or invocation.arguments.yes:
        return send(proposal.APPROVE, invocation.request, context)
    request = {key: value for key, value in invocation.request.items() if key in ("proposal", "team")}
    getting, shown = Invocation(proposal.GET, invocation.words), send(proposal.GET, request, context)
    context.surface.show(getting, with_names(getting, context, shown))
    # The diff may have pushed the actions off the screen.
    actions = "\n".join(f"{number}. {action}" for number, action in enumerate(shown["actions"], 1))
    question = PplError("confirmation_required", f"Approving {shown['id']} will:", detail=actions)
    return send(proposal.APPROVE, invocation.request, context, question)


def review(invocation: Invocation, context: Context) -> Any:
    link = send(proposal.REVIEW, invocation.request, context)
    if context.may_ask and not invocation.arguments.no_browser and link["url"].startswith("http"):
        import webbrowser

        webbrowser.open(link["url"])
    return link
