"""A person's commands on proposals: approving one, and opening the review page."""

from typing import Any

import msgspec

from ppl.api import proposal
from ppl.api.canary import DEFAULT_WATCH
from ppl.api.proposal import TestEvidence
from ppl.cli.context import Cli, handles
from ppl.cli.output import with_names
from ppl.cli.requests import send
from ppl.command.evidence import verdict
from ppl.command.parser import Invocation
from ppl.errors import PplError


@handles(proposal.APPROVE)
def approve(invocation: Invocation, cli: Cli) -> Any:
    if not cli.may_ask or invocation.arguments.yes:
        return send(proposal.APPROVE, invocation.request, cli)
    request = {key: value for key, value in invocation.request.items() if key in ("proposal", "team")}
    getting, shown = Invocation(proposal.GET, invocation.words), send(proposal.GET, request, cli)
    cli.surface.show(getting, with_names(getting, cli, shown))
    # The diff may have pushed the actions and the warnings off the screen.
    actions = "\n".join(f"{number}. {action}" for number, action in enumerate(shown["actions"], 1))
    tests = msgspec.convert(shown["evidence"]["tests"], TestEvidence)
    cautions = [gain["text"] for gain in shown["gains"]] + [verdict(tests)] * bool(tests.findings)
    replay = shown["evidence"]["replay"]
    if replay["status"] != "none" and (replay["verdict"] != "same" or replay["reason"]):
        cautions.append(f"{replay['headline']} {replay['reason']}".strip())
    cautions += [each["headline"] for each in shown["evidence"]["evals"] if not each["passed"]]
    if invocation.request.get("override"):
        cautions += [
            f"This overrides the rule {each['rule']}." for each in shown["rules"] if each["status"] != "met"
        ]
    if percent := invocation.request.get("canary"):
        watch = invocation.request.get("watch") or DEFAULT_WATCH
        actions += f"\nIt starts as a canary, with {percent}% of the calls for {watch}."
    detail = "\n".join([actions, *(f"! {text}" for text in cautions), shown["verdict"]["sentence"]])
    question = PplError("confirmation_required", f"Approving {shown['id']} will:", detail=detail)
    return send(proposal.APPROVE, invocation.request, cli, question)


@handles(proposal.REVIEW)
def review(invocation: Invocation, cli: Cli) -> Any:
    link = send(proposal.REVIEW, invocation.request, cli)
    if cli.may_ask and not invocation.arguments.no_browser and link["url"].startswith("http"):
        import webbrowser

        webbrowser.open(link["url"])
    return link
