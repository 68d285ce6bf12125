"""Declares a change to how the workspace is run, which is never an agent's to make."""

from typing import Any

from ppl.access.profiles import Capability
from ppl.access.seals import Seal
from ppl.api.operation import In, Operation, Out

_SEALED: dict[str, Any] = {"capability": Capability.ADMINISTER, "seal": Seal.ALWAYS, "proposable": True}


def administration(
    name: str, request: type[In], result: type[Out], *texts: str, **more: Any
) -> Operation[In, Out]:
    """Pass `proposable=False` if it takes or gives a credential, since a proposal is stored and shown."""
    return Operation(name, request, result, *texts, **_SEALED | more)
