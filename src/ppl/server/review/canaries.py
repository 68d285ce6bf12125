"""The choice of a canary on a proposal's page."""

from typing import Any

import msgspec

from ppl.api import deployment
from ppl.api.canary import DEFAULT_WATCH, Percent
from ppl.api.fields import Duration
from ppl.api.proposal import Proposal
from ppl.errors import PplError
from ppl.server.review.visit import Visit

_DEPLOYS = (deployment.DEPLOY.name, deployment.REDEPLOY.name, deployment.RESTART.name)


def choice(visit: Visit, proposal: Proposal) -> dict[str, Any] | None:
    """What the form starts with, or None where nothing runs for a canary to be compared with."""
    step = proposal.steps[-1]
    if "approve" not in proposal.decisions or step.operation not in _DEPLOYS:
        return None
    asked = step.request
    try:
        there = visit.ask(
            deployment.LIST, backend=asked["backend"], runtime=asked["runtime"], status="running"
        )
    except PplError:
        # The backend has gone, which approving will report.
        return None
    if not there.count:
        return None
    return {
        "was_asked": "canary" in asked,
        "is_chosen": "canary" in asked or "as_canary" in visit.form,
        "percent": visit.form.get("canary", asked.get("canary", 10)),
        "watch": visit.form.get("watch", asked.get("watch", DEFAULT_WATCH)),
    }


def flags(form: dict[str, str]) -> dict[str, Any]:
    """The form's choice, as fields of the approval."""
    if "as_canary" not in form:
        return {}
    percent, watch = (form.get(name, "").strip() for name in ("canary", "watch"))
    try:
        return {
            "canary": msgspec.convert(percent, Percent, strict=False),
            "watch": msgspec.convert(watch, Duration),
        }
    except msgspec.ValidationError:
        message = "A canary takes from 1 to 99 percent of the calls, for a time such as 90s, 10m or 2h."
        raise PplError("usage", message) from None
