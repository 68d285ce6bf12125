"""Agents prepare, people commit: the rules for an effect that is sealed."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ppl.access.caller import Caller
from ppl.access.roles import Role
from ppl.errors import PplError
from ppl.suggestions import (
    AS_PROPOSAL,
    WithFlag,
)

COMMIT_WINDOW_SECONDS = 15 * 60


class Seal(Enum):
    NEVER = auto()
    BY_EFFECT = auto()
    ALWAYS = auto()


@dataclass(frozen=True)
class Effect:
    """Something that a request would do and that only a person may."""

    # Completes "Only a person may ...".
    action: str
    # The team whose role counts; None for the workspace as a whole.
    team_id: str | None
    role: Role = "maintainer"
    # What a person should know before saying yes.
    detail: str = ""
    # Looking at something protected changes nothing, so there is nothing to confirm.
    confirm: bool = True
    # False where the effect comes before anything that a proposal could hold back.
    proposable: bool = True


def sealed(action: str, *, proposable: bool) -> PplError:
    return PplError(
        "sealed",
        f"Only a person may {action}.",
        detail="Agents prepare and propose; a person commits. Nothing was changed.",
        suggestion=AS_PROPOSAL if proposable else "Ask a person to do this.",
    )


def require_commit_rights(caller: Caller, effects: Sequence[Effect], now: float) -> None:
    for effect in effects:
        caller.require_role(effect.team_id, effect.role)
    if effects and now >= caller.commit_until:
        raise PplError(
            "login_required",
            f"Type your password again to {effects[0].action}.",
            detail=(
                f"A login may commit for {COMMIT_WINDOW_SECONDS // 60} minutes after the password was typed,"
                " and not after an agent has used it."
            ),
            suggestion="ppl login",
        )


def question_about(effects: Sequence[Effect]) -> PplError | None:
    asked = [effect for effect in effects if effect.confirm]
    details = "\n".join(effect.detail for effect in asked if effect.detail)
    return confirmation_required(" and ".join(effect.action for effect in asked), details) if asked else None


def fingerprint(question: PplError) -> str:
    """A yes at a prompt is for what the prompt showed. An agent may have changed things while it was read."""
    return hashlib.sha256(f"{question.message}\n{question.detail}".encode()).hexdigest()


def confirmation_required(action: str, detail: str) -> PplError:
    return PplError(
        "confirmation_required",
        f"This will {action}.",
        detail=detail,
        suggestion=WithFlag("--yes"),
    )
