"""What changes when the kernel cannot confine components."""

from ppl import sandbox
from ppl.errors import PplError


def warnings() -> list[str]:
    return sandbox.warnings("this machine")


def require(action: str, *, allow_unconfined: bool) -> None:
    """For whatever would promise a protection that unconfined code could walk round."""
    if sandbox.level() == "none" and not allow_unconfined:
        raise PplError(
            "invalid",
            f"There is no sandbox here, so it takes --allow-unconfined to {action}.",
            detail=warnings()[0],
            suggestion="ppl docs get concepts/seals",
            fields={"allow_unconfined": "required without a sandbox"},
        )
