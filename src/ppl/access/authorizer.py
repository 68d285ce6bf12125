"""The security rule: who may have an operation's effects. Every change passes through `authorize`."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ppl.access.caller import Caller
from ppl.access.profiles import Capability
from ppl.access.seals import Effect, sealed
from ppl.errors import PplError

COMMIT_WINDOW_SECONDS = 15 * 60


class Mode(Enum):
    # The request itself, a dry run of it, or a step of an approval.
    REAL = auto()
    # A proposal's step that is run only to learn its effects, and is always rolled back.
    REHEARSAL = auto()


@dataclass(frozen=True)
class Attempt:
    command: str
    capability: Capability
    proposable: bool
    # Empty when nothing that it does is sealed.
    effects: Sequence[Effect]


def authorize(caller: Caller, attempt: Attempt, mode: Mode, now: float) -> None:
    """Raise the first refusal that applies: `sealed`, `not_in_profile`, `forbidden`, `login_required`."""
    effects = attempt.effects
    proposable = attempt.proposable and all(effect.proposable for effect in effects)

    if mode is Mode.REHEARSAL:
        # The approver's rights are checked at approval. Here, refuse only what no rollback could take back.
        if effects and not proposable:
            raise sealed(effects[0].action, proposable=False)
        return

    if effects and caller.is_agent:
        raise sealed(effects[0].action, proposable=proposable)
    caller.require_capability(attempt.capability, f"run {attempt.command}")
    for effect in effects:
        caller.require_role(effect.team_id, effect.role)
    if effects and now >= caller.commit_until:
        raise PplError(
            "login_required",
            f"Type your password again to {effects[0].action}.",
            detail=(
                f"A login commits for {COMMIT_WINDOW_SECONDS // 60} minutes, only from the terminal where the"
                " password was typed, and not after an agent has used it. An agent proposes instead:"
                " ppl proposal create --help"
            ),
            suggestion="ppl login",
        )
