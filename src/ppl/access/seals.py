"""Agents prepare, people commit: what a sealed effect is, and how a person confirms one."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ppl.access.roles import Role
from ppl.errors import PplError
from ppl.suggestions import AS_PROPOSAL, WithFlag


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
    # Sentences on the access that it opens up. A proposal shows these first.
    gains: tuple[str, ...] = ()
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


def question_about(effects: Sequence[Effect]) -> PplError | None:
    asked = [effect for effect in effects if effect.confirm]
    details = "\n".join(effect.detail for effect in effects if effect.detail)
    return confirmation_required(" and ".join(effect.action for effect in asked), details) if asked else None


def fingerprint(question: PplError) -> str:
    """Ties a yes to the question that was shown, since an agent may change things while a person reads."""
    return hashlib.sha256(f"{question.message}\n{question.detail}".encode()).hexdigest()


def confirmation_required(action: str, detail: str) -> PplError:
    return PplError(
        "confirmation_required",
        f"This will {action}.",
        detail=detail,
        suggestion=WithFlag("--yes"),
    )
