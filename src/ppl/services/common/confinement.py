"""What changes when the kernel cannot confine components."""

from ppl import sandbox
from ppl.errors import PplError

_SHORTFALLS = {
    "none": "Components run unconfined on this machine, so their code can read all that the server can.",
    "partial": "This kernel confines files but not signals, so a component's code can stop the server.",
}


def warnings() -> list[str]:
    return [_SHORTFALLS[level]] if (level := sandbox.level()) in _SHORTFALLS else []


def require(action: str, *, allow_unconfined: bool) -> None:
    """For whatever would promise a protection that unconfined code could walk round."""
    if sandbox.level() == "none" and not allow_unconfined:
        raise PplError(
            "invalid",
            f"There is no sandbox here, so it takes --allow-unconfined to {action}.",
            detail=_SHORTFALLS["none"],
            suggestion="ppl docs get concepts/seals",
            fields={"allow_unconfined": "required without a sandbox"},
        )
